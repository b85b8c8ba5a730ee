//! Tells a template from the other things that are kept beside it.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::Value;

use super::document::{at, kind};
use crate::{
    rules::hook_template::{self, Converted, Numbers},
    text::{
        diagnostic::{Diagnostic, Diagnostics, Problem, Text},
        yaml::{Node, Trail},
    },
};

pub struct Template {
    pub converted: Converted,
    /// They are shown only if the template is imported.
    pub problems: Vec<Problem>,
}

/// The template in a string, or why it does not parse. `None` for a script or any other text.
pub fn read(text: &Text<'_>, string: &Node) -> Option<Template> {
    match text.documents() {
        Ok(documents) => {
            let template = documents.iter().find(|document| is_template(document))?;
            let mut read = converted(text, template, Numbers::Hooks);
            if let Some(second) = documents.get(1) {
                let diagnostic = Diagnostic::error(
                    &Trail::Root,
                    "the hooks fail on a file of several documents",
                );
                read.problems
                    .push(text.problem(second, diagnostic.advise("keep one document")));
            }
            Some(read)
        }
        Err(problem) => {
            let content = string.text().unwrap_or_default();
            let has_spec = content.lines().any(|line| line.trim_end() == "spec:");
            (has_spec && !content.starts_with("#!")).then(|| Template {
                converted: Converted::default(),
                problems: vec![*problem],
            })
        }
    }
}

pub fn converted(text: &Text<'_>, template: &Node, numbers: Numbers) -> Template {
    let mut diagnostics = Diagnostics::default();
    let converted = hook_template::read(template, numbers, &mut diagnostics);
    Template {
        converted,
        problems: text.problems(template, diagnostics),
    }
}

pub fn decode(value: &Node) -> Node {
    let encoded: String = value
        .text()
        .unwrap_or_default()
        .split_whitespace()
        .collect();
    let bytes = STANDARD.decode(encoded).unwrap_or_default();
    Value::from(String::from_utf8(bytes).unwrap_or_default()).into()
}

/// The hooks ignore `kind`. A document of a kind other than these is there for another reason.
pub fn is_template(document: &Node) -> bool {
    let has = |key| {
        document
            .get(key)
            .is_some_and(|part| !part.entries().is_empty())
    };
    let is_values = document.get("template").is_some() && kind(document).is_empty() && !has("spec");
    let may_be = ["", "Pod", "PodTemplate", "PodTemplateSpec"].contains(&kind(document));
    selects_containers(document) || (may_be && !is_values && (has("spec") || has("metadata")))
}

/// Only a template has a container whose name starts with `$`.
pub fn selects_containers(node: &Node) -> bool {
    let containers = at(node, &["spec", "containers"]).map_or(&[][..], Node::items);
    let mut names = containers
        .iter()
        .filter_map(|container| container.get("name")?.text());
    names.any(|name| name.starts_with('$') && !name.starts_with("${"))
}
