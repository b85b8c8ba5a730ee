//! `podtailor why`

use std::fmt::Write;

use anyhow::bail;
use k8s_openapi::jiff::Timestamp;

use super::{Format, Selection, period, source};
use crate::{
    features::history::observer::query::{Search, Target},
    model::{
        history::{Admitted, Change, Outcome, Record, Waits, blame},
        names, pod,
        sizing::whole,
    },
    terminal::{
        render::{FAINT, count},
        text::{self, STRONG, clean},
    },
};

#[derive(clap::Args)]
pub struct Options {
    /// A workflow run's URL or id, or the name of a workflow pod or of its runner
    #[arg(value_parser = wanted)]
    run: Wanted,
    /// Print the whole records
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    source: source::Options,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Wanted {
    target: Target,
    /// From a URL. Run ids of different GitHub servers can be the same.
    repository: Option<String>,
}

fn wanted(text: &str) -> Result<Wanted, &'static str> {
    const EXPECTED: &str = "give a run's URL, such as https://github.com/acme/app/actions/runs/123, a run's id, or a pod's name";
    let text = text.trim();
    if let Some((repository, rest)) = text.split_once("/actions/runs/") {
        let id = rest
            .split(['/', '?', '#'])
            .next()
            .and_then(|id| id.parse().ok());
        let mut steps = repository.rsplit('/');
        let repository = steps
            .next()
            .zip(steps.next())
            .map(|(name, owner)| format!("{owner}/{name}"));
        return Ok(Wanted {
            target: Target::Run(id.ok_or(EXPECTED)?),
            repository,
        });
    }
    let name = text.strip_prefix("pod/").unwrap_or(text);
    let step = [name, name.rsplit_once('-').map_or(name, |(job, _)| job)]
        .into_iter()
        .find(|it| pod::is_step_name(it));
    let runner = step
        .and_then(|step| step.rsplit_once("-step-"))
        .map(|(runner, _)| runner);
    let target = match text.parse() {
        Ok(id) => Target::Run(id),
        _ if !names::is_dns_subdomain(name) => return Err(EXPECTED),
        _ => Target::Runner(
            runner
                .or(name.strip_suffix("-workflow"))
                .unwrap_or(name)
                .to_owned(),
        ),
    };
    Ok(Wanted {
        target,
        repository: None,
    })
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let Wanted { target, repository } = options.run;
    let filter = options.selection.filter(None);
    let missing = match &target {
        Target::Run(id) => format!("no job of the run {id} is recorded {}", period(&filter)),
        Target::Runner(name) => format!(
            "no job of the runner {name} is recorded {}",
            period(&filter)
        ),
    };
    let (search, mut records) = (
        Search {
            filter,
            target: Some(target),
            ..Search::default()
        },
        Vec::new(),
    );
    let found = options.source.open().await?.search(search, |entry| {
        records.push(entry.record);
        Ok(())
    });
    let usage_problem = found.await?.usage_problem;
    // A repository that was renamed has another name in its URL than in its records.
    let is_named = |record: &Record| {
        repository
            .as_ref()
            .is_some_and(|name| name.eq_ignore_ascii_case(&record.repository))
    };
    if records.iter().any(is_named) {
        records.retain(is_named);
    }
    if records.is_empty() {
        bail!(
            "{missing}. A job is recorded only while the observer runs; `podtailor jobs` lists them"
        );
    }
    if options.output == Some(Format::Json) {
        return text::print_json(&records);
    }
    // The last on the screen are the first to be read.
    records.sort_by_key(|record| (record.outcome.is_failure(), record.created_at));
    // A rerun keeps its run's id, and ARC does not say which attempt it is.
    let was_rerun = |record: &Record| {
        let is_later =
            |other: &Record| other.created_at > record.ended_at.unwrap_or(Timestamp::MAX);
        records.iter().any(|other| {
            (&other.job, other.run_id) == (&record.job, record.run_id) && is_later(other)
        })
    };
    let stories: Vec<_> = records
        .iter()
        .map(|record| story(record, was_rerun(record), usage_problem.as_deref()))
        .collect();
    text::print(&stories.join("\n"))
}

/// Lines of a label and a text.
struct Story(String);

impl Story {
    fn line(&mut self, label: &str, text: &str) {
        writeln!(self.0, "  {FAINT}{label:9}{FAINT:#} {text}").ok();
    }

    /// Only the first has the label.
    fn lines(&mut self, mut label: &str, texts: impl IntoIterator<Item = String>) {
        for text in texts {
            self.line(std::mem::take(&mut label), &clean(&text));
        }
    }

    fn parts(&mut self, label: &str, parts: &[(&str, &str)]) {
        let known = parts.iter().filter(|(_, value)| !value.is_empty());
        let parts: Vec<_> = known
            .map(|(lead, value)| format!("{lead}{value}"))
            .collect();
        self.lines(label, (!parts.is_empty()).then(|| parts.join(", ")));
    }
}

fn story(record: &Record, was_rerun: bool, usage_problem: Option<&str>) -> String {
    let title = if record.job.is_empty() {
        &record.runner
    } else {
        &record.job
    };
    let style = text::style_of(record.outcome);
    let mut story = Story(format!(
        "{STRONG}{}{STRONG:#}: {style}{}{style:#}{}\n",
        clean(title),
        record.outcome,
        if was_rerun {
            " (an earlier attempt)"
        } else {
            ""
        }
    ));
    story.lines(
        "cause",
        (!record.reason.is_empty())
            .then(|| record.reason.clone())
            .into_iter()
            .chain(advice(record)),
    );
    story.lines(
        "steps",
        (record.steps.iter())
            .map(|(pod, failure)| format!("{pod}: {}: {}", failure.outcome, failure.reason)),
    );
    let run_id = record.run_id.map(|id| id.to_string()).unwrap_or_default();
    story.parts(
        "job",
        &[
            ("", &record.repository),
            ("", &record.workflow),
            ("", &record.workflow_ref),
            ("run ", &run_id),
        ],
    );
    let pod = if record.pod.is_empty() {
        format!(
            "none: the job ran in its runner {}/{}",
            record.namespace, record.runner
        )
    } else {
        format!("{}/{}", record.namespace, record.pod)
    };
    story.parts(
        "pod",
        &[
            ("", &pod),
            ("scale set ", &record.scale_set),
            ("node ", &record.node),
        ],
    );
    let after = |time: Option<Timestamp>| {
        time.map(|time| text::duration(record.created_at, time))
            .unwrap_or_default()
    };
    let had_pod = !matches!(record.outcome, Outcome::Denied | Outcome::NotCreated);
    story.parts(
        "times",
        &[
            ("", &format!("{} UTC", text::time(record.created_at))),
            (
                "started after ",
                &after(record.started_at.filter(|_| !record.pod.is_empty())),
            ),
            ("ended after ", &after(record.ended_at.filter(|_| had_pod))),
        ],
    );
    story.lines("waits", timeline(record.waits));
    if had_pod {
        story.line("requests", &text::amounts(record.resources.requests));
        story.line("limits", &text::amounts(record.resources.limits));
    }
    story.lines(
        "peak",
        record.started_at.map(|_| peak(record, usage_problem)),
    );
    story.lines("sizing", record.sizing.iter().map(ToString::to_string));
    story.lines(
        "caches",
        record
            .caches
            .iter()
            .map(|(name, result)| format!("{name}: {result}")),
    );
    match &record.admission {
        Some(admission) => tell_admission(&mut story, admission),
        None if record.pod.is_empty() => {}
        None => story.lines(
            "rules",
            [format!(
                "{} (run `serve --history` to record what they change)",
                names_or_none(&record.rules)
            )],
        ),
    }
    story.0
}

/// A bar for each wait, which begins where the one before it ends.
fn timeline(waits: Waits) -> Vec<String> {
    const WIDTH: f64 = 30.0;
    let total = waits
        .all()
        .map(|(_, seconds)| seconds)
        .sum::<f64>()
        .max(WIDTH);
    let cells = |seconds: f64| usize::try_from(whole(seconds / total * WIDTH)).unwrap_or_default();
    let mut start = 0.0;
    let line = |(name, seconds): (&str, f64)| {
        let (gap, bar) = (" ".repeat(cells(start)), "█".repeat(cells(seconds)));
        start += seconds;
        format!("{name:10} {seconds:4.0}s  {gap}{bar}")
            .trim_end()
            .to_owned()
    };
    waits.all().map(line).collect()
}

fn names_or_none(names: &[String]) -> String {
    if names.is_empty() {
        "none".to_owned()
    } else {
        names.join(", ")
    }
}

fn peak(record: &Record, usage_problem: Option<&str>) -> String {
    match (record.usage, usage_problem) {
        (Some(usage), _) => format!(
            "cpu {}, memory {}, in {}{}",
            text::cpu(usage.peak.cpu_millis),
            text::memory(usage.peak.memory_bytes),
            count(usage.samples.try_into().unwrap_or(usize::MAX), "sample"),
            if record.is_usage_partial {
                "; partial, since dind's containers may escape the pod's figures"
            } else {
                ""
            }
        ),
        (None, Some(problem)) => format!("not measured: {problem}"),
        (None, None) => "not measured: no sample was taken while the job ran".to_owned(),
    }
}

/// The rules behind the fields that bear on the cause.
fn advice(record: &Record) -> Vec<String> {
    let changes = record
        .admission
        .iter()
        .flat_map(|admission| &admission.changes);
    let is_related = |change: &&Change| {
        let (failure, mut is_related) = (record.failure(), false);
        blame::leads(&change.path, &change.value, &mut |_, lead| {
            is_related |= failure.as_ref().is_some_and(|it| lead.bears_on(it));
        });
        is_related
    };
    let related = changes.filter(is_related);
    let mut lines: Vec<_> = related
        .filter_map(|change| {
            Some(format!(
                "the rule {} set {} to {}",
                change.rules.last()?,
                text::path(&change.path),
                text::value(&change.value)
            ))
        })
        .collect();
    if record.hit_memory_limit() {
        lines.push(
            "the memory limit was the cause: raise the limit, since a higher request does not help"
                .to_owned(),
        );
    }
    lines
}

fn tell_admission(story: &mut Story, admission: &Admitted) {
    let rules = admission.matched.iter().map(|rule| {
        let mut line = format!("{} ({})", rule.name, rule.source);
        for remark in [&rule.instead, &rule.description].into_iter().flatten() {
            write!(line, ": {remark}").ok();
        }
        line
    });
    let none = admission
        .matched
        .is_empty()
        .then(|| "none matched".to_owned());
    story.lines("rules", rules.chain(none));
    story.parts("version", &[("", &admission.rules_version)]);
    let changes = admission.changes.iter().map(|change| {
        let by = change.rules.last().map_or("podtailor", String::as_str);
        format!(
            "{}: {}  ({by})",
            text::path(&change.path),
            text::value(&change.value)
        )
    });
    story.lines("changes", changes);
    story.lines("warnings", admission.warnings.iter().cloned());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_is_found_by_whatever_its_author_has_at_hand() {
        for url in [
            "https://github.com/acme/app/actions/runs/42",
            "https://git.example.com/acme/app/actions/runs/42/job/7?pr=1#step:2:3",
            " github.com/acme/app/actions/runs/42/attempts/2\n",
        ] {
            let expected = Wanted {
                target: Target::Run(42),
                repository: Some("acme/app".into()),
            };
            assert_eq!(wanted(url), Ok(expected));
        }
        assert_eq!(wanted("42").unwrap().target, Target::Run(42));
        for name in [
            "r-1",
            "pod/r-1-workflow",
            "r-1-step-0b74d356",
            "r-1-step-0b74d356-x7k2p",
        ] {
            assert_eq!(wanted(name).unwrap().target, Target::Runner("r-1".into()));
        }
        let odd = "multi-step-ci-runner-x7k2p";
        assert_eq!(wanted(odd).unwrap().target, Target::Runner(odd.into()));
        assert!(wanted("https://github.com/acme/app/pull/42").is_err());
    }
}
