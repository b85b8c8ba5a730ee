//! Finds templates, and the scale sets that mount them, wherever people keep them.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{
    document::{at, kind, text_at},
    scale_set::{self, Mounted, ScaleSet, named_in_values, release},
    secret::conceal,
    template::{Template, converted, decode, is_template, read, selects_containers},
};
use crate::{
    model::pod::SCALE_SET_LABEL,
    reload::disk::File,
    rules::{LABEL, SCALE_SETS, hook_template::Numbers},
    text::{
        diagnostic::{Diagnostic, Problem, Text},
        json::Json,
        yaml::{Content, Node, Trail},
    },
};

/// YAML in a string of YAML: Argo CD's values, which hold a ConfigMap as text, which holds a template.
const MAX_EMBEDDING: usize = 4;

#[derive(Default)]
pub struct Inventory {
    pub holders: Vec<Holder>,
    pub mounts: Vec<Mount>,
    pub problems: Vec<Problem>,
}

/// A ConfigMap or a Secret, or a file or Helm values with one template under the key `""`.
#[derive(Default)]
pub struct Holder {
    pub kind: String,
    pub name: String,
    pub namespace: Option<String>,
    /// It has podtailor's label, so it may be kept beside podtailor and not beside its runners.
    pub is_labelled: bool,
    /// Where it is, for a message.
    pub place: String,
    /// The scale sets that it names itself.
    pub scale_sets: Vec<ScaleSet>,
    pub templates: BTreeMap<String, Template>,
}

pub struct Mount {
    pub scale_set: ScaleSet,
    pub keys: Vec<Mounted>,
    pub place: String,
}

/// What the documents around a value say of it.
#[derive(Clone, Copy)]
struct Around<'a> {
    text: &'a Text<'a>,
    /// What to call a template that has no name.
    name: &'a str,
    release: &'a ScaleSet,
    embedding: usize,
}

impl Inventory {
    pub fn add_file(&mut self, file: &File) {
        if file
            .path
            .extension()
            .is_some_and(|it| it == "tf" || it == "tfvars")
        {
            let diagnostic = Diagnostic::error(&Trail::Root, "Terraform is not read")
                .advise("run `podtailor import` with no file, which reads what Terraform put in the cluster");
            return self.problems.push(Problem::of(file.origin(), diagnostic));
        }
        let content = match file.text() {
            Ok(content) => content,
            Err(problem) => return self.problems.push(*problem),
        };
        let text = Text::new(file.origin(), content);
        let documents = text.documents().unwrap_or_else(|mut problem| {
            // The line may belong to any key, and the message may quote it.
            if content.contains("Secret") {
                problem.line = None;
                problem.diagnostic = Diagnostic::error(&Trail::Root, "this is not valid YAML")
                    .advise("the cause is not shown, since the file may hold a Secret");
            }
            self.problems.push(*problem);
            Vec::new()
        });
        let name = file.path.file_stem().unwrap_or_default().to_string_lossy();
        let around = Around {
            text: &text,
            name: &name,
            release: &ScaleSet::default(),
            embedding: 0,
        };
        for document in &documents {
            // Among a chart's output, a Pod is a pod.
            let is_other_pod = kind(document) == "Pod" && documents.len() > 1;
            if is_template(document) && (!is_other_pod || selects_containers(document)) {
                self.inline(document, Numbers::Hooks, around);
            } else {
                self.visit(document, around);
            }
        }
    }

    /// An object from the cluster.
    pub fn add_object(&mut self, kind: &str, mut object: Value) {
        *object.make(&["kind"]) = kind.into();
        let [namespace, name] = ["namespace", "name"].map(|key| object["metadata"][key].text());
        let around = Around {
            text: &Text::new(format!("{kind} {namespace}/{name}"), ""),
            name: "",
            release: &ScaleSet::default(),
            embedding: MAX_EMBEDDING,
        };
        self.visit(&object.into(), around);
    }

    fn visit(&mut self, node: &Node, around: Around<'_>) {
        match kind(node) {
            "ConfigMap" | "Secret" if node.get("metadata").is_some() => self.holder(node, around),
            "AutoscalingRunnerSet" => {
                let scale_set = ScaleSet {
                    name: text_at(node, &["metadata", "name"]),
                    namespace: text_at(node, &["metadata", "namespace"]),
                };
                self.mount(scale_set, at(node, &["spec", "template", "spec"]), around);
            }
            "HelmRelease" | "Application" => {
                let release = &release(node);
                self.children(node, Around { release, ..around });
            }
            _ if selects_containers(node) => self.inline(node, Numbers::Helm, around),
            _ => {
                let release = &named_in_values(node, around.release);
                let around = Around { release, ..around };
                if !self.chart_values(node, around) {
                    self.children(node, around);
                }
            }
        }
    }

    fn children(&mut self, node: &Node, around: Around<'_>) {
        let values = node
            .entries()
            .iter()
            .filter(|(key, _)| key.name != "annotations");
        for child in values.map(|(_, value)| value).chain(node.items()) {
            match &child.content {
                Content::Text(_) => self.embedded(child, around),
                _ => self.visit(child, around),
            }
        }
    }

    /// A string that may hold values, a ConfigMap or a template.
    fn embedded(&mut self, string: &Node, around: Around<'_>) {
        let content = string.text().unwrap_or_default();
        let clues = [
            "$job",
            "ConfigMap",
            "kubernetesMode",
            scale_set::TEMPLATE_VARIABLE,
        ];
        if around.embedding == MAX_EMBEDDING || !clues.iter().any(|clue| content.contains(clue)) {
            return;
        }
        let text = &around.text.embedded(string, "a string");
        let around = Around {
            text,
            embedding: around.embedding + 1,
            ..around
        };
        for document in &text.documents().unwrap_or_default() {
            if selects_containers(document) {
                self.inline(document, Numbers::Hooks, around);
            } else {
                self.visit(document, around);
            }
        }
    }

    /// The values of ARC's two charts. Says whether they hold the template themselves.
    fn chart_values(&mut self, values: &Node, around: Around<'_>) -> bool {
        if ["githubConfigUrl", "runnerScaleSetName", "containerMode"]
            .iter()
            .any(|key| values.get(key).is_some())
            || (values.get("template").is_some() && values.get("selector").is_none())
        {
            let spec = at(values, &["template", "spec"]);
            self.mount(around.release.clone(), spec, around);
        }
        let Some(mode) = at(values, &["runner", "kubernetesMode"]) else {
            return false;
        };
        if let Some(name) = text_at(mode, &["extensionRef"]) {
            self.mounts.push(Mount {
                scale_set: around.release.clone(),
                keys: vec![Mounted {
                    kind: "ConfigMap",
                    name,
                    key: "extension".to_owned(),
                }],
                place: around.text.place(mode.position),
            });
            return false;
        }
        match at(mode, &["extension", "yaml"]) {
            Some(map) if !map.entries().is_empty() => self.inline(map, Numbers::Helm, around),
            Some(string) => {
                let template = read(&around.text.embedded(string, "extension.yaml"), string);
                self.add_inline(template, string, around);
            }
            None => return false,
        }
        true
    }

    fn mount(&mut self, scale_set: ScaleSet, spec: Option<&Node>, around: Around<'_>) {
        let Some(spec) = spec else { return };
        let place = place(around.text, spec);
        match scale_set::mounted_template(&spec.to_json()) {
            Ok(keys) if keys.is_empty() => {}
            Ok(keys) => self.mounts.push(Mount {
                scale_set,
                keys,
                place,
            }),
            Err(cause) => {
                let diagnostic = Diagnostic::warning(
                    &Trail::Root,
                    format!("cannot find this scale set's template: {cause}"),
                );
                let help = "copy the template to a file, and import that with --scale-set";
                self.problems
                    .push(Problem::of(place, diagnostic.advise(help)));
            }
        }
    }

    fn inline(&mut self, template: &Node, numbers: Numbers, around: Around<'_>) {
        self.add_inline(
            Some(converted(around.text, template, numbers)),
            template,
            around,
        );
    }

    fn add_inline(&mut self, template: Option<Template>, node: &Node, around: Around<'_>) {
        let release = around.release;
        self.holders.push(Holder {
            name: release.name.as_deref().unwrap_or(around.name).to_owned(),
            place: place(around.text, node),
            scale_sets: vec![release.clone()],
            templates: template
                .map(|template| (String::new(), template))
                .into_iter()
                .collect(),
            ..Holder::default()
        });
    }

    fn holder(&mut self, object: &Node, around: Around<'_>) {
        let is_secret = kind(object) == "Secret";
        let name = text_at(object, &["metadata", "name"]).unwrap_or_else(|| around.name.to_owned());
        let mut templates = BTreeMap::new();
        // In a Secret, `stringData` wins.
        for section in ["binaryData", "data", "stringData"] {
            let is_encoded = section == "binaryData" || (is_secret && section == "data");
            for (key, value) in object.get(section).map_or(&[][..], Node::entries) {
                let decoded = is_encoded.then(|| decode(value));
                let value = decoded.as_ref().unwrap_or(value);
                let text = around.text.embedded(value, &format!("key {}", key.name));
                match read(&text, value) {
                    Some(mut template) => {
                        if is_secret {
                            template.problems.iter_mut().for_each(conceal);
                        }
                        templates.insert(key.name.clone(), template);
                    }
                    None if is_secret => drop(templates.remove(&key.name)),
                    None => self.embedded(value, around),
                }
            }
        }
        let named = text_at(object, &["metadata", "annotations", SCALE_SETS])
            .or_else(|| text_at(object, &["metadata", "labels", SCALE_SET_LABEL]))
            .unwrap_or_default();
        let named = named
            .split(',')
            .map(str::trim)
            .filter(|glob| !glob.is_empty());
        self.holders.push(Holder {
            kind: kind(object).to_owned(),
            name,
            namespace: text_at(object, &["metadata", "namespace"]),
            is_labelled: at(object, &["metadata", "labels", LABEL]).is_some(),
            place: place(around.text, object),
            scale_sets: named
                .map(|glob| ScaleSet {
                    name: Some(glob.to_owned()),
                    namespace: None,
                })
                .collect(),
            templates,
        });
    }
}

/// An object from the cluster has no lines.
fn place(text: &Text<'_>, node: &Node) -> String {
    let place = text.place(node.position);
    place.strip_suffix(":0").unwrap_or(&place).to_owned()
}
