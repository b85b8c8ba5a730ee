//! Is the API server told to send podtailor the right pods?

use std::collections::BTreeMap;

use k8s_openapi::api::admissionregistration::v1::{MutatingWebhook, RuleWithOperations};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};

use super::installation::{Installation, REINSTALL};
use super::report::{Finding, title};
use crate::{model::pod::Kind, rules::RuleSet};

/// Kubernetes' maximum.
const LONGEST_TIMEOUT_SECONDS: i32 = 30;

/// Something that podtailor must be called for.
struct Subject {
    title: &'static str,
    resource: &'static str,
    label: (&'static str, &'static str),
    /// The chart's value for its webhook's `failurePolicy`.
    value: &'static str,
}

const WORKFLOW_PODS: Subject = Subject {
    title: "workflow pods",
    resource: "pods",
    label: ("runner-pod", "any"),
    value: "webhook.failurePolicy",
};
const RUNNER_PODS: Subject = Subject {
    title: "runner pods",
    resource: "pods",
    label: ("actions-ephemeral-runner", "True"),
    value: "webhook.runnerFailurePolicy",
};
const STEP_JOBS: Subject = Subject {
    title: "the Jobs of container steps",
    resource: "jobs",
    ..WORKFLOW_PODS
};

pub fn check(found: &Installation) -> Vec<Finding> {
    let name = &found.configuration;
    if found.mutating.is_none() {
        return vec![Finding::failure(
            format!("there is no MutatingWebhookConfiguration {name}, so no pod is patched"),
            format!("{REINSTALL} If it has another name, pass --webhook-configuration."),
        )];
    }

    let mut findings = Vec::new();
    for subject in [WORKFLOW_PODS, RUNNER_PODS, STEP_JOBS] {
        let title = subject.title;
        findings.push(match subject.webhooks(found).next() {
            Some(webhook) if fails_open(webhook) => Finding::warning(
                format!(
                    "while podtailor is down, {title} are created with no rule applied \
                     (failurePolicy: Ignore)"
                ),
                format!("Set {}=Fail. {REINSTALL}", subject.value),
            ),
            Some(_) => Finding::pass(format!(
                "{name} sends podtailor {title} (failurePolicy: Fail)"
            )),
            None => Finding::failure(format!("no webhook of {name} selects {title}"), REINSTALL),
        });
    }
    findings.extend(WORKFLOW_PODS.webhooks(found).filter_map(gives_up_early));
    findings.extend(found.mutating_webhooks().filter_map(selects_too_much));
    findings.extend(namespaces(found));

    let validators = found.validating.iter().flat_map(|it| &it.webhooks);
    findings.push(if validators.flatten().next().is_some() {
        Finding::pass("rules are checked when they are saved")
    } else {
        Finding::warning(
            "rules are not checked when they are saved",
            format!("Set webhook.validateRules=true. {REINSTALL}"),
        )
    });
    findings
}

/// The rules with `deny` or `validations` that an outage would switch off.
pub fn open_restrictions(found: &Installation, rules: &RuleSet) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (subject, kind) in [
        (WORKFLOW_PODS, Kind::Workflow),
        (RUNNER_PODS, Kind::Runner),
        (STEP_JOBS, Kind::Step),
    ] {
        let restrictions = rules.all().iter().filter(|rule| {
            let restricts = rule.denies() || rule.validations.is_some();
            restricts && !rule.is_audit() && rule.matches.takes(kind)
        });
        let titles: Vec<_> = restrictions.map(title).collect();
        if !titles.is_empty() && subject.webhooks(found).any(fails_open) {
            findings.push(Finding::failure(
                format!(
                    "while podtailor is down, {} escape:\n{}",
                    subject.title,
                    titles.join("\n")
                ),
                format!("Set {}=Fail. {REINSTALL}", subject.value),
            ));
        }
    }
    findings
}

fn fails_open(webhook: &MutatingWebhook) -> bool {
    webhook.failure_policy.as_deref() == Some("Ignore")
}

fn gives_up_early(webhook: &MutatingWebhook) -> Option<Finding> {
    let seconds = webhook.timeout_seconds?;
    (seconds < LONGEST_TIMEOUT_SECONDS).then(|| {
        Finding::warning(
            format!("a pod whose rules need its job is refused if ARC is {seconds} s late with it"),
            format!("Set webhook.timeoutSeconds={LONGEST_TIMEOUT_SECONDS}. {REINSTALL}"),
        )
    })
}

fn selects_too_much(webhook: &MutatingWebhook) -> Option<Finding> {
    selects(webhook.object_selector.as_ref(), &BTreeMap::new()).then(|| {
        Finding::failure(
            format!(
                "{} selects objects with no label, so an outage of podtailor would affect other pods too",
                webhook.name
            ),
            format!("Restore its objectSelector. {REINSTALL}"),
        )
    })
}

fn namespaces(found: &Installation) -> impl Iterator<Item = Finding> {
    let namespaces = found.runners.namespaces.iter();
    let left_out = namespaces.filter(|namespace| !covers(found, namespace.labels()));
    let left_out = left_out.map(|namespace| {
        Finding::warning(
            format!(
                "{} has runners, but its workflow pods are not sent to podtailor",
                namespace.name_any()
            ),
            "Change webhook.namespaceExpressions to select it. If it is kube-system or podtailor's \
             own namespace, move the runners: those two are never selected.",
        )
    });
    left_out.chain(found.runners.absent_namespaces.iter().map(|name| {
        Finding::failure(
            format!("the runner namespace {name} does not exist"),
            "Create it, or correct its name in runnerNamespaces or --runner-namespace.",
        )
    }))
}

/// Whether the workflow pods of a namespace with these labels are sent to podtailor.
pub fn covers(found: &Installation, labels: &BTreeMap<String, String>) -> bool {
    let mut webhooks = WORKFLOW_PODS.webhooks(found);
    webhooks.any(|webhook| selects(webhook.namespace_selector.as_ref(), labels))
}

impl Subject {
    fn webhooks<'a>(&self, found: &'a Installation) -> impl Iterator<Item = &'a MutatingWebhook> {
        let labels = BTreeMap::from([(self.label.0.into(), self.label.1.into())]);
        found.mutating_webhooks().filter(move |webhook| {
            let mut rules = webhook.rules.iter().flatten();
            rules.any(|rule| self.is_named_by(rule))
                && selects(webhook.object_selector.as_ref(), &labels)
        })
    }

    fn is_named_by(&self, rule: &RuleWithOperations) -> bool {
        let names = |list: &Option<Vec<String>>, wanted: &str| {
            list.iter().flatten().any(|it| it == wanted || it == "*")
        };
        names(&rule.operations, "CREATE") && names(&rule.resources, self.resource)
    }
}

/// An absent selector selects everything. The API server stores none that cannot be read.
fn selects(selector: Option<&LabelSelector>, labels: &BTreeMap<String, String>) -> bool {
    Selector::try_from(selector.cloned().unwrap_or_default()).is_ok_and(|it| it.matches(labels))
}
