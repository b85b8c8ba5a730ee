//! Which withheld values a Kyverno policy may reach. A query can be built while it runs, and `element` can be anything,
//! so this goes by the fields that the policy's queries, anchors and pointers name. It never makes history keep a value.

use serde_json::Value;

use crate::{
    model::history::reads::{Read, ReadObject, Selector, Usage},
    policies::kyverno,
    text::json::Json,
};

/// Keys whose strings are queries or pointers, with no braces around them.
const QUERY_KEYS: [&str; 5] = ["expression", "list", "jmesPath", "from", "patchesJson6902"];
/// The fields that hold withheld values. `annotations` is the pod's, and the others are a container's or a volume's.
const FIELDS: [&str; 9] = [
    "annotations",
    "env",
    "command",
    "args",
    "lifecycle",
    "livenessProbe",
    "readinessProbe",
    "startupProbe",
    "csi",
];

pub fn reads(document: &Value) -> Vec<Read> {
    let mut fields = Vec::new();
    if kyverno::recognises(document) {
        visit("spec", &document["spec"], &mut fields);
    }
    fields.sort_unstable();
    fields.dedup();
    let sources = [ReadObject::Pod, ReadObject::Runner];
    let reads = fields.into_iter().flat_map(|field| {
        let path = match field {
            "annotations" => vec![Selector::key("metadata"), Selector::key(field)],
            _ => vec![
                Selector::key("spec"),
                Selector::Any,
                Selector::Item,
                Selector::key(field),
            ],
        };
        sources.map(|source| Read::new(source, path.clone(), Usage::Whole))
    });
    reads.flatten().collect()
}

fn visit(key: &str, value: &Value, fields: &mut Vec<&'static str>) {
    let is_tested = key.contains('(') && !key.starts_with('+');
    if is_tested || has_condition(value) && FIELDS.contains(&key) {
        scan(key, fields);
    }
    match value {
        // A patch that is written as text may add to a field without reading it.
        Value::String(text)
            if key == "patchesJson6902" && !text.contains("from") && !text.contains("test") =>
        {
            scan_braces(text, fields);
        }
        Value::String(text) if QUERY_KEYS.contains(&key) => scan(text, fields),
        Value::String(text) => scan_braces(text, fields),
        Value::Array(items) => items.iter().for_each(|item| visit(key, item, fields)),
        Value::Object(map) => {
            if value["op"] == "test" {
                scan(value["path"].text(), fields);
            }
            if key == "resources" && map.contains_key("annotations") {
                fields.push("annotations");
            }
            for (key, value) in map {
                scan_braces(key, fields);
                visit(key, value, fields);
            }
        }
        _ => {}
    }
}

/// Whether it holds an anchor that tests anything but a name.
fn has_condition(value: &Value) -> bool {
    let tests = |key: &str| key.contains('(') && !key.starts_with('+') && !key.ends_with("(name)");
    value.items().iter().any(has_condition)
        || value
            .entries()
            .any(|(key, value)| tests(key) || has_condition(value))
}

fn scan_braces(text: &str, fields: &mut Vec<&'static str>) {
    for rest in text.split("{{").skip(1) {
        scan(
            rest.rsplit_once("}}").map_or(rest, |(inside, _)| inside),
            fields,
        );
    }
}

fn scan(query: &str, fields: &mut Vec<&'static str>) {
    let mut before = "";
    let words = query.split(|c: char| !c.is_alphanumeric() && c != '_');
    for word in words.filter(|word| !word.is_empty()) {
        if !matches!(before, "labels" | "nodeSelector") {
            fields.extend(FIELDS.iter().find(|field| **field == word));
        }
        before = word;
    }
}
