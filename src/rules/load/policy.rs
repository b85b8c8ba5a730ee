//! Kyverno's policies and Kubernetes' admission policies, read as rules.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::Value;

use super::kind;
use crate::{
    policies::{
        Finding, Rule,
        admission::{self, Binding, Document, Policy},
        kyverno,
    },
    rules::{Action, Definition, Fingerprint, Matcher, OnFailure},
    text::{
        diagnostic::{Diagnostic, Diagnostics, Problem, Text},
        json::Json,
        yaml::{Node, Path, Trail},
    },
};

/// The policies of one ConfigMap or file. A MutatingAdmissionPolicy and its binding may come in
/// either order, and their rule takes the place of the later one.
#[derive(Default)]
pub struct Policies {
    /// `None` for one that does not load.
    admission: BTreeMap<String, Option<Arc<Policy>>>,
    /// By policy name, each with what to say if its policy never comes.
    waiting: BTreeMap<String, Vec<(Binding, Problem)>>,
    /// By policy name, what to say if no binding comes.
    unbound: BTreeMap<String, Problem>,
    /// By policy name, what has been read of a MutatingAdmissionPolicy and its bindings.
    fingerprints: BTreeMap<String, Fingerprint>,
}

pub fn recognises(document: &Node) -> bool {
    let header = |key| (key, document.get(key).map_or(Value::Null, Node::to_json));
    is_cel(document)
        || kyverno::recognises(&["apiVersion", "kind"].map(header).into_iter().collect())
}

fn is_cel(document: &Node) -> bool {
    let api_version = document.get("apiVersion").and_then(Node::text);
    admission::recognises(api_version.unwrap_or_default(), kind(document))
}

impl Policies {
    /// The rules that `document` completes, with their names.
    pub fn compile(
        &mut self,
        text: &Text<'_>,
        document: &Node,
        diagnostics: &mut Diagnostics,
    ) -> Vec<(String, Definition)> {
        let (rules, findings) = if is_cel(document) {
            match self.cel(text, document, diagnostics) {
                Ok(rules) => (
                    rules
                        .into_iter()
                        .map(|rule| Rule::Admission(rule.into()))
                        .collect(),
                    Vec::new(),
                ),
                Err(findings) => (Vec::new(), findings),
            }
        } else {
            let (rules, findings) = kyverno::load(&document.to_json());
            (
                rules
                    .into_iter()
                    .map(|rule| Rule::Kyverno(rule.into()))
                    .collect(),
                findings,
            )
        };
        for finding in findings {
            diagnostics.push(Diagnostic {
                severity: finding.severity,
                path: Path::from_pointer(&finding.pointer, document),
                ..Diagnostic::error(&Trail::Root, finding.message).help(finding.help)
            });
        }
        let fingerprint = self.fingerprint(&document.to_json());
        let rules = rules.into_iter();
        rules
            .map(|rule| definition(rule, fingerprint.clone()))
            .collect()
    }

    fn fingerprint(&mut self, object: &Value) -> Fingerprint {
        let own = Fingerprint::of(object);
        let policy_name = match object["kind"].text() {
            "MutatingAdmissionPolicy" => &object["metadata"]["name"],
            "MutatingAdmissionPolicyBinding" => &object["spec"]["policyName"],
            _ => return own,
        };
        let joint = self
            .fingerprints
            .entry(policy_name.text().to_owned())
            .or_default();
        joint.add(own);
        joint.clone()
    }

    fn cel(
        &mut self,
        text: &Text<'_>,
        document: &Node,
        diagnostics: &mut Diagnostics,
    ) -> Result<Vec<admission::Rule>, Vec<Finding>> {
        let object = document.to_json();
        let (name, root) = (object["metadata"]["name"].text(), Trail::Root);
        if kind(document) == "MutatingAdmissionPolicy"
            && self.admission.insert(name.to_owned(), None).is_some()
        {
            diagnostics.push(Diagnostic::error(
                &root.key("metadata"),
                format!("the name `{}` is repeated", name.escape_debug()),
            ));
        }
        let policy_name = match admission::load(&object)? {
            Document::Policy(policy) => return Ok(vec![admission::Rule::new(policy.into(), None)]),
            Document::Unbound(policy) => {
                let diagnostic = Diagnostic::warning(
                    &root.key("metadata"),
                    "this policy has no binding, so it never applies",
                )
                .advise("put its MutatingAdmissionPolicyBinding in the same file or ConfigMap");
                self.unbound
                    .insert(policy.name.clone(), text.problem(document, diagnostic));
                self.admission
                    .insert(policy.name.clone(), Some(policy.into()));
                name.to_owned()
            }
            Document::Binding(binding) => {
                let policy_name = binding.policy_name.clone();
                let message = format!(
                    "no MutatingAdmissionPolicy here is named `{}`",
                    policy_name.escape_debug()
                );
                let diagnostic = Diagnostic::error(&root.key("spec").key("policyName"), message)
                    .advise("put the policy in the same file or ConfigMap as its binding");
                let waiting = self.waiting.entry(policy_name.clone()).or_default();
                waiting.push((binding, text.problem(document, diagnostic)));
                policy_name
            }
        };
        let Some(Some(policy)) = self.admission.get(&policy_name) else {
            return Ok(Vec::new());
        };
        let bindings = self.waiting.remove(&policy_name).unwrap_or_default();
        if !bindings.is_empty() {
            self.unbound.remove(&policy_name);
        }
        let bind = |(binding, _)| admission::Rule::new(policy.clone(), Some(binding));
        Ok(bindings.into_iter().map(bind).collect())
    }

    /// The policies and bindings that found no partner.
    pub fn finish(mut self) -> impl Iterator<Item = Problem> {
        self.waiting
            .retain(|name, _| !self.admission.contains_key(name));
        let waiting = self.waiting.into_values().flatten();
        waiting
            .map(|(_, problem)| problem)
            .chain(self.unbound.into_values())
    }
}

fn definition(rule: Rule, fingerprint: Fingerprint) -> (String, Definition) {
    let (name, mut definition) = (rule.name().to_owned(), Definition::new(Matcher::default()));
    if rule.ignores_failure() {
        definition.on_error = OnFailure::Skip;
    }
    definition.fingerprint = fingerprint;
    definition.actions = vec![Action::Policy(rule.into())];
    (name, definition)
}
