//! Would the API server accept the pod that each rule gives?
//!
//! No request can be made to look like a real job's. So doctor makes up a job that the rule
//! matches, runs the engine itself, and sends the result to the API server as a dry run.

mod dropped;
mod sample;
mod site;

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream};
use indexmap::IndexMap;
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use self::{
    sample::{Sample, Story},
    site::Site,
};
use super::{
    Error, REQUESTS_AT_ONCE, dry_run, installation::Installation, report::Finding, runners,
};
use crate::{
    engine::{Status, Verdict, offline::scenario::Scenario},
    model::pod::Kind,
    rules::{Condition, Matcher, Rule, RuleSet},
    text::json::Json,
};

const DROPPED: &str = "it leaves out ";

/// A sample, and what the rules made of it.
struct Trial<'r> {
    title: String,
    is_expected: bool,
    applied: Vec<&'r Rule>,
    /// The pod, or why a rule refused it.
    result: Result<Value, String>,
}

pub async fn check(found: &Installation, rules: &RuleSet) -> Result<Vec<Finding>, Error> {
    let (mut findings, mut tried) = (Vec::new(), BTreeSet::new());
    for namespace in &found.runners.namespaces {
        let site = Site::read(found, namespace, rules).await?;
        let series = run_engine(found, &site, rules, &mut tried);
        let refusals = stream::iter(&series).map(|it| first_refusal(found, &site.name, it));
        let refusals: Vec<_> = refusals.buffered(REQUESTS_AT_ONCE).try_collect().await?;

        // One cause refuses many samples. The one that is surest and has the fewest rules tells most.
        let mut refusals: Vec<_> = refusals.into_iter().flatten().collect();
        refusals.sort_by_key(|(trial, _)| (!trial.is_expected, trial.applied.len()));
        let mut causes = IndexMap::new();
        for (trial, message) in refusals {
            causes.entry(cause(&message).to_owned()).or_insert(trial);
        }
        let causes = causes.iter();
        findings.extend(causes.filter_map(|(cause, trial)| judge(&site.name, trial, cause)));
    }
    findings.extend(summary(rules, &tried));
    Ok(findings)
}

/// Tries an ordinary job of each scale set, and a job for each rule. Equal results are kept once.
fn run_engine<'r>(
    found: &Installation,
    site: &Site<'_>,
    rules: &'r RuleSet,
    tried: &mut BTreeSet<usize>,
) -> Vec<Vec<Trial<'r>>> {
    let ordinary = Matcher {
        conditions: vec![Condition::Pods(vec![Kind::Workflow])],
    };
    let story = |matcher, scale_set| Story {
        site,
        matcher,
        scale_set,
    };
    let scale_sets = || found.runners.scale_sets_in(site.namespace);
    let mut stories: Vec<_> = scale_sets().map(|it| story(&ordinary, Some(it))).collect();
    for rule in rules.all() {
        if found.runners.is_reached_by(site.namespace, rule) {
            let scale_set = scale_sets().find(|(name, _)| runners::takes(rule, name));
            stories.push(story(&rule.matches, scale_set));
        }
    }

    let mut distinct = IndexMap::new();
    for story in stories {
        for samples in story.samples() {
            let trials = samples.into_iter();
            let trials = trials.filter_map(|sample| decide(rules, &story, sample, tried));
            let trials: Vec<_> = trials.collect();
            let results = trials.iter().map(|it| (it.is_expected, &it.result));
            let key = json!(results.collect::<Vec<_>>()).to_string();
            distinct.entry(key).or_insert(trials);
        }
    }
    distinct.into_values().collect()
}

/// `None` where a rule's `deny` refuses the sample, as it is meant to.
fn decide<'r>(
    rules: &'r RuleSet,
    story: &Story<'_>,
    sample: Sample,
    tried: &mut BTreeSet<usize>,
) -> Option<Trial<'r>> {
    let scenario = Scenario::new(sample.pod, story.given()).ok()?;
    let outcome = scenario.decide(rules, false);
    let matched = outcome.reports.iter();
    let matched =
        matched.filter(|(_, it)| !matches!(it, Status::Unmatched(_) | Status::Missing(_)));
    tried.extend(matched.map(|(rule, _)| rule.rank));

    let applied = outcome.applied().collect();
    let result = match outcome.verdict {
        Verdict::Unchanged => Ok(scenario.object),
        Verdict::Changed(pod) => Ok(pod),
        Verdict::Denied(denial) if denial.rule.is_some_and(|it| it.denies()) => return None,
        Verdict::Denied(denial) => Err(denial.to_string()),
    };
    Some(Trial {
        title: sample.title,
        is_expected: sample.is_expected,
        applied,
        result,
    })
}

async fn first_refusal<'a, 'r>(
    found: &Installation,
    namespace: &str,
    trials: &'a [Trial<'r>],
) -> Result<Option<(&'a Trial<'r>, String)>, Error> {
    for trial in trials {
        let refusal = match &trial.result {
            Ok(pod) => {
                let answer = dry_run::submit::<Pod>(found, namespace, &disguise(pod)).await?;
                match answer {
                    Ok(stored) => dropped::field(&pod["spec"], &stored.data["spec"])
                        .map(|path| format!("{DROPPED}spec{path}")),
                    Err(status) => Some(status.message),
                }
            }
            Err(denial) => Some(denial.clone()),
        };
        if let Some(message) = refusal {
            return Ok(Some((trial, message)));
        }
    }
    Ok(None)
}

/// Without these labels the API server does not send the pod to podtailor a second time.
fn disguise(pod: &Value) -> Value {
    let mut pod = pod.clone();
    let labels =
        json!({"runner-pod": null, "actions-ephemeral-runner": null, "actions-runner": null});
    json_patch::merge(pod.make(&["metadata", "labels"]), &labels);
    *pod.make(&["metadata", "name"]) = "podtailor-doctor".into();
    pod
}

/// The API server's message, without the sample's name.
fn cause(message: &str) -> &str {
    let rest = message.split_once("\"podtailor-doctor\" is ");
    rest.map_or(message, |(_, rest)| rest)
}

fn judge(namespace: &str, trial: &Trial<'_>, cause: &str) -> Option<Finding> {
    let title = &trial.title;
    if trial.result.is_err() {
        return Some(Finding::warning(
            format!("podtailor would refuse {title} in {namespace}: {cause}"),
            "The job was made up to match a rule. If real jobs are like it, correct the rule. \
             `podtailor apply` tries any job.",
        ));
    }
    if cause.starts_with(DROPPED) {
        return Some(Finding::warning(
            format!("the API server would accept {title} in {namespace}, but {cause}"),
            "This version of Kubernetes lacks that field, or its feature gate is off, or another webhook \
             removes it. Jobs run without it.",
        ));
    }
    let is_absent = cause.contains("not found") || cause.contains("no PriorityClass");
    let mut references = trial.applied.iter().flat_map(|rule| rule.references());
    if is_absent && references.any(|reference| cause.contains(&reference.name)) {
        // The Rules section has said so.
        return None;
    }

    let rules = match names(trial.applied.iter().copied()) {
        names if names.is_empty() => "no rule applies".into(),
        names => format!("rules applied: {names}"),
    };
    let text = format!("the API server would refuse {title} in {namespace} ({rules})\n{cause}");
    let is_over_quota = cause.contains("exceeded quota");
    let fix = if cause.contains("must specify") {
        "The quota needs these of every container. Set them in a rule, or add a LimitRange with \
         defaults. Hooks 0.8 add the init container fs-init, and each service is a container."
    } else if is_over_quota {
        "Unless running jobs are using the quota up, raise it or lower the rule's requests."
    } else {
        "Correct the rule that sets this field, or change the policy that refuses it."
    };
    // A name that is absent here came from an expression, and so from the made-up job.
    Some(if trial.is_expected && !is_absent && !is_over_quota {
        Finding::failure(text, fix)
    } else {
        Finding::warning(text, fix)
    })
}

fn summary(rules: &RuleSet, tried: &BTreeSet<usize>) -> Option<Finding> {
    let (count, all) = (tried.len(), rules.all().len());
    let untried = names(rules.all().iter().filter(|it| !tried.contains(&it.rank)));
    let mut text = format!("{count} of {all} rules were tried on a made-up job");
    if !untried.is_empty() {
        text = format!("{text}. No such job matched: {untried}");
    }
    (all > 0).then(|| Finding::pass(text))
}

fn names<'r>(rules: impl Iterator<Item = &'r Rule>) -> String {
    rules.map(|it| &*it.name).collect::<Vec<_>>().join(", ")
}
