//! Telling documents apart by their content, and gathering their rules.

mod advice;
pub mod config_map;
mod gatherer;
pub mod hook_template;
pub mod native;
mod other;
mod policy;
pub mod spec;
mod stage;

use std::path::Path;

use self::gatherer::{Format, Gatherer, Templates};
use super::{Group, Loaded};
use crate::text::{diagnostic::Text, yaml::Node};

pub fn file(origin: &str, content: &str) -> Loaded {
    let mut loaded = Loaded::default();
    let text = Text::new(origin, content);
    let documents = text
        .documents()
        .map_err(|problem| loaded.problems.push(*problem))
        .unwrap_or_default();
    let stem = Path::new(origin)
        .file_stem()
        .unwrap_or_default()
        .to_string_lossy();
    // What `kubectl get -o yaml` prints for several objects.
    let documents: Vec<_> = (documents.iter())
        .flat_map(|document| match kind(document) {
            "List" | "ConfigMapList" => document.get("items").map_or(&[][..], Node::items),
            _ => std::slice::from_ref(document),
        })
        .filter(|document| !is_test_cases(document) && kind(document) != "Kustomization")
        .collect();
    // A file with nothing of ours in it was probably given by mistake.
    let is_ours = |document: &Node| {
        kind(document) == "ConfigMap" || Format::of(document, Templates::InFile).is_some()
    };
    let has_rules = documents.iter().any(|document| is_ours(document));

    let mut bare = Gatherer::new(origin);
    for document in documents {
        if kind(document) == "ConfigMap" {
            config_map::load_document(&text, document, &mut loaded);
        } else if is_ours(document) || !has_rules || !other::is_object(document) {
            bare.document(&text, document, &stem, Templates::InFile);
        }
        loaded.problems.append(&mut bare.problems);
    }
    bare.finish(Group::default(), &mut loaded);
    loaded
}

pub fn is_test_cases(document: &Node) -> bool {
    document.get("cases").is_some() && document.get("rules").is_none()
}

fn kind(document: &Node) -> &str {
    document
        .get("kind")
        .and_then(Node::text)
        .unwrap_or_default()
}
