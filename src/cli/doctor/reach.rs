//! Can each rule take effect: do its scale sets exist, and is its feature on where it applies?

use kube::ResourceExt;

use super::{
    installation::Installation,
    report::{Finding, title},
    settings::Settings,
};
use crate::{
    expression::Variable,
    features::{self, Feature},
    model::pod::Kind,
    rules::{Condition, Key, OnFailure, Rule, RuleSet},
    text::{diagnostic::did_you_mean, glob::Globs},
};

pub fn check(found: &Installation, settings: &Settings, rules: &RuleSet) -> Vec<Finding> {
    let mut findings = Vec::new();
    for rule in rules.all() {
        findings.extend(unknown_scale_sets(found, rule));
        findings.extend(refuses_legacy_runners(found, rule));
        let used = features::ALL.into_iter().filter(|it| (it.is_used_by)(rule));
        findings.extend(used.filter_map(|feature| has_no_effect(feature, found, settings, rule)));
    }
    findings
}

fn refuses_legacy_runners(found: &Installation, rule: &Rule) -> Option<Finding> {
    let mut namespaces = found.runners.legacy_namespaces.iter();
    let namespace = namespaces.find(|namespace| rule.reaches(namespace))?;
    let is_unknown = |condition: &Condition| matches!(condition, Condition::Text(key, _) if key.needs_job() || *key == Key::ScaleSets);
    let preconditions = rule
        .preconditions
        .iter()
        .flat_map(crate::expression::Expression::variables);
    let needs_unknown = rule
        .conditions()
        .any(|(_, condition)| is_unknown(condition))
        || (preconditions.chain(&rule.required))
            .any(|variable| matches!(variable, Variable::Job | Variable::ScaleSet));
    let refuses = rule.on_missing == OnFailure::Deny && !rule.is_audit() && !rule.only_validates();
    (needs_unknown && refuses && rule.matches.takes(Kind::Workflow)).then(|| {
        Finding::failure(
            format!(
                "{} needs a scale set or a job, which the legacy runners in {namespace} never \
                 report, so it refuses their jobs",
                title(rule)
            ),
            "Add `onMissing: skip` if those jobs may go without the rule, or narrow it with `match.namespaces`.",
        )
    })
}

fn unknown_scale_sets(found: &Installation, rule: &Rule) -> Vec<Finding> {
    let scale_sets = found.runners.scale_sets.keys();
    let names: Vec<_> = scale_sets
        .filter(|(namespace, _)| rule.reaches(namespace))
        .map(|(_, name)| name.as_str())
        .collect();
    let mut findings = Vec::new();
    for (section, condition) in rule.conditions() {
        let Condition::Text(Key::ScaleSets, globs) = condition else {
            continue;
        };
        for pattern in globs.patterns() {
            let glob = Globs::new([&pattern]);
            if names.iter().any(|name| glob.matches(name)) {
                continue;
            }
            let hint = did_you_mean(&pattern, names.iter().copied());
            findings.push(Finding::warning(
                format!(
                    "{} has {pattern:?} in {section}.scaleSets, which matches no scale set that \
                     the rule can reach{}",
                    title(rule),
                    hint.map(|it| format!(": {it}")).unwrap_or_default()
                ),
                "Use a name from: kubectl get autoscalingrunnersets --all-namespaces",
            ));
        }
    }
    findings
}

fn has_no_effect(
    feature: &Feature,
    found: &Installation,
    settings: &Settings,
    rule: &Rule,
) -> Option<Finding> {
    let subject = format!("{} uses {}", title(rule), feature.name);
    if !settings.switches.has(feature) {
        let (value, _) = feature.switched_by()?;
        let more = if feature.needs_leader {
            ", and list the runners' namespaces in runnerNamespaces"
        } else {
            ""
        };
        return Some(Finding::failure(
            format!("{subject}, but that feature is off"),
            format!("Set {value}.enabled=true{more}."),
        ));
    } else if !feature.needs_leader {
        return None;
    }
    let reached = found.runners.reached_by(rule).map(ResourceExt::name_any);
    let (inside, outside): (Vec<_>, Vec<_>) =
        reached.partition(|it| settings.runner_namespaces.contains(it));
    if outside.is_empty() {
        return None;
    }
    let outside = outside.join(", ");
    let text = format!("{subject}, which has no effect outside runnerNamespaces: in {outside}");
    let fix = format!("Add {outside} to runnerNamespaces, or narrow the rule's match.");
    Some(if inside.is_empty() {
        Finding::failure(text, fix)
    } else {
        Finding::warning(text, fix)
    })
}
