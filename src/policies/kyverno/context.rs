//! The `context` of a rule or a loop: named variables.

mod lookup;

use std::borrow::Cow;

use serde_json::Value;

pub use self::lookup::Lookup;
use super::error::Error;
use super::scope::{Binding, Scope};
use super::source::{Excerpt, Loaded};
use super::template::{Expression, Template};

#[derive(Debug)]
pub struct Context(Vec<Variable>);

#[derive(Debug)]
struct Variable {
    name: String,
    value: Option<Template>,
    /// In place of `value`.
    lookup: Option<Lookup>,
    path: Option<Expression>,
    default: Option<Template>,
}

impl Context {
    pub fn load(list: &Excerpt<'_>) -> Loaded<Self> {
        list.each(Variable::load).map(Self)
    }

    pub fn lookups(&self) -> impl Iterator<Item = &Lookup> {
        self.0
            .iter()
            .filter_map(|variable| variable.lookup.as_ref())
    }

    /// Each variable sees those before it.
    pub fn bind(&self, scope: Scope<'_>) -> Result<Vec<Binding<'_>>, Error> {
        let mut bindings = Vec::new();
        for variable in &self.0 {
            let value = variable.evaluate(scope.with_bindings(&bindings));
            scope.budget().check()?;
            bindings.push(Binding {
                name: variable.name.as_str().into(),
                value: value.map(Cow::Owned),
            });
        }
        Ok(bindings)
    }
}

impl Variable {
    fn load(entry: &Excerpt<'_>) -> Loaded<Self> {
        for (kind, asked) in [
            ("imageRegistry", "a registry"),
            ("globalReference", "Kyverno's cache of the cluster"),
        ] {
            if let Some(source) = entry.optional(kind) {
                return Err(source
                    .error(format!(
                        "a context entry from `{kind}` is not supported: it asks {asked}"
                    ))
                    .with_help("write the data as a `variable`, or keep it in a ConfigMap"));
            }
        }
        entry.only_keys(&["name", "variable", "configMap", "apiCall"])?;
        let (variable, lookup) = match ["variable", "configMap", "apiCall"]
            .map(|kind| entry.optional(kind))
        {
            [Some(variable), None, None] => {
                variable.only_keys(&["value", "jmesPath", "default"])?;
                (variable, None)
            }
            [None, Some(source), None] => (source.clone(), Some(Lookup::config_map(&source)?)),
            [None, None, Some(source)] => (source.clone(), Some(Lookup::api_call(&source)?)),
            _ => return Err(entry.error("expected one of `variable`, `configMap` and `apiCall`")),
        };
        let template = |key| {
            variable
                .optional(key)
                .as_ref()
                .map(Template::load)
                .transpose()
        };
        let path = variable
            .optional("jmesPath")
            .filter(|path| path.value != "");
        Ok(Self {
            name: entry.required_text("name")?.to_owned(),
            value: template("value")?,
            lookup,
            path: path.as_ref().map(Expression::load).transpose()?,
            default: template("default")?,
        })
    }

    fn evaluate(&self, scope: Scope<'_>) -> Result<Value, Error> {
        let value = match (
            self.lookup.as_ref().map(|lookup| lookup.get(scope)),
            &self.default,
        ) {
            // A missing grant is no reason to act as if the object were absent.
            (Some(Err(Error::NotFound(_))), Some(default)) => return default.render(scope),
            (Some(found), _) => Some(found?),
            (None, _) => self.value.as_ref().map(|v| v.render(scope)).transpose()?,
        };
        let found = match &self.path {
            Some(path) => path.search(scope, value.as_ref()),
            None => Ok(value.unwrap_or_default()),
        };
        let found = match (found, &self.default) {
            (Ok(Value::Null) | Err(_), Some(default)) => default.render(scope)?,
            (found, _) => found?,
        };
        if found.is_null() && self.lookup.is_none() {
            return Err(Error::NullVariable(self.name.clone()));
        }
        Ok(found)
    }
}
