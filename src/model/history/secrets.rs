//! Keeping a job's variables, commands and arguments out of what is stored. Any of them may hold a secret.

use serde_json::Value;

use crate::{model::pod, text::json::Json};

/// Stands in for a value that is not stored.
pub const WITHHELD: &str = "<withheld>";
/// Shorter values turn up in other text by chance.
const MIN_SOUGHT: usize = 6;
/// The hooks set these themselves.
const PUBLIC_VARIABLES: [&str; 2] = ["CI", "GITHUB_ACTIONS"];
/// A variable with one of these in its name is withheld even if a rule reads it.
const SECRET_WORDS: [&str; 8] = [
    "TOKEN",
    "SECRET",
    "PASSW",
    "CREDENTIAL",
    "PRIVATE",
    "API_KEY",
    "ACCESS_KEY",
    "AUTH",
];

/// The values that were taken out of some pods, longest first.
#[derive(Debug, Default)]
pub struct Secrets(Vec<String>);

impl Secrets {
    pub fn of(pod: &Value) -> Self {
        let mut secrets = Self::default();
        secrets.withhold(&mut pod.clone(), |_| false);
        secrets
    }

    /// Takes the private values out of `pod`, but for those variables of the job container that a rule reads.
    pub fn withhold(&mut self, pod: &mut Value, is_read: impl Fn(&str) -> bool) {
        pod::remove_apply_records(pod);
        self.extend(take(pod, is_read));
    }

    pub fn extend(&mut self, values: impl IntoIterator<Item = String>) {
        self.0.extend(values);
        self.0
            .sort_unstable_by(|a, b| (b.len(), b).cmp(&(a.len(), a)));
        self.0.dedup();
    }

    /// For text that may quote the pod, such as a kubelet's message.
    pub fn scrub(&self, text: &mut String) {
        let sought = self
            .0
            .iter()
            .take_while(|secret| secret.len() >= MIN_SOUGHT);
        for secret in sought {
            if text.contains(secret.as_str()) {
                *text = text.replace(secret.as_str(), WITHHELD);
            }
        }
    }

    /// For a value that a rule may have copied from the pod. In a list, short values go too.
    pub fn scrub_value(&self, value: &mut Value) {
        self.scrub_within(value, false);
    }

    fn scrub_within(&self, value: &mut Value, is_listed: bool) {
        match value {
            Value::String(text) if is_listed && self.0.contains(text) => WITHHELD.clone_into(text),
            Value::String(text) => self.scrub(text),
            Value::Array(items) => items
                .iter_mut()
                .for_each(|item| self.scrub_within(item, true)),
            Value::Object(map) => {
                for (key, value) in map {
                    self.scrub_within(value, is_listed && key == "value");
                }
            }
            _ => {}
        }
    }
}

/// Puts [`WITHHELD`] in place of each private value of the containers, and returns those values.
pub fn take(pod: &mut Value, is_read: impl Fn(&str) -> bool) -> Vec<String> {
    let mut taken = Vec::new();
    each_private(pod, is_read, |text| {
        taken.push(std::mem::replace(text, WITHHELD.to_owned()));
    });
    taken
}

/// Undoes a [`take`] that kept no variable for a rule.
pub fn put_back(pod: &mut Value, taken: Vec<String>) {
    let mut taken = taken.into_iter();
    each_private(
        pod,
        |_| false,
        |text| *text = taken.next().unwrap_or_default(),
    );
}

fn each_private(
    pod: &mut Value,
    is_read: impl Fn(&str) -> bool,
    mut each: impl FnMut(&mut String),
) {
    let mut each = |value: &mut Value| match value {
        Value::String(text) if !text.is_empty() => each(text),
        _ => {}
    };
    pod::for_each_container(pod, |container| {
        let is_job = container["name"] == pod::JOB_CONTAINER;
        for variable in container.items_mut("env") {
            let name = variable["name"].text();
            let is_kept = (PUBLIC_VARIABLES.contains(&name) && variable["value"] == "true")
                || (is_job && is_read(name) && !looks_secret(name));
            if let Some(value) = variable.get_mut("value").filter(|_| !is_kept) {
                each(value);
            }
        }
        each_word_of_commands(container, &mut each);
    });
}

/// Probes and lifecycle hooks have commands and headers too.
fn each_word_of_commands(value: &mut Value, each: &mut impl FnMut(&mut Value)) {
    for (key, value) in value.as_object_mut().into_iter().flatten() {
        match (key.as_str(), value) {
            ("command" | "args", Value::Array(words)) => words.iter_mut().for_each(&mut *each),
            ("httpHeaders", Value::Array(headers)) => {
                let values = headers
                    .iter_mut()
                    .filter_map(|header| header.get_mut("value"));
                values.for_each(&mut *each);
            }
            (_, value) => each_word_of_commands(value, each),
        }
    }
}

fn looks_secret(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    SECRET_WORDS.iter().any(|word| name.contains(word))
}

pub fn holds_withheld(value: &Value) -> bool {
    value.text().contains(WITHHELD)
        || value.items().iter().any(holds_withheld)
        || value.entries().any(|(_, value)| holds_withheld(value))
}
