//! What job history needs to know of a rule, read from its text whatever the format: its version, and which of
//! a job's private values it reads.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::{model::digest::Digest, text::json::Json};

/// Keys whose strings are expressions with no braces around them.
const EXPRESSION_KEYS: [&str; 4] = ["preconditions", "expression", "list", "jmesPath"];
const PRIVATE_FIELDS: [&str; 3] = ["env", "command", "args"];
/// Kyverno's conditional anchors on a private value.
const ANCHORS: [&str; 4] = ["(value)", "(env)", "(command)", "(args)"];

#[derive(Clone, Debug, Default)]
pub struct Fingerprint {
    /// Changes with the rule's content, but not with its comments or layout.
    pub version: Digest,
    /// The variables of the job container that the rule reads by name.
    pub variables: Vec<Box<str>>,
    /// It may read any variable, command or argument. This errs towards true.
    pub reads_anything: bool,
}

impl Fingerprint {
    pub fn of(definition: &Value) -> Self {
        let mut fingerprint = Self {
            version: Digest::of(&definition.to_string()),
            ..Self::default()
        };
        for section in ["match", "exclude"] {
            let names = definition[section]["env"].entries();
            (fingerprint.variables).extend(names.map(|(name, _)| name.as_str().into()));
        }
        fingerprint.visit("", definition);
        fingerprint.variables.sort();
        fingerprint.variables.dedup();
        fingerprint
    }

    /// For a rule whose text is in two documents.
    pub fn add(&mut self, other: Self) {
        self.version = Digest::of(&format!("{}{}", self.version, other.version));
        self.variables.extend(other.variables);
        self.reads_anything |= other.reads_anything;
    }

    fn visit(&mut self, key: &str, value: &Value) {
        self.reads_anything |=
            ANCHORS.contains(&key) || key.strip_prefix(['<', '=']) == Some("(value)");
        match value {
            Value::String(text) if EXPRESSION_KEYS.contains(&key) => self.scan(text),
            Value::String(text) if text.contains('{') => {
                for rest in text.split("{{").skip(1) {
                    self.scan(rest.rsplit_once("}}").map_or(rest, |(inside, _)| inside));
                }
            }
            Value::Array(items) => items.iter().for_each(|item| self.visit(key, item)),
            Value::Object(map) => {
                let source = if value["op"] == "test" {
                    "path"
                } else {
                    "from"
                };
                self.reads_anything |=
                    (value[source].text().split('/')).any(|step| PRIVATE_FIELDS.contains(&step));
                map.iter().for_each(|(key, value)| self.visit(key, value));
            }
            _ => {}
        }
    }

    fn scan(&mut self, expression: &str) {
        // Quoted text comes first, so that the words in it are passed over.
        static TOKENS: LazyLock<Result<Regex, regex::Error>> = LazyLock::new(|| {
            Regex::new(
                r#"(?x-u)
                (?<any> \['(?:env|command|args)'\] | \["(?:env|command|args)"\] )
                | '[\x00-\x26\x28-\x7F]*' | "[\x00-\x21\x23-\x7F]*"
                | \bin\s+env\b | \bhas\(env\.\w+\)
                | (?<field> \.\??(?:env|command|args)\b )
                | \benv (?: \.\??(?<name>\w+)(?<call>\()? | \[\??['"](?<quoted>[\w.-]+)['"]\] | (?<whole>\b) )"#,
            )
        });
        // Most rules never need the pattern, which takes memory.
        if !PRIVATE_FIELDS
            .iter()
            .any(|field| expression.contains(field))
        {
            return;
        }
        let Ok(tokens) = &*TOKENS else {
            self.reads_anything = true;
            return;
        };
        for found in tokens.captures_iter(expression) {
            let has = |group| found.name(group).is_some();
            if ["any", "field", "call", "whole"].into_iter().any(has) {
                self.reads_anything = true;
            } else if let Some(name) = found.name("name").or(found.name("quoted")) {
                self.variables.push(name.as_str().into());
            }
        }
    }
}

/// The version of a list of rules, which changes with any of them and with their order.
pub fn version_of<'a>(rules: impl Iterator<Item = &'a Fingerprint>) -> String {
    let versions: String = rules.map(|rule| rule.version.to_string()).collect();
    Digest::of(&versions).to_string()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_variable_counts_where_it_is_read_and_not_where_it_is_set() {
        let fingerprint = Fingerprint::of(&json!({
            "description": "sets env and args",
            "match": {"env": {"SIZE": "large"}},
            "preconditions": ["env.A == 'env' && 'C' in env && has(env.D)"],
            "mutate": {"env": [{"name": "TOKEN", "value": "env: ${{ env['B-2'] }} args"}]},
        }));
        assert_eq!(fingerprint.variables.join(" "), "A B-2 SIZE");
        assert!(!fingerprint.reads_anything);
    }

    #[test]
    fn every_other_way_to_reach_a_private_value_may_read_anything() {
        for definition in [
            json!({"preconditions": "env.exists(name, env[name] == 'x')"}),
            json!({"deny": "${{ env[job.name] }}"}),
            json!({"deny": "${{ object.spec.containers[0].args[0] }}"}),
            json!({"deny": "${{ container['command'] }}"}),
            json!({"key": "{{ request.object.spec.containers[0].env[0].value }}"}),
            json!({"env": [{"(name)": "A", "(value)": "b"}]}),
            json!([{"op": "copy", "from": "/spec/containers/0/env/1", "path": "/a"}]),
        ] {
            assert!(Fingerprint::of(&definition).reads_anything, "{definition}");
        }
    }
}
