//! Turns a policy into rules, and names all that will not run.

use std::sync::Arc;

use serde_json::Value;

use super::budget::{self, MAX_DEPTH};
use super::matching::{self, Matcher};
use super::mutation::Mutation;
use super::source::{Excerpt, Loaded, both};
use super::{Finding, Policy, Rule, Severity};
use crate::{expression::policy::Variables, policies::match_conditions::MatchConditions};

/// Some thousands of lines of YAML.
const MAX_POLICY_BYTES: usize = 512 << 10;

const RULE_KEYS: &[&str] = &[
    "name",
    "match",
    "exclude",
    "context",
    "preconditions",
    "mutate",
    "validate",
    "generate",
    "verifyImages",
    // These have no bearing on a mutation at admission.
    "celPreconditions",
    "imageExtractors",
    "reportProperties",
    "skipBackgroundRequests",
];

/// True for any document in a Kyverno API group, so that the kinds we do not run get named.
pub fn recognises(document: &Value) -> bool {
    group(document).is_some_and(|group| group == "kyverno.io" || group.ends_with(".kyverno.io"))
}

fn group(document: &Value) -> Option<&str> {
    Some(document["apiVersion"].as_str()?.split_once('/')?.0)
}

/// The rules that can run, and a finding for each that cannot.
pub fn load(document: &Value) -> (Vec<Rule>, Vec<Finding>) {
    let mut findings = Vec::new();
    let rules = load_rules(&Excerpt::root(document), &mut findings).unwrap_or_else(|finding| {
        findings.extend(finding.into_all());
        Vec::new()
    });
    (rules, findings)
}

fn load_rules(document: &Excerpt<'_>, findings: &mut Vec<Finding>) -> Loaded<Vec<Rule>> {
    let spec = document.field("spec");
    match budget::weigh(spec.value, 0) {
        Err(_) => {
            return Err(spec.error(format!("the policy is nested more than {MAX_DEPTH} deep")));
        }
        Ok(bytes) if bytes > MAX_POLICY_BYTES => {
            return Err(spec
                .error(format!(
                    "the policy takes more than {} KiB in memory",
                    MAX_POLICY_BYTES >> 10
                ))
                .with_help("split it into several"));
        }
        Ok(_) => {}
    }
    let mut policy = load_policy(document)?;
    let conditions = spec.field("webhookConfiguration").field("matchConditions");
    let conditions = MatchConditions::load(&conditions, &Variables::default());
    let has_conditions = conditions.is_ok();
    match conditions {
        Ok(conditions) => policy.match_conditions = conditions.into(),
        Err(finding) => findings.extend(finding.into_all()),
    }
    let listed = spec.field("rules");
    let mut rules = Vec::new();
    listed.each(|source| {
        match load_rule(source, &policy, findings) {
            Ok(rule) => rules.extend(has_conditions.then_some(rule)),
            Err(finding) => findings.extend(finding.into_all()),
        }
        Ok(())
    })?;
    if rules.is_empty() && findings.iter().all(|f| f.severity != Severity::Error) {
        return Err(listed
            .error(format!(
                "the policy `{}` has no rule that mutates a Pod",
                policy.name
            ))
            .with_help("leave this policy to Kyverno"));
    }
    Ok(rules)
}

fn load_policy(document: &Excerpt<'_>) -> Loaded<Policy> {
    let kind = document.required_text("kind")?;
    if group(document.value) != Some("kyverno.io") || !matches!(kind, "ClusterPolicy" | "Policy") {
        return Err(document
            .field("kind")
            .error(format!("Kyverno's {kind} is not supported"))
            .with_help(
                "podtailor runs a ClusterPolicy, a Policy, a MutatingPolicy or a NamespacedMutatingPolicy",
            ));
    }
    let metadata = document.field("metadata");
    let spec = document.field("spec");
    let webhook = spec.field("webhookConfiguration");
    if *spec.field("admission").value == false {
        return Err(spec.field("admission").error(
            "with `admission: false` the policy never runs: podtailor acts only at admission",
        ));
    }
    let failure = |source: &Excerpt<'_>| {
        let word = source.choice("failurePolicy", &["Fail", "Ignore"]);
        word.map(|word| word.map(|word| word == "Ignore"))
    };
    let namespace = metadata.field("namespace").value.as_str();
    Ok(Policy {
        name: metadata.required_text("name")?.to_owned(),
        namespace: (kind == "Policy").then(|| namespace.unwrap_or("default").to_owned()),
        first_match_only: spec.choice("applyRules", &["All", "One"])? == Some("One"),
        ignores_failure: failure(&webhook)?.or(failure(&spec)?).unwrap_or(false),
        match_conditions: Arc::default(),
    })
}

/// A rule that is left out comes back as a finding, which does not keep the others from loading.
fn load_rule(rule: &Excerpt<'_>, policy: &Policy, findings: &mut Vec<Finding>) -> Loaded<Rule> {
    let name = format!("{}/{}", policy.name, rule.required_text("name")?);

    let other_action = ["validate", "generate", "verifyImages"]
        .into_iter()
        .find(|action| is_used(&rule.value[action]));
    if let Some(action) = other_action {
        let at = rule.field(action);
        if !is_used(&rule.value["mutate"]) {
            // Whoever moves a policy deletes the original, and would lose this rule with it.
            let never_works = at.never_works(format!(
                "`{name}` would not be enforced: podtailor does not run `{action}` rules"
            ));
            return Err(never_works.with_help("move this rule to a policy that stays with Kyverno"));
        }
        return Err(at.error(format!("a rule cannot have both `mutate` and `{action}`")));
    }
    rule.only_keys(RULE_KEYS)?;
    if !matching::may_take_pods(rule)? {
        let message = format!("`{name}` is left out: its kinds are never a Pod");
        return Err(rule.field("match").warning(message));
    }
    let (matcher, step) = both(Matcher::load(rule), Mutation::load_rule(rule, findings))?;
    if !matcher.takes_creation() {
        findings.push(rule.field("match").warning(format!(
            "`{name}` will never apply: podtailor sees only the operation CREATE"
        )));
    }
    let mut awaits = Vec::new();
    for topic in step
        .lookups()
        .into_iter()
        .flat_map(super::context::Lookup::awaits)
    {
        if !awaits.contains(topic) {
            awaits.push(*topic);
        }
    }
    Ok(Rule {
        step,
        awaits,
        name,
        policy: policy.clone(),
        matcher,
    })
}

/// A policy read back from a cluster has unused blocks, which hold only empty maps and default switches.
fn is_used(block: &Value) -> bool {
    match block {
        Value::Object(fields) => fields
            .values()
            .any(|field| !field.is_boolean() && has_content(field)),
        other => has_content(other),
    }
}

fn has_content(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => fields.values().any(has_content),
        _ => true,
    }
}
