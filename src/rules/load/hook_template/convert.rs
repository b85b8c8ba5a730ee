//! Says in a rule's terms what the hooks do with a template.
//!
//! They append to `containers`, `volumes`, and a container's `env`, `volumeMounts` and `ports`.
//! They overwrite any other field, and a null clears it. A merge gives the same wherever the pod
//! arrives without the field, so only the fields that the hooks or the API server set need more.

mod containers;

use std::collections::{BTreeSet, HashSet};

use serde_json::{Map, Value, json};

use crate::{
    patch::schema::{DIRECTIVE, ListMerge, POD, Shape},
    text::{
        diagnostic::{Diagnostic, Diagnostics},
        json::Json,
        yaml::Trail,
    },
};

/// The API server makes a pod tolerate these for a while, unless the pod tolerates them already.
const DEFAULT_TOLERATIONS: [&str; 2] = [
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/unreachable",
];

#[derive(Default)]
pub struct Converted {
    /// The `mutate` of each rule. A template that sets a variable twice needs two.
    pub mutations: Vec<Value>,
    /// Comments, mostly on what the hooks do that the author may not have meant.
    pub notes: BTreeSet<String>,
    /// The fields of `spec` that overwrite something that the hooks need, and what that is.
    pub losses: Vec<(String, &'static str)>,
}

impl Converted {
    pub fn is_empty(&self) -> bool {
        self.mutations.is_empty()
    }

    fn note(&mut self, note: impl Into<String>) {
        self.notes.insert(note.into());
    }

    /// The `spec` that the rule at this position merges.
    fn spec(&mut self, rule: usize) -> &mut Value {
        self.mutation(rule).make(&["patchStrategicMerge", "spec"])
    }

    fn mutation(&mut self, rule: usize) -> &mut Value {
        if self.mutations.len() <= rule {
            self.mutations.resize(rule + 1, Value::Null);
        }
        &mut self.mutations[rule]
    }

    fn spec_field(&mut self, field: &str, mut value: Value) {
        let is_cleared = value.is_null() || value == "" || value == json!([]);
        // The hooks never gave a pod with such a name, so only a merge has a meaning.
        let selects =
            field == "initContainers" && value.items().iter().any(containers::is_selector);
        if let Some(lost) = loss(field, &value).filter(|_| !selects) {
            self.note(how_to_keep(lost, field, &value));
            self.losses.push((field.to_owned(), lost));
        }
        drop_nulls(&mut value);
        let patch = match field {
            "affinity" | "imagePullSecrets" | "initContainers" | "nodeName" | "restartPolicy"
            | "securityContext"
                if is_cleared =>
            {
                Value::Null
            }
            "volumes" if value.is_null() => Value::Null,
            _ if is_cleared => return,
            "volumes" => value,
            _ if selects => value,
            // A merge would make one entry of the two.
            _ if repeats_a_key(field, &value, POD.at(&["spec", field])) => {
                let operations = self.mutation(0).make(&["patchesJson6902"]).make_list();
                return operations
                    .push(json!({"op": "add", "path": format!("/spec/{field}"), "value": value}));
            }
            "affinity" | "imagePullSecrets" | "initContainers" | "securityContext" => {
                replacing(value)
            }
            "tolerations" => without_defaults(value),
            _ => value,
        };
        *self.spec(0).make(&[field]) = patch;
    }
}

/// `sent` is what [`super::sent::of`] makes of a template.
pub fn template(mut sent: Value, diagnostics: &mut Diagnostics) -> Converted {
    escape_expressions(&mut sent);
    let mut converted = Converted::default();
    for section in ["labels", "annotations"] {
        for (key, value) in sent["metadata"][section].entries() {
            let path = ["patchStrategicMerge", "metadata", section, key];
            *converted.mutation(0).make(&path) = value.text().into();
        }
    }
    for (field, value) in sent["spec"].entries() {
        match field.as_str() {
            "containers" => containers::convert(value.items(), &mut converted, diagnostics),
            "serviceAccount" if !sent["spec"]["serviceAccountName"].text().is_empty() => {}
            _ => converted.spec_field(field, value.clone()),
        }
    }
    containers::check_init_containers(sent["spec"]["initContainers"].items(), diagnostics);
    if converted.is_empty() && diagnostics.errors() == 0 {
        diagnostics.push(Diagnostic::warning(
            &Trail::Root,
            "under the hooks, this template changes nothing",
        ));
    }
    converted
}

/// What is lost because the hooks overwrite `field`.
fn loss(field: &str, value: &Value) -> Option<&'static str> {
    Some(match field {
        "securityContext" if value["fsGroup"].is_null() => {
            "Hooks 0.8 set `fsGroup: 1001`, which lets the job write to its work volume."
        }
        "initContainers" if !value.items().iter().any(|entry| entry["name"] == "fs-init") => {
            "Hooks 0.8 add the init container `fs-init`, and a job cannot run without it."
        }
        "imagePullSecrets" => "The hooks add a pull secret for a job's `container.credentials`.",
        "affinity" => {
            "With ACTIONS_RUNNER_USE_KUBE_SCHEDULER, hooks up to 0.7 use affinity to keep the pod on the node of its work volume."
        }
        _ => return None,
    })
}

fn how_to_keep(lost: &str, field: &str, value: &Value) -> String {
    let line = match value {
        Value::Object(_) => format!("`$patch: replace` under `spec.{field}`"),
        Value::Array(items) if !items.is_empty() => {
            format!("`- $patch: replace` under `spec.{field}`")
        }
        _ => format!("`{field}: null`"),
    };
    format!(
        "{lost} The template's `{field}` removed that, and so does this rule. To keep it, delete {line}."
    )
}

/// A patch that takes the place of what the pod has.
fn replacing(mut value: Value) -> Value {
    match &mut value {
        Value::Array(items) => items.insert(0, json!({DIRECTIVE: "replace"})),
        other => *other.make(&[DIRECTIVE]) = "replace".into(),
    }
    value
}

/// A webhook sees the default tolerations that the template's own would have kept out.
fn without_defaults(mut tolerations: Value) -> Value {
    for default in DEFAULT_TOLERATIONS {
        let covers = |toleration: &Value| {
            ["", default].contains(&toleration["key"].text())
                && ["", "NoExecute"].contains(&toleration["effect"].text())
        };
        if tolerations.items().iter().any(covers) {
            tolerations
                .make_list()
                .push(json!({"key": default, DIRECTIVE: "delete"}));
        }
    }
    tolerations
}

fn repeats_a_key(field: &str, value: &Value, shape: &Shape) -> bool {
    let mut seen = HashSet::new();
    let key = value
        .is_array()
        .then(|| ListMerge::of(field, shape).key())
        .flatten();
    let in_item = |item: &Value| {
        key.is_some_and(|key| !seen.insert(item[key].clone()))
            || repeats_a_key(field, item, shape.item())
    };
    let in_field = |(name, value): (&String, _)| repeats_a_key(name, value, shape.at(&[name]));
    value.items().iter().any(in_item) || value.entries().any(in_field)
}

/// Below the fields that the hooks assign, the API server reads a null as an absent value, where a
/// rule would read it as a deletion.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => fields.retain(|key, field| {
            match key.as_str() {
                // The API server makes a volume with no source an emptyDir.
                "emptyDir" if field.is_null() => *field = Map::new().into(),
                _ => drop_nulls(field),
            }
            !field.is_null()
        }),
        Value::Array(items) => items.retain_mut(|item| {
            drop_nulls(item);
            !item.is_null()
        }),
        _ => {}
    }
}

/// In a template, `${{` is plain text.
fn escape_expressions(value: &mut Value) {
    match value {
        Value::String(text) => *text = text.replace("${{", "${{ '${{' }}"),
        Value::Array(items) => items.iter_mut().for_each(escape_expressions),
        Value::Object(fields) => fields.values_mut().for_each(escape_expressions),
        _ => {}
    }
}
