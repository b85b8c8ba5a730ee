//! The `context` of a rule or a loop: named variables.

use std::borrow::Cow;

use serde_json::Value;

use super::error::Error;
use super::scope::{Binding, Scope};
use super::source::{Loaded, Source};
use super::template::{Expression, Template};

#[derive(Debug)]
pub struct Context(Vec<Variable>);

#[derive(Debug)]
struct Variable {
    name: String,
    value: Option<Template>,
    path: Option<Expression>,
    default: Option<Template>,
}

impl Context {
    pub fn load(list: &Source<'_>) -> Loaded<Self> {
        list.each(Variable::load).map(Self)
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
    fn load(entry: &Source<'_>) -> Loaded<Self> {
        for kind in ["apiCall", "configMap", "imageRegistry", "globalReference"] {
            if let Some(source) = entry.optional(kind) {
                return Err(source
                    .error(format!("a context entry from `{kind}` is not supported"))
                    .with_help(
                        "podtailor looks nothing up for a policy; write the data as a `variable`",
                    ));
            }
        }
        entry.only_keys(&["name", "variable"])?;
        let Some(variable) = entry.optional("variable") else {
            return Err(entry.error("`variable` is missing"));
        };
        variable.only_keys(&["value", "jmesPath", "default"])?;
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
            path: path.as_ref().map(Expression::load).transpose()?,
            default: template("default")?,
        })
    }

    fn evaluate(&self, scope: Scope<'_>) -> Result<Value, Error> {
        let value = self.value.as_ref().map(|v| v.render(scope)).transpose()?;
        let found = match &self.path {
            Some(path) => path.search(scope, value.as_ref()),
            None => Ok(value.unwrap_or_default()),
        };
        let found = match (found, &self.default) {
            (Ok(Value::Null) | Err(_), Some(default)) => default.render(scope)?,
            (found, _) => found?,
        };
        if found.is_null() {
            return Err(Error::NullVariable(self.name.clone()));
        }
        Ok(found)
    }
}
