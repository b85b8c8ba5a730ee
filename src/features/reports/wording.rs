//! A job's report, for someone who has never used Kubernetes.
//!
//! Logs may be public. So a cause is put in podtailor's own words, and quotes only names that the job's pod had.

use k8s_openapi::jiff::Timestamp;
use serde::Serialize;

use crate::{
    jobs::{Course, RunnerPod},
    model::{
        history::{Failure, Hours, Measured, Outcome, Resources, Waits, seconds_between},
        sizing::float,
    },
    terminal::text,
};

const ASK: &str = "ask whoever runs your runners";

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    lines: Vec<(&'static str, String)>,
    error: Option<String>,
    /// No job passes with that error.
    is_certain: bool,
}

pub fn report(
    runner: &RunnerPod,
    course: &Course,
    measured: Option<Measured>,
    now: Timestamp,
) -> Report {
    let (of_runner, workflow) = (
        Resources::of(&runner.facts.pod()),
        course.workflow_pod.as_deref(),
    );
    let (status, failure) = (&runner.pod.status, course.fault());
    let mut waits = Waits {
        capacity: seconds_between(status.created_at, status.scheduled_at),
        ..Waits::default()
    };
    let mut hours = Hours::of(
        of_runner.pod_requests,
        of_runner.gpus,
        seconds_between(status.scheduled_at, Some(now)).unwrap_or_default(),
    );
    let mut lines = Vec::new();
    if let Some(pod) = workflow {
        let rules = pod
            .rules
            .as_ref()
            .map(|rules| format!("; rules: {}", rules.replace(',', ", ")));
        lines.push(("Size", size(pod.resources) + &rules.unwrap_or_default()));
        let caches: Vec<_> = pod
            .caches
            .iter()
            .map(|(name, result)| format!("{name} {}", cache(result)))
            .collect();
        lines.extend((!caches.is_empty()).then(|| ("Caches", caches.join(", "))));
        waits.of_pod(&pod.status);
        let seconds = seconds_between(pod.status.scheduled_at, Some(now)).unwrap_or_default();
        hours += Hours::of(pod.resources.pod_requests, pod.resources.gpus, seconds);
    } else if failure.is_none() && !course.may_have_been_refused() {
        lines.push(("Size", size(of_runner)));
    }
    lines.push(("Start-up", start_up(waits)));
    if let Some(Measured {
        peak,
        is_partial,
        prices,
    }) = measured
    {
        let caveat = if is_partial {
            ", without what ran in Docker"
        } else {
            ""
        };
        lines.extend(peak.map(|it| {
            (
                "Peak",
                format!(
                    "{} and {} of memory{caveat}",
                    cpus(it.cpu_millis),
                    text::memory(it.memory_bytes)
                ),
            )
        }));
        lines.extend(prices.map(|it| ("Cost", format!("about {:.4}", it.cost(hours)))));
    }
    let nodes = [
        runner.pod.node.as_ref(),
        workflow.and_then(|pod| pod.node.as_ref()),
    ];
    let hide_nodes = |text: String| {
        nodes
            .iter()
            .flatten()
            .fold(text, |text, node| text.replace(*node, "<machine>"))
    };
    let has_run = workflow.map_or(!course.steps.is_empty(), |pod| pod.status.has_started);
    Report {
        lines,
        is_certain: !has_run,
        error: failure.map(|it| hide_nodes(cause(&it))),
    }
}

fn cpus(millis: u64) -> String {
    let cores = float(millis) / 1000.0;
    format!("{cores} CPU{}", if millis == 1000 { "" } else { "s" })
}

fn size(resources: Resources) -> String {
    let parts = [
        resources.requests.cpu_millis.map(cpus),
        (resources.requests.memory_bytes).map(|it| format!("{} of memory", text::memory(it))),
        (resources.gpus > 0).then(|| format!("{} GPU", resources.gpus)),
        (resources.limits.memory_bytes).map(|it| format!("killed above {}", text::memory(it))),
    ];
    let parts: Vec<_> = parts.into_iter().flatten().collect();
    if parts.is_empty() {
        "no CPU or memory set aside".to_owned()
    } else {
        parts.join(", ")
    }
}

fn cache(result: &str) -> &'static str {
    match result {
        "warm" => "was warm",
        "cold" => "started empty",
        _ => "started empty, and is not kept",
    }
}

fn start_up(waits: Waits) -> String {
    let part = |(name, seconds): (&str, f64)| {
        let what = match name {
            "capacity" => "for the runner's machine",
            "scheduling" => "for the job's machine",
            "init" => "to prepare files",
            _ => "to pull and start its image",
        };
        (seconds >= 1.0).then(|| format!("{seconds:.0}s {what}"))
    };
    let parts: Vec<_> = waits.all().filter_map(part).collect();
    if parts.is_empty() {
        "no wait of a second or more".to_owned()
    } else {
        parts.join(", ")
    }
}

fn cause(failure: &Failure) -> String {
    let (step, reason) = match failure
        .reason
        .strip_prefix("the step ")
        .and_then(|it| it.split_once(": "))
    {
        Some((_, reason)) => (true, reason),
        None => (false, &*failure.reason),
    };
    let (says, after) = (
        |words| reason.contains(words),
        |lead: &str| reason.split_once(lead).map(|(_, rest)| rest),
    );
    let quoted = |lead: &str| after(lead).and_then(|rest| rest.split('"').next());
    let word = |lead: &str| {
        after(lead)
            .and_then(|rest| rest.split([' ', ',', ':']).next())
            .map(|it| it.trim_end_matches('.'))
    };
    let (what, who) = match reason
        .strip_prefix("container ")
        .and_then(|it| it.split(':').next())
    {
        _ if step => ("a container step", "A container step".to_owned()),
        Some("job") | None => ("this job", "The job's container".to_owned()),
        Some(name) => ("this job", format!("The container {name}")),
    };
    let image = quoted("image \"").map_or_else(
        || format!("An image of {what}"),
        |it| {
            format!(
                "The image {}",
                it.trim_start_matches("docker.io/")
                    .trim_start_matches("library/")
            )
        },
    );
    match failure.outcome {
        Outcome::Denied => format!(
            "A rule of your cluster refused {what}: {}",
            reason.trim_start_matches("podtailor: ")
        ),
        Outcome::ImagePull if says("not found") || says("NotFound") || says("InvalidImageName") => {
            format!("{image} was not found. Check its name and tag.")
        }
        Outcome::ImagePull if says("denied") || says("nauthorized") || says("403") => format!(
            "{image} does not exist, or needs a login. Check its name, and its `credentials`."
        ),
        Outcome::ImagePull => format!(
            "{image} could not be pulled. Check its name. If its registry was down, run the job again."
        ),
        Outcome::NotStarted if says("secret \"") || says("configmap \"") => {
            let (kind, name) = quoted("secret \"")
                .map_or(("configuration", quoted("configmap \"")), |it| {
                    ("secret", Some(it))
                });
            format!(
                "The cluster lacks the {kind} {}, which it gives to {what}. It is not one of GitHub's: {ASK} to create it.",
                name.unwrap_or_default()
            )
        }
        Outcome::NotStarted if says("executable file not found") => format!(
            "{who} could not start, because its image lacks a program. A job's image needs `tail` and `sh`."
        ),
        Outcome::NotStarted => {
            format!("{who} never started. Run the job again, and if that does not help, {ASK}.")
        }
        Outcome::Unschedulable | Outcome::Rejected => match word("Insufficient ").or(word("OutOf"))
        {
            Some(resource) => format!(
                "No machine had enough free {resource} for {what}. Run it again later, or ask for a smaller size."
            ),
            None => format!("No machine could take {what}. Run it again later, or {ASK}."),
        },
        Outcome::Crashed => format!(
            "{who} stopped with exit code {} while the job needed it. Check its image and its settings.",
            word("with code ").unwrap_or("unknown")
        ),
        Outcome::OomKilled => match word("its memory limit is ") {
            Some(limit) => format!(
                "{who} was killed at its memory limit of {limit}. Use less memory, or ask for a larger size."
            ),
            None => format!(
                "{who} was killed because its machine ran out of memory. Run the job again, or ask for a larger size."
            ),
        },
        Outcome::Evicted if says("memory") => format!(
            "The cluster stopped {what} because its machine ran low on memory. Run it again, or ask for a larger size."
        ),
        Outcome::Evicted if says("ephemeral") || says("EmptyDir") => format!(
            "The cluster stopped {what} because it ran out of disk space. Write less, or {ASK} for more."
        ),
        Outcome::Evicted => format!(
            "The cluster stopped {what} to free its machine. Nothing is wrong with the job: run it again."
        ),
        _ => format!(
            "The cluster refused {what}, for the reason in the log above. If that is unclear, {ASK}."
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_cause_is_put_in_the_authors_terms() {
        for (outcome, reason, expected) in [
            (
                Outcome::ImagePull,
                "container job: ErrImagePull: failed to pull and unpack image \"docker.io/acme/app:7\": 10.0.0.9: not found",
                "The image acme/app:7 was not found.",
            ),
            (
                Outcome::ImagePull,
                "the step r-step-1: container job: ErrImagePull: <withheld>",
                "An image of a container step could not",
            ),
            (
                Outcome::NotStarted,
                "FailedMount: volume \"ca\" : secret \"certs\" not found",
                "The cluster lacks the secret certs,",
            ),
            (
                Outcome::Unschedulable,
                "0/3 nodes are available: 3 Insufficient cpu. preemption: no",
                "No machine had enough free cpu for this job.",
            ),
            (
                Outcome::Rejected,
                "OutOfmemory: node-a is full",
                "No machine had enough free memory for this job.",
            ),
            (
                Outcome::Crashed,
                "container redis: it exited with code 1",
                "The container redis stopped with exit code 1 ",
            ),
            (
                Outcome::OomKilled,
                "container job: OOMKilled: its memory limit is 2Gi",
                "The job's container was killed at its memory limit of 2Gi.",
            ),
            (
                Outcome::Evicted,
                "EvictionByEvictionAPI: Eviction API: evicting",
                "The cluster stopped this job to free its machine.",
            ),
        ] {
            let said = cause(&Failure::new(outcome, reason.to_owned()));
            assert!(said.starts_with(expected), "{said}");
        }
    }
}
