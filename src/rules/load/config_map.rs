//! Rules kept in a ConfigMap, whether it came from the API server or stands in a file.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Format, Gatherer, Templates, other};
use crate::{
    model::pod::SCALE_SET_LABEL,
    rules::{Group, Loaded},
    text::{
        diagnostic::{Diagnostic, Problem, Text, did_you_mean},
        json::Json,
        yaml::{Content, Node, Trail},
    },
};

/// ConfigMaps with this label set to `true` hold rules.
pub const LABEL: &str = "podtailor.dev/rules";
/// The scale sets that a ConfigMap's hook templates are for.
pub const SCALE_SETS: &str = "podtailor.dev/scale-sets";

/// Where a ConfigMap was found.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Found {
    InCluster,
    InFile,
    /// In a file, without the label, so it need not hold rules at all.
    Unlabelled,
}

const FIELDS: [&str; 6] = [
    "apiVersion",
    "kind",
    "metadata",
    "data",
    "binaryData",
    "immutable",
];

/// The parts of a ConfigMap that decide its rules.
///
/// This is also how last good rules are stored, so later releases must go on reading it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ConfigMap {
    pub namespace: String,
    pub name: String,
    pub resource_version: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scale_sets: Option<String>,
    pub data: BTreeMap<String, String>,
    #[serde(skip)]
    pub binary_keys: Vec<String>,
}

impl ConfigMap {
    pub fn of(object: &Value) -> Self {
        let metadata = &object["metadata"];
        Self {
            namespace: metadata["namespace"].text().to_owned(),
            name: metadata["name"].text().to_owned(),
            resource_version: metadata["resourceVersion"].text().to_owned(),
            scale_sets: (metadata["annotations"][SCALE_SETS].as_str())
                .or(metadata["labels"][SCALE_SET_LABEL].as_str())
                .map(str::to_owned),
            data: object["data"]
                .entries()
                .map(|(key, text)| (key.clone(), text.text().to_owned()))
                .collect(),
            binary_keys: object["binaryData"]
                .entries()
                .map(|(key, _)| key.clone())
                .collect(),
        }
    }

    /// `namespace/name`
    pub fn id(&self) -> String {
        if self.namespace.is_empty() {
            self.name.clone()
        } else {
            format!("{}/{}", self.namespace, self.name)
        }
    }

    /// The resource version, which for one object only ever grows.
    pub fn version(&self) -> u64 {
        self.resource_version.parse().unwrap_or_default()
    }

    pub fn has_same_text(&self, other: &Self) -> bool {
        (&self.data, &self.scale_sets, &self.binary_keys)
            == (&other.data, &other.scale_sets, &other.binary_keys)
    }

    /// The keys that hold a script or the like, and are passed over. A misspelt file of rules must
    /// stay an error, or its last good rules would be lost.
    fn other_keys(&self, found: Found) -> BTreeSet<&str> {
        let others = self.data.iter().filter(|(key, text)| {
            other::is_other_text(key, text)
                && (found == Found::Unlabelled || !other::is_named_yaml(key))
        });
        let mut others: BTreeSet<_> = others.map(|(key, _)| key.as_str()).collect();
        if others.len() == self.data.len() && found != Found::Unlabelled {
            others.clear();
        }
        others
    }

    /// `origin` names the ConfigMap, with its file if it has one.
    fn load<'a>(
        &self,
        origin: &str,
        texts: impl Iterator<Item = (&'a str, Text<'a>)>,
        found: Found,
        loaded: &mut Loaded,
    ) {
        let id = self.id();
        let mut gatherer = Gatherer::new(&id);
        let scale_sets: Vec<_> = self
            .scale_sets
            .iter()
            .flat_map(|list| list.split(','))
            .map(str::trim)
            .filter(|glob| !glob.is_empty())
            .collect();
        let is_in_cluster = found == Found::InCluster;
        let templates = match scale_sets[..] {
            [] => Templates::Unassigned { is_in_cluster },
            _ => Templates::For {
                scale_sets: &scale_sets,
                is_in_cluster,
            },
        };
        let other_keys = self.other_keys(found);
        let passed_over = |key: &str, what: &str| {
            let diagnostic = Diagnostic::warning(
                &Trail::Root,
                format!("{what} holds no rules, so it is passed over"),
            );
            Problem::of(format!("{origin}, key {key}"), diagnostic)
        };
        for (key, text) in texts {
            if other_keys.contains(key) {
                gatherer.problems.push(passed_over(key, "this key"));
                continue;
            }
            let documents = gatherer.parse(&text);
            let is_ours = |document: &Node| Format::of(document, templates).is_some();
            let may_hold_others = found == Found::Unlabelled || documents.iter().any(is_ours);
            for document in &documents {
                if may_hold_others && !is_ours(document) && other::is_object(document) {
                    let object = format!("a {}", super::kind(document).escape_debug());
                    gatherer.problems.push(passed_over(key, &object));
                } else {
                    gatherer.document(&text, document, &format!("{}/{key}", self.name), templates);
                }
            }
        }
        for key in &self.binary_keys {
            let diagnostic = Diagnostic::error(
                &Trail::Root,
                "this key is in `binaryData`, as kubectl stores a file that is not UTF-8",
            );
            gatherer.problems.push(Problem::of(
                format!("{origin}, key {key}"),
                diagnostic.advise("save the file as UTF-8"),
            ));
        }
        gatherer.finish(
            Group {
                name: Some(self.name.clone()),
                namespace: (!self.namespace.is_empty()).then(|| self.namespace.clone()),
                rules: Vec::new(),
            },
            loaded,
        );
    }
}

pub fn load_config_map(config_map: &ConfigMap) -> Loaded {
    let mut loaded = Loaded::default();
    let id = config_map.id();
    let texts = config_map.data.iter().map(|(key, content)| {
        (
            key.as_str(),
            Text::new(format!("ConfigMap {id}, key {key}"), content),
        )
    });
    config_map.load(
        &format!("ConfigMap {id}"),
        texts,
        Found::InCluster,
        &mut loaded,
    );
    loaded
}

/// A ConfigMap that stands in a file, whose problems are reported at the file's lines.
pub fn load_document(file: &Text<'_>, document: &Node, loaded: &mut Loaded) {
    let object = document.to_json();
    let config_map = ConfigMap::of(&object);
    let found = if object["metadata"]["labels"][LABEL] == "true" {
        Found::InFile
    } else {
        Found::Unlabelled
    };
    // Such as the params of a policy beside it.
    if !config_map.data.is_empty() && config_map.other_keys(found).len() == config_map.data.len() {
        let diagnostic = Diagnostic::warning(
            &Trail::Root,
            format!(
                "the ConfigMap {} holds no rules, so it is passed over",
                config_map.name.escape_debug()
            ),
        );
        return loaded
            .problems
            .push(Problem::of(file.place(document.position), diagnostic));
    }
    let root = Trail::Root;
    let mut report = |diagnostic| loaded.problems.push(file.problem(document, diagnostic));
    for (key, _) in document
        .entries()
        .iter()
        .filter(|(key, _)| !FIELDS.contains(&key.name.as_str()))
    {
        let help = did_you_mean(&key.name, FIELDS)
            .unwrap_or_else(|| "rules go in a string under `data`".to_owned());
        report(
            Diagnostic::error(
                &root.key(&key.name),
                format!("unknown field `{}`", key.name.escape_debug()),
            )
            .at_key()
            .help(help),
        );
    }
    if found == Found::Unlabelled {
        let diagnostic = Diagnostic::warning(
            &root.key("metadata"),
            "in a cluster, podtailor would not see this ConfigMap",
        );
        report(diagnostic.help(format!("give it the label {LABEL}: \"true\"")));
    }
    let data = document.get("data").filter(|data| !data.is_null());
    if data.is_some_and(|data| !matches!(data.content, Content::Map(_))) {
        report(
            Diagnostic::error(&root.key("data"), "expected a map")
                .advise("put the rules under a key: `rules.yaml: |`"),
        );
    }
    let (mut strings, others): (Vec<_>, Vec<_>) = data
        .iter()
        .flat_map(|data| data.entries())
        .partition(|(_, value)| value.text().is_some() || value.is_null());
    for (key, value) in others {
        let diagnostic = Diagnostic::error(
            &root.key("data").key(&key.name),
            format!("expected a string, found {}", value.kind()),
        );
        report(diagnostic.advise("put `|` after the key"));
    }
    strings.sort_by_key(|(key, _)| &key.name);
    let texts = strings.iter().map(|(key, value)| {
        (
            key.name.as_str(),
            file.embedded(
                value,
                &format!("ConfigMap {}, key {}", config_map.name, key.name),
            ),
        )
    });
    let origin = format!(
        "{}, ConfigMap {}",
        file.place(document.position),
        config_map.id()
    );
    config_map.load(&origin, texts, found, loaded);
}
