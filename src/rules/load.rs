//! Telling documents apart by their content, and gathering their rules.

mod advice;
pub mod config_map;
mod hook_template;
pub mod native;
pub mod spec;
mod stage;

use std::{collections::HashMap, path::Path as FilePath, sync::Arc};

use serde_json::Value;

use super::{Action, Definition, Group, Loaded, Matcher, OnFailure, RuleId};
use crate::{
    model::budget::{self, Account, Limits},
    patch::schema::{Dialect, Reader, Shape},
    policies::kyverno,
    text::{
        diagnostic::{Fault, Faults, Problem, Text, did_you_mean},
        yaml::{Node, Path, Trail},
    },
};

pub fn file(origin: &str, content: &str) -> Loaded {
    let mut loaded = Loaded::default();
    let text = Text::new(origin, content);
    let documents = text
        .documents()
        .map_err(|problem| loaded.problems.push(*problem))
        .unwrap_or_default();
    let stem = FilePath::new(origin)
        .file_stem()
        .unwrap_or_default()
        .to_string_lossy();
    let mut bare = Gatherer::new(origin);
    // What `kubectl get -o yaml` prints for several objects.
    let documents = documents.iter().flat_map(|document| match kind(document) {
        "List" | "ConfigMapList" => document.get("items").map_or(&[][..], Node::items),
        _ => std::slice::from_ref(document),
    });
    for document in documents {
        if kind(document) == "ConfigMap" {
            config_map::load_document(&text, document, &mut loaded);
        } else if !is_test_cases(document) && kind(document) != "Kustomization" {
            bare.document(&text, document, &stem, Some(&[]));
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

/// Gathers the rules of one ConfigMap or file, in which a name may stand only once.
pub struct Gatherer {
    source: Arc<str>,
    rules: Vec<Arc<Definition>>,
    /// How many documents came before the present one.
    documents: usize,
    account: Account,
    /// Each name, and the line that has it.
    names: HashMap<String, String>,
    pub problems: Vec<Problem>,
}

impl Gatherer {
    pub fn new(source: &str) -> Self {
        Self {
            source: source.into(),
            rules: Vec::new(),
            documents: 0,
            account: Account::new(Limits::LOADING),
            names: HashMap::new(),
            problems: Vec::new(),
        }
    }

    /// The documents of `text`. There are none once the source is over its budget.
    pub fn parse(&mut self, text: &Text<'_>) -> Vec<Node> {
        if self.account.check().is_err() {
            return Vec::new();
        }
        text.documents().unwrap_or_else(|problem| {
            // It may have been stopped at the parser's own limit, and the source is broken anyway.
            self.account.steps += Limits::LOADING.steps / 2;
            self.problems.push(*problem);
            Vec::new()
        })
    }

    /// A hook template has no name or `match` of its own, so it gets `template_name` and `scale_sets`.
    pub fn document(
        &mut self,
        text: &Text<'_>,
        document: &Node,
        template_name: &str,
        scale_sets: Option<&[&str]>,
    ) {
        let (mut account, mut faults) = (self.account, Faults::default());
        if account.check().is_err() {
            return;
        }
        account.pay_for(|| {
            if budget::keep_yaml(std::slice::from_ref(document)).is_ok() {
                self.compile(text, document, template_name, scale_sets, &mut faults);
            }
        });
        self.account = account;
        self.documents += 1;
        match account.check() {
            Ok(()) => self.problems.extend(text.problems(document, faults)),
            // Whatever failed after the budget ran out failed for that reason, so one error stands for all.
            Err(limit) => self
                .problems
                .push(text.problem(document, over_budget(limit, faults))),
        }
    }

    fn compile(
        &mut self,
        text: &Text<'_>,
        document: &Node,
        template_name: &str,
        scale_sets: Option<&[&str]>,
        faults: &mut Faults,
    ) {
        let header = |key| (key, document.get(key).map_or(Value::Null, Node::to_json));
        if document.get("rules").is_some() && kind(document).is_empty() {
            self.native(text, document, faults);
        } else if kyverno::recognises(&["apiVersion", "kind"].map(header).into_iter().collect()) {
            self.kyverno(text, document, faults);
        } else if hook_template::recognises(document)
            || (kind(document) == "Pod" && scale_sets.is_some_and(|sets| !sets.is_empty()))
        {
            if scale_sets.is_none() {
                let help = format!(
                    "annotate the ConfigMap with {}: globs with commas between them, or \"*\" for all",
                    config_map::SCALE_SETS
                );
                faults.push(
                    Fault::error(
                        &Trail::Root,
                        "a hook template must say which scale sets it is for",
                    )
                    .help(help),
                );
            }
            if let Some(rule) =
                hook_template::compile(document, scale_sets.unwrap_or_default(), faults)
            {
                let taken = self.names.contains_key(template_name);
                let name = if taken {
                    format!("{template_name}-{}", self.rules.len() + 1)
                } else {
                    template_name.to_owned()
                };
                self.add(
                    name,
                    rule,
                    text.place(document.position),
                    &Trail::Root,
                    faults,
                );
            }
        } else {
            faults.push(unrecognised(document));
        }
    }

    pub fn finish(mut self, group: Group, loaded: &mut Loaded) {
        loaded.problems.append(&mut self.problems);
        loaded.memory += self.account.bytes;
        loaded.groups.push(Group {
            rules: self.rules,
            ..group
        });
    }

    fn native(&mut self, text: &Text<'_>, document: &Node, faults: &mut Faults) {
        let root = Trail::Root;
        for (key, value) in document.entries() {
            let at = root.key(&key.name);
            if key.name == "rules" {
                if value.items().is_empty() && !value.is_null() {
                    Reader {
                        dialect: Dialect::default(),
                        faults,
                        root: &native::SHAPE,
                    }
                    .conform(value, &Shape::List(Arc::new(Shape::Any)), &at);
                }
            // As in Compose and GitLab files, these keys are a place to keep anchors.
            } else if !key.name.starts_with("x-")
                && !key.name.starts_with('.')
                && key.name != "$schema"
            {
                let help = if native::SHAPE.field(&key.name).is_some() {
                    "it belongs in a rule: indent it"
                } else {
                    "only `rules` goes here, and anchors under keys that start with `x-`"
                };
                faults.push(
                    Fault::error(&at, format!("unknown field `{}`", key.name.escape_debug()))
                        .at_key()
                        .advise(help),
                );
            }
        }
        let at = root.key("rules");
        for (index, node) in document
            .get("rules")
            .map_or(&[][..], Node::items)
            .iter()
            .enumerate()
        {
            if budget::check().is_err() {
                return;
            }
            let (at, name) = (at.index(index), node.get("name"));
            faults.rule = name
                .and_then(Node::text)
                .map(|name| name.escape_debug().to_string());
            if let Some((rule_name, rule)) = native::compile(node, &at, faults) {
                let place = text.place(name.unwrap_or(node).position);
                self.add(rule_name, rule, place, &at.key("name"), faults);
            }
        }
    }

    fn kyverno(&mut self, text: &Text<'_>, document: &Node, faults: &mut Faults) {
        let (rules, findings) = kyverno::load(&document.to_json());
        for finding in findings {
            faults.push(Fault {
                severity: finding.severity,
                path: Path::from_pointer(&finding.pointer, document),
                ..Fault::error(&Trail::Root, finding.message).help(finding.help)
            });
        }
        for rule in rules {
            let name = rule.name().to_owned();
            let mut definition = Definition::new(Matcher::default());
            if rule.ignores_failure() {
                definition.on_error = OnFailure::Skip;
            }
            definition.actions = vec![Action::Policy(rule.into())];
            self.add(
                name,
                definition,
                text.place(document.position),
                &Trail::Root.key("metadata"),
                faults,
            );
        }
    }

    fn add(
        &mut self,
        name: String,
        rule: Definition,
        place: String,
        at: &Trail<'_>,
        faults: &mut Faults,
    ) {
        if let Some(first) = self.names.get(&name) {
            let fault = Fault::error(
                at,
                format!("the name `{}` is repeated", name.escape_debug()),
            );
            faults.push(fault.help(format!("rename this rule, or the one at {first}")));
        } else {
            self.names.insert(name.clone(), place.clone());
            self.rules.push(Arc::new(Definition {
                id: RuleId {
                    source: self.source.clone(),
                    document: self.documents,
                    position: self.rules.len(),
                },
                name: name.into(),
                place: place.into(),
                source: self.source.clone(),
                ..rule
            }));
        }
    }
}

/// Names the rule that was being compiled.
fn over_budget(limit: budget::Exceeded, mut faults: Faults) -> Fault {
    let rule = faults.rule.take();
    let last = faults
        .into_vec()
        .into_iter()
        .find(|fault| fault.rule == rule && fault.message.contains(&limit.to_string()));
    Fault {
        rule,
        path: last.map(|fault| fault.path).unwrap_or_default(),
        ..Fault::error(&Trail::Root, format!("loading these rules passes {limit}"))
            .advise("split them over several ConfigMaps; an alias costs as much as the text that it stands for")
    }
}

fn unrecognised(document: &Node) -> Fault {
    let root = Trail::Root;
    let misspelt = document
        .entries()
        .iter()
        .find_map(|(key, _)| Some((&key.name, did_you_mean(&key.name, ["rules", "spec"])?)));
    match (kind(document), misspelt) {
        ("", Some((key, help))) => Fault::error(
            &root.key(key),
            format!("unknown field `{}`", key.escape_debug()),
        )
        .at_key()
        .help(help),
        ("", None) => Fault::error(
            &root,
            "this is not rules, a hook template or a Kyverno policy",
        )
        .advise("rules go in a list under a top-level `rules:`"),
        (kind, _) => Fault::error(
            &root.key("kind"),
            format!("a {} holds no rules", kind.escape_debug()),
        )
        .help(
            did_you_mean(kind, ["ConfigMap", "PodTemplate"]).unwrap_or_else(|| {
                "give rules, a ConfigMap of rules, a hook template or a Kyverno policy".to_owned()
            }),
        ),
    }
}
