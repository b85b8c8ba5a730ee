//! Keeps the values of a Secret's template out of the printed ConfigMap, and out of messages.

use std::collections::{BTreeSet, HashSet};

use serde_json::{Value, json};

use super::{
    assign::{Import, error, warning},
    print::{dns_label, unique},
};
use crate::text::{
    diagnostic::{Diagnostic, Problem},
    json::Json,
    yaml::Trail,
};

/// The fields of a pod that hold any text, and cannot read it from a Secret.
const FREE_TEXT: [&str; 7] = [
    "annotations",
    "args",
    "command",
    "gitRepo",
    "httpGet",
    "options",
    "volumeAttributes",
];

/// A problem's line, message and path may each quote the text, so only its position stays.
pub fn conceal(problem: &mut Problem) {
    let message = if problem.is_refused() {
        "this key of a Secret is not a usable hook template"
    } else {
        "the hooks may not read this part of a Secret's template as it is meant"
    };
    problem.line = None;
    problem.diagnostic = Diagnostic {
        severity: problem.diagnostic.severity,
        ..Diagnostic::error(&Trail::Root, message)
            .advise("to see the cause, copy the template to a file and run podtailor check on it")
    };
}

/// Makes each variable read its value from a Secret that the user is to create, and refuses other free text.
pub fn withhold_values(import: &mut Import) -> Option<Problem> {
    let mut search = Search {
        secret: format!("{}-env", dns_label(&import.name)),
        ..Search::default()
    };
    for mutate in &mut import.converted.mutations {
        search.visit(mutate);
    }
    if !search.refused.is_empty() {
        let message = format!(
            "this template comes from a Secret, and a rule would show its {}",
            Vec::from_iter(search.refused).join(", ")
        );
        let help = "copy the template to a file, move each secret to a variable with a `secretKeyRef`, and import that file";
        return Some(error(&import.source, &message, help));
    }
    if search.meanings.is_empty() {
        return None;
    }
    let advice = format!(
        "Before you apply this rule, create the Secret {} in the runners' namespace, with the template's values under these keys: {}.",
        search.secret,
        search.meanings.join(", ")
    );
    let problem = warning(
        &import.source,
        "this template comes from a Secret, so the values of its variables are not printed",
        &advice,
    );
    import.converted.notes.insert(advice);
    Some(problem)
}

#[derive(Default)]
struct Search {
    secret: String,
    keys: HashSet<String>,
    /// Each key, and the container whose variable it holds.
    meanings: Vec<String>,
    refused: BTreeSet<String>,
}

impl Search {
    fn visit(&mut self, value: &mut Value) {
        let container = value["name"].text().to_owned();
        match value {
            Value::Array(items) => items.iter_mut().for_each(|item| self.visit(item)),
            Value::Object(fields) => {
                for (field, inner) in fields {
                    match (field.as_str(), inner) {
                        ("env", Value::Array(variables)) => {
                            for variable in variables {
                                self.variable(variable, &container);
                            }
                        }
                        // The keys of these maps are not fields, and a list of `options` is the resolver's.
                        ("labels" | "nodeSelector" | "matchLabels", _)
                        | ("options", Value::Array(_)) => {}
                        (field, inner) if FREE_TEXT.contains(&field) && has_text(inner) => {
                            self.refused.insert(format!("`{field}`"));
                        }
                        (_, inner) => self.visit(inner),
                    }
                }
            }
            _ => {}
        }
    }

    fn variable(&mut self, variable: &mut Value, container: &str) {
        let (name, value) = (variable["name"].text(), variable["value"].text());
        // The kubelet expands nothing in a value that it reads from a Secret.
        if value.contains("$(") {
            self.refused.insert(format!(
                "variable {} (which refers to another)",
                name.escape_debug()
            ));
        } else if !value.is_empty() {
            let key = name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
            let key = unique(&key, &mut self.keys);
            self.meanings
                .push(format!("{key} (for {})", container.escape_debug()));
            variable.unset("value");
            *variable.make(&["valueFrom"]) =
                json!({"secretKeyRef": {"name": self.secret, "key": key}});
        }
    }
}

/// A switch, such as `safe-to-evict: "false"`, is no secret.
fn has_text(value: &Value) -> bool {
    !["", "true", "false"].contains(&value.text())
        || value.items().iter().any(has_text)
        || value.entries().any(|(_, inner)| has_text(inner))
}
