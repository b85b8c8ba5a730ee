//! Turning a checked part of a Pod into a [`Patch`].

use std::collections::HashSet;

use serde_json::{Map, Value};

use super::{Alternatives, Computed, Entry, Field, List, Object, Patch, Selection};
use crate::{
    expression::{Expression, Template, Variable},
    patch::{
        lint,
        schema::{DIRECTIVE, Dialect, ListMerge, POD, Reader, Shape, if_absent},
    },
    text::{
        diagnostic::{Diagnostic, Diagnostics},
        json::Json,
        yaml::{Node, Trail},
    },
};

/// Each entry is held against each container, so their product must stay small.
const MAX_CONTAINER_ENTRIES: usize = 256;

pub struct Compiler<'a> {
    pub dialect: Dialect,
    pub diagnostics: &'a mut Diagnostics,
    /// What the expressions so far read.
    pub variables: Vec<Variable>,
    /// Whether the patch is meant for pods, and so is checked for what can never work.
    pub lints: bool,
    pub in_validation: bool,
    in_selection: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Directive {
    Merge,
    Replace,
    Delete,
}

impl<'a> Compiler<'a> {
    pub fn new(dialect: Dialect, diagnostics: &'a mut Diagnostics) -> Self {
        Self {
            dialect,
            diagnostics,
            variables: Vec::new(),
            lints: true,
            in_validation: false,
            in_selection: false,
        }
    }

    /// Checks and compiles a Pod's `metadata` and `spec`.
    pub fn pod(&mut self, node: &Node, at: &Trail<'_>) -> Option<Patch> {
        let value = Reader::pod(self.dialect, self.diagnostics).conform(node, &POD, at)?;
        Some(self.checked_pod(value, at))
    }

    pub fn checked_pod(&mut self, mut value: Value, at: &Trail<'_>) -> Patch {
        // A bare `metadata:` is a section left empty, not a wish to delete it.
        if value.is_null() || value.is_object() {
            value.make_map().retain(|_, section| !section.is_null());
        }
        if self.lints {
            lint::check(&value, &POD, at, self.diagnostics);
            lint::check_mounts(&value, at, self.diagnostics);
        }
        self.value(value, &POD, "", at)
    }

    /// `field` is the name of the field that holds the value.
    pub fn value(
        &mut self,
        value: Value,
        shape: &'static Shape,
        field: &str,
        at: &Trail<'_>,
    ) -> Patch {
        match value {
            Value::Null => Patch::Delete,
            Value::String(text) if self.is_template(&text) => {
                self.computed(&text, shape, field, false, at)
            }
            Value::Object(mut map) => match self.directive(&mut map, at) {
                Directive::Delete => Patch::Delete,
                directive => self.object(map, directive, shape, at),
            },
            Value::Array(items) => self.list(items, shape, field, at),
            scalar if matches!(shape, Shape::Quantity) => Patch::SetQuantity(scalar),
            scalar => Patch::Set(scalar),
        }
    }

    /// A patch that builds `value` just as it is written, with its expressions filled in.
    pub fn verbatim(
        &mut self,
        value: Value,
        shape: &'static Shape,
        field: &str,
        at: &Trail<'_>,
    ) -> Patch {
        if !self.has_template(&value) {
            return Patch::Set(value);
        }
        match value {
            Value::Object(map) => {
                let fields = map.into_iter().map(|(name, value)| {
                    let patch = self.verbatim(
                        value,
                        shape.field(&name).unwrap_or(&Shape::Any),
                        &name,
                        &at.key(&name),
                    );
                    Field {
                        name,
                        if_absent: false,
                        patch,
                    }
                });
                Patch::Object(Object {
                    fields: fields.collect(),
                    replace: true,
                    alternatives: Alternatives::None,
                })
            }
            Value::Array(items) => {
                let entries = items.into_iter().enumerate().map(|(index, item)| Entry {
                    selection: None,
                    delete: false,
                    patch: self.verbatim(item, shape.item(), field, &at.index(index)),
                });
                Patch::List(List {
                    merge: ListMerge::Replace,
                    entries: entries.collect(),
                    replace: true,
                    is_env: false,
                })
            }
            text => self.computed(text.text(), shape, field, true, at),
        }
    }

    pub fn template(&mut self, text: &str, at: &Trail<'_>) -> Option<Template> {
        let template = Template::compile(text)
            .map_err(|error| {
                self.diagnostics
                    .push(Diagnostic::error(at, error.message).help(error.help));
            })
            .ok()?;
        self.note(template.variables(), at);
        self.lint_reads(template.paths(), at);
        Some(template)
    }

    /// A bare expression. As in a workflow's `if`, the braces are optional.
    pub fn condition(&mut self, source: &str, at: &Trail<'_>) -> Option<Expression> {
        let bare = source
            .trim()
            .strip_prefix("${{")
            .and_then(|rest| rest.strip_suffix("}}"))
            .unwrap_or(source);
        let expression = Expression::compile(bare.trim())
            .map_err(|error| {
                self.diagnostics
                    .push(Diagnostic::error(at, error.message).help(error.help));
            })
            .ok()?;
        self.note(expression.variables(), at);
        self.lint_reads(expression.paths(), at);
        Some(expression)
    }

    /// Records what an expression reads.
    pub fn note(&mut self, variables: &[Variable], at: &Trail<'_>) {
        if variables.contains(&Variable::Container) && !self.in_selection {
            let diagnostic = Diagnostic::error(at, "`container` is not known here");
            self.diagnostics.push(
                diagnostic.advise(
                    "it exists only inside a container entry named `$job`, `$*` or the like",
                ),
            );
        }
        let of_the_result = [Variable::Requests, Variable::Limits];
        if let Some(variable) = of_the_result.iter().find(|one| variables.contains(one))
            && !self.in_validation
        {
            let diagnostic =
                Diagnostic::error(at, format!("`{}` is not known here", variable.name()));
            self.diagnostics.push(
                diagnostic
                    .advise("it describes the finished pod, so it exists only in `validations`"),
            );
        }
        self.variables.extend(variables);
    }

    fn lint_reads<'p>(
        &mut self,
        paths: impl Iterator<Item = (Variable, Vec<&'p str>)>,
        at: &Trail<'_>,
    ) {
        for (variable, keys) in paths.filter(|_| !self.dialect.unknown_fields) {
            lint::reads(variable, &keys, at, self.diagnostics);
        }
    }

    fn is_template(&self, text: &str) -> bool {
        self.dialect.expressions && Template::is_in(text)
    }

    fn has_template(&self, value: &Value) -> bool {
        self.is_template(value.text())
            || value
                .items()
                .iter()
                .chain(value.entries().map(|(_, value)| value))
                .any(|inner| self.has_template(inner))
    }

    fn computed(
        &mut self,
        text: &str,
        shape: &'static Shape,
        field: &str,
        verbatim: bool,
        at: &Trail<'_>,
    ) -> Patch {
        let Some(template) = self.template(text, at) else {
            return Patch::Delete;
        };
        if !template.is_whole()
            && matches!(shape, Shape::List(_) | Shape::Map(_) | Shape::Struct(_))
        {
            let diagnostic =
                Diagnostic::error(at, format!("expected {}, found a string", shape.expected()));
            self.diagnostics.push(
                diagnostic
                    .advise("an expression keeps its type only when it is alone in its string"),
            );
        }
        let unknown_fields = self.dialect.unknown_fields;
        Patch::Computed(Box::new(Computed {
            template,
            shape,
            field: field.to_owned(),
            unknown_fields,
            verbatim,
        }))
    }

    fn directive(&mut self, map: &mut Map<String, Value>, at: &Trail<'_>) -> Directive {
        let Some(directive) = self
            .dialect
            .directives
            .then(|| map.remove(DIRECTIVE))
            .flatten()
        else {
            return Directive::Merge;
        };
        match directive.text() {
            "replace" => Directive::Replace,
            "delete" => Directive::Delete,
            "merge" => Directive::Merge,
            _ => {
                self.diagnostics.push(
                    Diagnostic::error(&at.key(DIRECTIVE), "unknown directive")
                        .advise("write `replace` or `delete`"),
                );
                Directive::Merge
            }
        }
    }

    fn object(
        &mut self,
        map: Map<String, Value>,
        directive: Directive,
        shape: &'static Shape,
        at: &Trail<'_>,
    ) -> Patch {
        let alternatives = Alternatives::of(shape);
        let mut fields: Vec<Field> = Vec::with_capacity(map.len());
        for (key, value) in map {
            let anchored = if_absent(&key).filter(|_| self.dialect.directives);
            let name = anchored.unwrap_or(&key);
            let patch = self.value(
                value,
                shape.field(name).unwrap_or(&Shape::Any),
                name,
                &at.key(&key),
            );
            fields.push(Field {
                name: name.to_owned(),
                if_absent: anchored.is_some(),
                patch,
            });
        }
        // An expression may give null, and so pick between two alternatives.
        let mut picked = fields.iter().filter(|field| {
            alternatives.includes(&field.name)
                && !matches!(field.patch, Patch::Delete | Patch::Computed(_))
        });
        if let (Some(first), Some(second)) = (picked.next(), picked.next()) {
            let message = format!("`{}` and `{}` cannot both be set", first.name, second.name);
            self.diagnostics.push(
                Diagnostic::error(&at.key(&second.name), message)
                    .at_key()
                    .advise("keep one of them"),
            );
        }
        Patch::Object(Object {
            fields,
            replace: directive == Directive::Replace,
            alternatives,
        })
    }

    fn list(
        &mut self,
        items: Vec<Value>,
        shape: &'static Shape,
        field: &str,
        at: &Trail<'_>,
    ) -> Patch {
        let merge = ListMerge::of(field, shape);
        if merge == ListMerge::Containers && items.len() > MAX_CONTAINER_ENTRIES {
            self.diagnostics.push(Diagnostic::error(
                at,
                format!("more than {MAX_CONTAINER_ENTRIES} containers"),
            ));
        }
        let mut list = List {
            merge,
            entries: Vec::with_capacity(items.len()),
            replace: false,
            is_env: shape.item().name() == "EnvVar",
        };
        let mut keys = HashSet::new();
        for (index, item) in items.into_iter().enumerate() {
            let at = at.index(index);
            let Value::Object(mut map) = item else {
                let patch = self.value(item, shape.item(), field, &at);
                list.entries.push(Entry {
                    selection: None,
                    delete: false,
                    patch,
                });
                continue;
            };
            let directive = self.directive(&mut map, &at);
            match directive {
                Directive::Replace if map.is_empty() => list.replace = true,
                Directive::Delete if map.is_empty() => return Patch::Delete,
                _ => {
                    self.check_key(&map, merge, shape.item(), &mut keys, &at);
                    list.entries
                        .push(self.entry(map, directive, shape.item(), merge, &at));
                }
            }
        }
        Patch::List(list)
    }

    fn check_key(
        &mut self,
        map: &Map<String, Value>,
        merge: ListMerge,
        item: &Shape,
        seen: &mut HashSet<(Value, Option<Value>)>,
        at: &Trail<'_>,
    ) {
        let Some(key) = merge.key() else { return };
        let refusal = |at: &Trail<'_>, message: String| {
            if ListMerge::is_lenient(item) && !self.dialect.is_result {
                Diagnostic::never_works(at, message)
            } else {
                Diagnostic::error(at, message)
            }
        };
        let Some(value) = map.get(key).filter(|value| !value.is_null()) else {
            // Another fault may be why the key is gone: its own, or a misspelling of it.
            if self.diagnostics.errors() == 0 {
                let diagnostic = refusal(at, format!("missing field `{key}`"));
                self.diagnostics
                    .push(diagnostic.help(format!("entries of this list are merged by `{key}`")));
            }
            return;
        };
        // Containers are layered, and the hooks let a template repeat itself.
        if let (ListMerge::Keyed { qualifier, .. }, true) = (merge, self.dialect.directives) {
            let qualified = qualifier.and_then(|name| map.get(name)).cloned();
            if !seen.insert((value.clone(), qualified)) {
                let diagnostic = refusal(
                    &at.key(key),
                    format!("the {key} {value} is repeated in this list"),
                );
                self.diagnostics
                    .push(diagnostic.advise("merge the two entries, or rename one"));
            }
        }
    }

    fn entry(
        &mut self,
        mut map: Map<String, Value>,
        directive: Directive,
        shape: &'static Shape,
        merge: ListMerge,
        at: &Trail<'_>,
    ) -> Entry {
        let delete = directive == Directive::Delete;
        let selector = map.get("name").map(Json::text).filter(|name| {
            merge == ListMerge::Containers && !self.dialect.is_result && !self.is_template(name)
        });
        let Some(mut selection) = selector
            .and_then(|name| name.strip_prefix('$'))
            .map(Selection::new)
        else {
            return Entry {
                selection: None,
                delete,
                patch: self.object(map, directive, shape, at),
            };
        };
        map.remove("name");
        let known = self.variables.len();
        self.in_selection = true;
        let patch = self.object(map, directive, shape, at);
        self.in_selection = false;
        selection.reads_container = self.variables[known..].contains(&Variable::Container);
        Entry {
            selection: Some(selection),
            delete,
            patch,
        }
    }
}
