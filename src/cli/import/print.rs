//! Writes imported templates as ConfigMaps of rules.

use std::{collections::HashSet, fmt::Write};

use serde_json::json;

use super::assign::Import;
use crate::{
    rules::{LABEL, hook_template::PRIORITY},
    terminal::render::yaml,
};

/// Leaves room, within the 63 characters of a DNS label, for the endings added below.
const MAX_NAME: usize = 48;

pub fn config_maps(imports: &[Import], namespace: &str) -> anyhow::Result<String> {
    let mut names = HashSet::new();
    let mut documents = Vec::new();
    for import in imports {
        let name = unique(&dns_label(&import.name), &mut names);
        // The ending keeps `kubectl apply` from overwriting the ConfigMap that runners still mount.
        let mut document = yaml(&json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": format!("{name}-rules"), "namespace": namespace, "labels": {LABEL: "true"}},
        }));
        document.push_str("data:\n  rules.yaml: |\n");
        for line in rules(import, &name)?.lines() {
            let indent = if line.is_empty() { "" } else { "    " };
            writeln!(document, "{indent}{line}")?;
        }
        documents.push(document);
    }
    Ok(documents.join("---\n"))
}

fn rules(import: &Import, name: &str) -> anyhow::Result<String> {
    let mut text = comment(&format!("Imported from {}.", import.source));
    text += &comment(
        "With the lowest priority it runs first, as the template did, and other rules build on it.",
    );
    for note in &import.converted.notes {
        write!(text, "#\n{}", comment(note))?;
    }
    let mut names = HashSet::new();
    let mut rules = Vec::new();
    for (namespace, scale_sets) in &import.targets {
        let mut matches = json!({"pods": ["workflow", "step"]});
        if let Some(namespace) = namespace {
            matches["namespaces"] = json!([namespace]);
        }
        // A rule without `scaleSets` does not wait for the runner.
        if !scale_sets.contains("*") {
            matches["scaleSets"] = json!(scale_sets);
        }
        for mutate in &import.converted.mutations {
            rules.push(
                json!({"name": unique(name, &mut names), "priority": PRIORITY, "match": matches, "mutate": mutate}),
            );
        }
    }
    Ok(text + &yaml(&json!({"rules": rules})))
}

fn comment(text: &str) -> String {
    const WIDTH: usize = 100;
    let mut lines = vec![String::from("#")];
    for word in text.split(|c: char| c.is_whitespace() || c.is_control()) {
        match lines.last_mut() {
            Some(line) if line.len() + word.len() < WIDTH => line.extend([" ", word]),
            _ => lines.push(format!("# {word}")),
        }
    }
    lines.join("\n") + "\n"
}

pub fn dns_label(text: &str) -> String {
    // Only a file can have another name, and its ASCII letters alone would be nonsense.
    let text = if text.is_ascii() { text } else { "" };
    let words = text.split(|c: char| !c.is_ascii_alphanumeric());
    let mut label = words
        .filter(|word| !word.is_empty())
        .collect::<Vec<_>>()
        .join("-");
    label.truncate(MAX_NAME);
    match label.trim_end_matches('-') {
        "" => "hook-template".to_owned(),
        label => label.to_ascii_lowercase(),
    }
}

pub fn unique(name: &str, taken: &mut HashSet<String>) -> String {
    let mut unique = name.to_owned();
    if taken.contains(name) {
        unique = format!("{name}-{}", taken.len() + 1);
    }
    while !taken.insert(unique.clone()) {
        unique.push('x');
    }
    unique
}
