//! Gathers the rules of one ConfigMap or file, within the budget for loading it.

use std::{collections::HashMap, sync::Arc};

use super::{
    config_map::SCALE_SETS,
    hook_template, kind, native, other,
    policy::{self, Policies},
};
use crate::{
    model::budget::{self, Account, Limits},
    patch::schema::{Dialect, Reader, Shape},
    rules::{Definition, Fingerprint, Group, Loaded, RuleId},
    text::{
        diagnostic::{Diagnostic, Diagnostics, Problem, Text},
        yaml::{Node, Trail},
    },
};

/// Which scale sets the hook templates of a source are for.
#[derive(Clone, Copy)]
pub enum Templates<'a> {
    /// All: a file of its own has no way to say.
    InFile,
    For {
        scale_sets: &'a [&'a str],
        is_in_cluster: bool,
    },
    /// A ConfigMap that does not say. A cluster refuses it, but it can be tried from a file.
    Unassigned { is_in_cluster: bool },
}

pub enum Format {
    Native,
    Policy,
    HookTemplate,
}

impl Format {
    pub fn of(document: &Node, templates: Templates<'_>) -> Option<Self> {
        if document.get("rules").is_some() && kind(document).is_empty() {
            Some(Self::Native)
        } else if policy::recognises(document) {
            Some(Self::Policy)
        } else {
            let is_announced =
                kind(document) == "Pod" && matches!(templates, Templates::For { .. });
            (is_announced || hook_template::recognises(document)).then_some(Self::HookTemplate)
        }
    }
}

/// A name may stand only once in a source.
pub struct Gatherer {
    source: Arc<str>,
    rules: Vec<Arc<Definition>>,
    /// How many documents came before the present one.
    documents: usize,
    account: Account,
    /// Each name, and the line that has it.
    names: HashMap<String, String>,
    policies: Policies,
    /// The name of the first hook template.
    first_template: Option<String>,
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
            policies: Policies::default(),
            first_template: None,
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

    /// A hook template has no name or `match` of its own, so it gets `template_name` and `templates`.
    pub fn document(
        &mut self,
        text: &Text<'_>,
        document: &Node,
        template_name: &str,
        templates: Templates<'_>,
    ) {
        let (mut account, mut diagnostics) = (self.account, Diagnostics::default());
        if account.check().is_err() {
            return;
        }
        account.pay_for(|| {
            if budget::keep_yaml(std::slice::from_ref(document)).is_ok() {
                self.compile(text, document, template_name, templates, &mut diagnostics);
            }
        });
        self.account = account;
        self.documents += 1;
        match account.check() {
            Ok(()) if kind(document) == "Secret" => {
                // A line of it may hold any of its keys.
                let problems = text.problems(document, diagnostics).into_iter();
                self.problems.extend(problems.map(|problem| Problem {
                    line: None,
                    ..problem
                }));
            }
            Ok(()) => self.problems.extend(text.problems(document, diagnostics)),
            // Whatever failed after the budget ran out failed for that reason, so one error stands for all.
            Err(limit) => self
                .problems
                .push(text.problem(document, over_budget(limit, diagnostics))),
        }
    }

    fn compile(
        &mut self,
        text: &Text<'_>,
        document: &Node,
        template_name: &str,
        templates: Templates<'_>,
        diagnostics: &mut Diagnostics,
    ) {
        let (root, place) = (Trail::Root, text.place(document.position));
        match Format::of(document, templates) {
            Some(Format::Native) => self.native(text, document, diagnostics),
            Some(Format::Policy) => {
                for (name, rule) in self.policies.compile(text, document, diagnostics) {
                    self.add(
                        name,
                        rule,
                        place.clone(),
                        &root.key("metadata"),
                        diagnostics,
                    );
                }
            }
            Some(Format::HookTemplate) => {
                let name = if self.names.contains_key(template_name) {
                    format!("{template_name}-{}", self.rules.len() + 1)
                } else {
                    template_name.to_owned()
                };
                let scale_sets = self.scale_sets(&name, templates, diagnostics);
                let mut rule = hook_template::compile(document, scale_sets, diagnostics);
                rule.fingerprint = Fingerprint::of(&document.to_json());
                self.add(name, rule, place, &root, diagnostics);
            }
            None => diagnostics.push(other::unrecognised(document)),
        }
    }

    fn scale_sets<'a>(
        &mut self,
        name: &str,
        templates: Templates<'a>,
        diagnostics: &mut Diagnostics,
    ) -> &'a [&'a str] {
        let first = self.first_template.get_or_insert_with(|| name.to_owned());
        if first != name {
            let message = format!(
                "this template and {first} apply to the same pods, but the hooks read only one"
            );
            let help =
                "give each scale set its own rule: podtailor import --key KEY --scale-set GLOB";
            // A cluster may hold such a ConfigMap already, and either template may restrict its jobs.
            let diagnostic = match templates {
                Templates::For {
                    is_in_cluster: true,
                    ..
                } => Diagnostic::never_works(&Trail::Root, message),
                _ => Diagnostic::error(&Trail::Root, message),
            };
            diagnostics.push(diagnostic.advise(help));
        }
        let diagnostic = match templates {
            Templates::InFile => return &[],
            Templates::For { scale_sets, .. } => return scale_sets,
            Templates::Unassigned {
                is_in_cluster: true,
            } => Diagnostic::error(
                &Trail::Root,
                "a hook template must say which scale sets it is for",
            ),
            Templates::Unassigned {
                is_in_cluster: false,
            } => Diagnostic::warning(
                &Trail::Root,
                "in a cluster, a hook template must say which scale sets it is for; here it takes all",
            ),
        };
        diagnostics.push(diagnostic.help(format!(
            "annotate the ConfigMap with {SCALE_SETS}: globs with commas between them, or \"*\" for all"
        )));
        &[]
    }

    pub fn finish(mut self, group: Group, loaded: &mut Loaded) {
        loaded.problems.append(&mut self.problems);
        // Past the budget, the partner may be in a document that was never read.
        if self.account.check().is_ok() {
            loaded.problems.extend(self.policies.finish());
        }
        loaded.memory += self.account.bytes;
        loaded.groups.push(Group {
            rules: self.rules,
            ..group
        });
    }

    fn native(&mut self, text: &Text<'_>, document: &Node, diagnostics: &mut Diagnostics) {
        let root = Trail::Root;
        for (key, value) in document.entries() {
            let at = root.key(&key.name);
            if key.name == "rules" {
                if value.items().is_empty() && !value.is_null() {
                    Reader {
                        dialect: Dialect::default(),
                        diagnostics,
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
                diagnostics.push(
                    Diagnostic::error(&at, format!("unknown field `{}`", key.name.escape_debug()))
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
            diagnostics.rule = name
                .and_then(Node::text)
                .map(|name| name.escape_debug().to_string());
            if let Some((rule_name, rule)) = native::compile(node, &at, diagnostics) {
                let place = text.place(name.unwrap_or(node).position);
                self.add(rule_name, rule, place, &at.key("name"), diagnostics);
            }
        }
    }

    fn add(
        &mut self,
        name: String,
        rule: Definition,
        place: String,
        at: &Trail<'_>,
        diagnostics: &mut Diagnostics,
    ) {
        if let Some(first) = self.names.get(&name) {
            let diagnostic = Diagnostic::error(
                at,
                format!("the name `{}` is repeated", name.escape_debug()),
            );
            diagnostics.push(diagnostic.help(format!("rename this rule, or the one at {first}")));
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
fn over_budget(limit: budget::Exceeded, mut diagnostics: Diagnostics) -> Diagnostic {
    let rule = diagnostics.rule.take();
    let last = diagnostics.into_vec().into_iter().find(|diagnostic| {
        diagnostic.rule == rule && diagnostic.message.contains(&limit.to_string())
    });
    Diagnostic {
        rule,
        path: last.map(|diagnostic| diagnostic.path).unwrap_or_default(),
        ..Diagnostic::error(&Trail::Root, format!("loading these rules passes {limit}"))
            .advise("split them over several ConfigMaps; an alias costs as much as the text that it stands for")
    }
}
