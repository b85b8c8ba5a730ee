//! `podtailor replay`

use std::{cmp::Reverse, collections::BTreeMap, fmt::Write, path::PathBuf};

use serde::Serialize;
use serde_json::json;

use super::{DAY, Format, Selection, period, source};
use crate::{
    engine::history::{Difference, Replayed, replay},
    features::history::observer::query::Search,
    model::{
        history::{Hours, Record, Resources, seconds_between},
        pod::Kind,
    },
    rules::{Rule, RuleSet},
    terminal::{
        render::{BAD, FAINT, NOTE, count},
        tenancy::Owners,
        text::{self, STRONG, clean},
    },
};

/// For each field, and for each kind of reason.
const GROUPS_SHOWN: usize = 5;

#[derive(clap::Args)]
#[command(
    after_help = "Without --since, it replays the jobs of the last 24 hours. Give all your rules, not only those that you changed."
)]
pub struct Options {
    /// A file or folder of rules
    #[arg(
        long,
        required = true,
        env = "PODTAILOR_RULES",
        value_name = "PATH",
        value_delimiter = ','
    )]
    rules: Vec<PathBuf>,
    #[command(flatten)]
    owners: Owners,
    /// Exit with 1 if a job would be denied; or if a job would be changed or denied. Also if a job is unknown, or if there are no jobs
    #[arg(long, value_name = "RESULT")]
    fail_on: Option<FailOn>,
    /// With --fail-on, do not exit with 1 just because a job is unknown, or because there are no jobs
    #[arg(long, requires = "fail_on")]
    allow_unknown: bool,
    /// Print the counts and every group
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    source: source::Options,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum FailOn {
    Denied,
    Changed,
}

/// Jobs that come to the same thing.
#[derive(Serialize)]
struct Group<T> {
    #[serde(flatten)]
    what: T,
    jobs: usize,
    /// The newest of them, as `why` takes it.
    example: String,
}

#[derive(Serialize)]
struct Reason {
    reason: String,
}

struct Groups<T>(BTreeMap<String, Group<T>>);

impl<T> Default for Groups<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> Groups<T> {
    fn add(&mut self, key: String, what: T, record: &Record) {
        let first = || Group {
            what,
            jobs: 0,
            example: record.pod.clone(),
        };
        self.0.entry(key).or_insert_with(first).jobs += 1;
    }

    fn largest_first(&self) -> Vec<&Group<T>> {
        let mut groups: Vec<_> = self.0.values().collect();
        groups.sort_by_key(|group| Reverse(group.jobs));
        groups
    }
}

#[derive(Default)]
struct Tally {
    jobs: usize,
    changed: usize,
    denied: usize,
    unknown: usize,
    admitted: usize,
    changes: Groups<Difference>,
    denials: Groups<Reason>,
    unknowns: Groups<Reason>,
    /// Jobs whose recorded peak is above the memory limit that they would get.
    killed: Groups<Reason>,
    hours_change: Hours,
    without_pod: usize,
}

pub async fn run(options: Options) -> anyhow::Result<bool> {
    let Some(rules) = options.owners.rules(&options.rules) else {
        return Ok(false);
    };
    let filter = options.selection.filter(Some(DAY));
    let (period, mut tally) = (period(&filter), Tally::default());
    let search = Search {
        filter,
        with_inputs: true,
        ..Search::default()
    };
    let replayed = options.source.open().await?.search(search, |entry| {
        if entry.record.pod.is_empty() {
            tally.without_pod += 1;
        } else {
            tally.add(
                replay(&rules, &entry.record, entry.inputs.as_ref()),
                &entry.record,
            );
        }
        Ok(())
    });
    replayed.await?;
    let not_compared = not_compared(&rules, tally.without_pod);
    if options.output == Some(Format::Json) {
        text::print_json(&json!({
            "jobs": tally.jobs,
            "changed": tally.changed,
            "denied": tally.denied,
            "unknown": tally.unknown,
            "admitted": tally.admitted,
            "changes": tally.changes.largest_first(),
            "denials": tally.denials.largest_first(),
            "overLimit": tally.killed.largest_first(),
            "hoursChange": tally.hours_change,
            "notCompared": not_compared,
            "unknowns": tally.unknowns.largest_first(),
        }))?;
    } else {
        text::print(&tally.report(&period))?;
    }
    if !not_compared.is_empty() {
        text::note(&format!("not compared: {}", not_compared.join("; ")));
    }
    if tally.jobs == 0 {
        text::note("with no jobs, this says nothing about the rules; --since reaches further back");
    }
    let Some(fail_on) = options.fail_on else {
        return Ok(true);
    };
    let cannot_tell = (tally.unknown > 0 || tally.jobs == 0) && !options.allow_unknown;
    if cannot_tell {
        text::note("--fail-on fails when it cannot tell; --allow-unknown accepts that");
    }
    let failures = match fail_on {
        FailOn::Denied => tally.denied,
        FailOn::Changed => tally.denied + tally.changed,
    };
    Ok(failures == 0 && !cannot_tell)
}

/// A replay sees only workflow pods.
fn not_compared(rules: &RuleSet, jobs_without_pod: usize) -> Vec<String> {
    let of = |what: &str, has: fn(&Rule) -> bool| {
        let names: Vec<_> = rules
            .all()
            .iter()
            .filter(|rule| has(rule))
            .map(|rule| &*rule.name)
            .collect();
        (!names.is_empty()).then(|| format!("{what} ({})", names.join(", ")))
    };
    let all = [
        of("what headroom reserves", |rule| rule.headroom.is_some()),
        of("the claims of caches", |rule| !rule.caches.is_empty()),
        of("runners", |rule| {
            rule.matches.takes(Kind::Runner) || rule.matches.takes(Kind::BusyRunner)
        }),
        of("container steps", |rule| rule.matches.takes(Kind::Step)),
        (jobs_without_pod > 0)
            .then(|| format!("{} with no workflow pod", count(jobs_without_pod, "job"))),
    ];
    all.into_iter().flatten().collect()
}

impl Tally {
    fn add_consequences(&mut self, new: Resources, record: &Record) {
        let seconds = seconds_between(record.scheduled_at, record.ended_at).unwrap_or_default();
        let [old, now] =
            [record.resources, new].map(|it| Hours::of(it.pod_requests, it.gpus, seconds));
        self.hours_change += Hours {
            cpu_hours: now.cpu_hours - old.cpu_hours,
            memory_gib_hours: now.memory_gib_hours - old.memory_gib_hours,
            gpu_hours: now.gpu_hours - old.gpu_hours,
        };
        if let (Some(usage), Some(limit)) = (record.usage, new.limits.memory_bytes)
            && usage.peak.memory_bytes > limit
        {
            let reason = format!(
                "{} {} used more than its new memory limit of {}",
                record.repository,
                record.job,
                text::memory(limit)
            );
            self.killed.add(reason.clone(), Reason { reason }, record);
        }
    }

    fn add(&mut self, replayed: Replayed, record: &Record) {
        self.jobs += 1;
        match replayed {
            Replayed::Same => {}
            Replayed::Admitted => {
                (self.changed, self.admitted) = (self.changed + 1, self.admitted + 1);
            }
            Replayed::Changed(differences, resources) => {
                self.add_consequences(resources, record);
                self.changed += 1;
                for difference in differences {
                    let key = format!("{} {} {}", difference.path, difference.from, difference.to);
                    self.changes.add(key, difference, record);
                }
            }
            Replayed::Denied(reason) => {
                self.denied += 1;
                self.denials.add(reason.clone(), Reason { reason }, record);
            }
            Replayed::Unknown(reason) => {
                self.unknown += 1;
                self.unknowns.add(reason.clone(), Reason { reason }, record);
            }
        }
    }

    fn report(&self, period: &str) -> String {
        let mut text = String::new();
        let mut by_path = BTreeMap::<_, Vec<_>>::new();
        for group in self.changes.largest_first() {
            by_path.entry(&group.what.path).or_default().push(group);
        }
        for (path, groups) in by_path {
            let describe = |what: &Difference| {
                format!("{} → {}", text::value(&what.from), text::value(&what.to))
            };
            section(
                &mut text,
                &format!("{STRONG}{}{STRONG:#}", text::path(path)),
                &groups,
                describe,
            );
        }
        if self.admitted > 0 {
            writeln!(
                text,
                "{} that a rule refused would be admitted\n",
                count(self.admitted, "job")
            )
            .ok();
        }
        let describe = |what: &Reason| clean(&what.reason);
        section(
            &mut text,
            &format!("{BAD}denied{BAD:#}"),
            &self.denials.largest_first(),
            describe,
        );
        section(
            &mut text,
            &format!("{NOTE}unknown{NOTE:#}"),
            &self.unknowns.largest_first(),
            describe,
        );
        section(
            &mut text,
            &format!("{BAD}would be OOM-killed{BAD:#}"),
            &self.killed.largest_first(),
            describe,
        );
        if !self.hours_change.is_zero() {
            let Hours {
                cpu_hours,
                memory_gib_hours,
                gpu_hours,
            } = self.hours_change;
            writeln!(text, "requested hours: {cpu_hours:+.2} CPU, {memory_gib_hours:+.2} GiB, {gpu_hours:+.2} GPU\n").ok();
        }
        let Self {
            jobs,
            changed,
            denied,
            unknown,
            ..
        } = *self;
        let same = jobs - changed - denied - unknown;
        text + &format!(
            "{} {period}: {same} the same, {changed} changed, {denied} denied, {unknown} unknown",
            count(jobs, "job")
        )
    }
}

fn section<T>(
    text: &mut String,
    heading: &str,
    groups: &[&Group<T>],
    describe: impl Fn(&T) -> String,
) {
    if groups.is_empty() {
        return;
    }
    writeln!(text, "{heading}").ok();
    let (shown, rest) = groups.split_at(groups.len().min(GROUPS_SHOWN));
    for Group {
        what,
        jobs,
        example,
    } in shown
    {
        writeln!(
            text,
            "  {:>10}  {}  {FAINT}such as {}{FAINT:#}",
            count(*jobs, "job"),
            describe(what),
            clean(example)
        )
        .ok();
    }
    if !rest.is_empty() {
        let jobs = rest.iter().map(|group| group.jobs).sum();
        writeln!(
            text,
            "  {:>10}  in {}; -o json lists them",
            count(jobs, "job"),
            count(rest.len(), "other way")
        )
        .ok();
    }
    text.push('\n');
}
