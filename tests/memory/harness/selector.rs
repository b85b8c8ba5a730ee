//! Which objects a list or a watch asks for.

use std::collections::HashMap;

use regex::Regex;
use serde_json::Value;

pub struct Selector {
    labels: Vec<Term>,
    fields: Vec<Term>,
}

struct Term {
    key: String,
    /// `None` stands for any value.
    values: Option<Vec<String>>,
    is_negated: bool,
}

impl Selector {
    /// An empty namespace stands for all.
    pub fn new(namespace: &str, query: &HashMap<String, String>) -> Self {
        let terms = |name| query.get(name).map_or_else(Vec::new, |text| parse(text));
        let mut fields = terms("fieldSelector");
        if !namespace.is_empty() {
            fields.extend(parse(&format!("metadata.namespace={namespace}")));
        }
        Self {
            labels: terms("labelSelector"),
            fields,
        }
    }

    pub fn selects(&self, object: &Value) -> bool {
        let label = |term: &Term| term.accepts(object["metadata"]["labels"][&term.key].as_str());
        let field = |term: &Term| {
            let value = term.key.split('.').fold(object, |value, key| &value[key]);
            term.accepts(Some(value.as_str().unwrap_or_default()))
        };
        self.labels.iter().all(label) && self.fields.iter().all(field)
    }
}

impl Term {
    fn accepts(&self, value: Option<&str>) -> bool {
        let is_listed = |value| {
            self.values
                .as_ref()
                .is_none_or(|all| all.iter().any(|it| it == value))
        };
        value.is_some_and(is_listed) != self.is_negated
    }
}

fn parse(text: &str) -> Vec<Term> {
    static TERM: std::sync::LazyLock<Regex> = std::sync::LazyLock::new(|| {
        Regex::new(r"(!)?([\w./-]+)(?:\s*(!=|==|=)([^,]*)|\s+(in|notin)\s*\(([^)]*)\))?").unwrap()
    });
    let term = |parts: regex::Captures<'_>| {
        let part = |number| parts.get(number).map(|part| part.as_str());
        let split = |list: &str| list.split(',').map(|it| it.trim().to_owned()).collect();
        Term {
            key: parts[2].to_owned(),
            values: part(4).or(part(6)).map(split),
            is_negated: matches!(part(1).or(part(3)).or(part(5)), Some("!" | "!=" | "notin")),
        }
    };
    TERM.captures_iter(text).map(term).collect()
}
