//! What is kept beside rules and holds none: other Kubernetes objects, and a ConfigMap's scripts.

use base64::{Engine, engine::general_purpose::STANDARD};

use super::kind;
use crate::text::{
    diagnostic::{Diagnostic, did_you_mean},
    yaml::{Content, Node, Trail},
};

const KINDS: [&str; 7] = [
    "ClusterPolicy",
    "ConfigMap",
    "MutatingAdmissionPolicy",
    "MutatingAdmissionPolicyBinding",
    "MutatingPolicy",
    "NamespacedMutatingPolicy",
    "PodTemplate",
];

const IMPORT: &str = "`podtailor import` finds the template in this file, and prints it as rules";

/// Whether `document`, which is none of ours, is a Kubernetes object that can be passed over.
pub fn is_object(document: &Node) -> bool {
    let kind = kind(document);
    let is_misspelt = KINDS.iter().any(|ours| {
        strsim::osa_distance(
            &ours.to_lowercase(),
            &kind.chars().take(64).collect::<String>().to_lowercase(),
        ) <= 2
    });
    !kind.is_empty()
        && document.get("apiVersion").is_some()
        && !is_misspelt
        && !hides_template(document)
}

/// Whether the text under a ConfigMap's key is a script, a certificate or the like.
pub fn is_other_text(key: &str, text: &str) -> bool {
    let has_key = |name: &&str| {
        let mut uses = text.match_indices(name);
        uses.any(|(start, _)| {
            text[start + name.len()..]
                .trim_start_matches(['"', '\'', ' '])
                .starts_with(':')
        })
    };
    if text.starts_with("#!") && !is_named_yaml(key) {
        return true;
    }
    let has_content = text.lines().any(|line| {
        !line.trim().is_empty() && !line.trim_start().starts_with('#') && line.trim() != "---"
    });
    has_content
        && !["rules", "spec", "metadata", "template", "kind"]
            .iter()
            .any(has_key)
}

pub fn is_named_yaml(key: &str) -> bool {
    let extension = key.rsplit('.').next().unwrap_or_default();
    ["yaml", "yml"]
        .iter()
        .any(|yaml| extension.eq_ignore_ascii_case(yaml))
}

/// Whether a Secret, Helm values or a release holds a hook template.
fn hides_template(node: &Node) -> bool {
    let is_template =
        |text: &str| text.contains("$job") || text.lines().any(|line| line.trim_end() == "spec:");
    let is_encoded = |(_, value): &(_, Node)| {
        let decoded = STANDARD
            .decode(value.text().unwrap_or_default())
            .unwrap_or_default();
        is_template(&String::from_utf8_lossy(&decoded))
    };
    let section = |name| node.get(name).map_or(&[][..], Node::entries);
    match kind(node) {
        "Secret" => {
            section("data").iter().any(is_encoded)
                || section("stringData")
                    .iter()
                    .any(|(_, value)| value.text().is_some_and(is_template))
        }
        "" | "HelmRelease" | "Application" => mentions_template(node),
        _ => false,
    }
}

fn mentions_template(node: &Node) -> bool {
    match &node.content {
        Content::Text(text) => text.contains("$job"),
        Content::List(items) => items.iter().any(mentions_template),
        Content::Map(entries) => (entries.iter()).any(|(key, value)| {
            (key.name == "extension" && value.get("yaml").is_some()) || mentions_template(value)
        }),
        Content::Null | Content::Typed(..) => false,
    }
}

/// Why `document` does not load.
pub fn unrecognised(document: &Node) -> Diagnostic {
    let root = Trail::Root;
    let misspelt = (document.entries().iter())
        .find_map(|(key, _)| Some((&key.name, did_you_mean(&key.name, ["rules", "spec"])?)));
    match (kind(document), misspelt) {
        ("", Some((key, help))) => {
            let message = format!("unknown field `{}`", key.escape_debug());
            Diagnostic::error(&root.key(key), message)
                .at_key()
                .help(help)
        }
        ("", None) if document.get("runner").is_some() && hides_template(document) => {
            Diagnostic::error(
                &root,
                "these Helm values hold a hook template, which cannot be loaded from there",
            )
            .advise(IMPORT)
        }
        ("", None) => Diagnostic::error(
            &root,
            "this is not rules, a hook template or a Kyverno policy",
        )
        .advise("rules go in a list under a top-level `rules:`"),
        (kind, _) if hides_template(document) => {
            let message =
                format!("this {kind} holds a hook template, which cannot be loaded from there");
            Diagnostic::error(&root.key("kind"), message).advise(IMPORT)
        }
        (kind, _) => Diagnostic::error(
            &root.key("kind"),
            format!("a {} holds no rules", kind.escape_debug()),
        )
        .help(match did_you_mean(kind, KINDS) {
            _ if KINDS.contains(&kind) => "check its `apiVersion`".to_owned(),
            nearest => nearest.unwrap_or_else(|| {
                "give rules, a ConfigMap of rules, a hook template or a policy".to_owned()
            }),
        }),
    }
}
