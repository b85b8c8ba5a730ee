//! Text for people. Colours are written always, and `anstream` strips them where they do not belong.

mod changes;
mod repairs;

use std::collections::HashMap;

use anstyle::{AnsiColor, Style};
use serde_json::Value;

pub use self::changes::{changes, yaml};
use crate::{
    engine::{Ruling, Status, Verdict, offline::scenario::Scenario},
    model::pod::{self, Kind},
    rules::{Rule, RuleSet},
};

pub const GOOD: Style = AnsiColor::Green.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();
pub const NOTE: Style = AnsiColor::Yellow.on_default();
pub const FAINT: Style = Style::new().dimmed();
const STRONG: Style = Style::new().bold();

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Colours each `error:` and `warning:` that starts a line.
pub fn severities(text: &str) -> String {
    let line = |line: &str| match line.split_once(':') {
        Some(("error", rest)) => format!("{BAD}error{BAD:#}:{rest}"),
        Some(("warning", rest)) => format!("{NOTE}warning{NOTE:#}:{rest}"),
        _ => line.to_owned(),
    };
    text.lines().map(line).collect::<Vec<_>>().join("\n")
}

/// What the rules changed as a diff, and then a line for each repair.
pub fn changes_and_repairs(old: &Value, new: &Value) -> String {
    let mut old = old.clone();
    let repairs = repairs::fold(&mut old, new);
    let mut text = changes(&old, new);
    if !repairs.is_empty() {
        text.push('\n');
    }
    text.extend(
        repairs
            .iter()
            .map(|repair| format!("{FAINT}also: {repair}{FAINT:#}\n")),
    );
    text
}

/// The pod, what is known of it, what each rule did and why, and the verdict.
pub fn explanation(scenario: &Scenario, rules: &RuleSet, outcome: &Ruling<'_>) -> String {
    let mut lines = heading(scenario);
    lines.push(String::new());
    if !scenario.is_creation {
        lines.push("podtailor acts only on CREATE".to_owned());
    } else if scenario.object["kind"] == "Job" {
        lines.push("rules change a Job's pod, not the Job; the Job is labelled if some rule has `pods: step`, and refused if one denies the step".to_owned());
    } else if rules.all().is_empty() {
        lines.push("there are no rules".to_owned());
    } else {
        lines.extend(rule_lines(rules, outcome));
    }
    lines.push(String::new());
    lines.extend(outcome.sizing.iter().map(|decision| {
        let hint = if decision.learnt.is_none() {
            "; --context takes the ConfigMaps labelled podtailor.dev/sizes"
        } else {
            ""
        };
        format!("sizing: {decision}{hint}")
    }));
    lines.extend(
        outcome
            .warnings
            .iter()
            .map(|warning| format!("{NOTE}warning{NOTE:#}: {warning}")),
    );
    if outcome
        .reports
        .iter()
        .any(|(_, status)| matches!(status, Status::Missing(reason) if reason.contains("given")))
    {
        lines.push(format!("{FAINT}hint: give what is missing with --runner FILE, or --scale-set, --repository, --env and the like{FAINT:#}"));
    }
    match &outcome.verdict {
        Verdict::Denied(denial) => lines.push(format!("{BAD}denied{BAD:#}: {denial}")),
        Verdict::Unchanged => lines.push("no change".to_owned()),
        Verdict::Changed(_) => {}
    }
    lines.join("\n").trim_end().to_owned() + "\n"
}

fn heading(scenario: &Scenario) -> Vec<String> {
    let Scenario {
        object,
        namespace,
        facts,
        ..
    } = scenario;
    let kind = match Kind::of(object) {
        _ if object["kind"] == "Job" => "Job".to_owned(),
        Some(kind) => format!("{kind} pod"),
        None => "pod".to_owned(),
    };
    let mut lines = vec![format!(
        "{kind} {STRONG}{namespace}/{}{STRONG:#}",
        pod::name(object)
    )];
    let mut fact = |label, parts: &[(&str, &str)]| {
        let parts: Vec<_> = parts
            .iter()
            .filter(|(_, value)| !value.is_empty())
            .map(|(lead, value)| format!("{lead}{value}"))
            .collect();
        lines.push(format!("  {FAINT}{label}{FAINT:#} {}", parts.join(", ")));
    };
    if let Some(runner) = facts.runner.known() {
        fact(
            "runner",
            &[
                ("", &runner.name),
                ("scale set ", facts.scale_set().unwrap_or_default()),
                ("on ", runner.node.as_deref().unwrap_or_default()),
            ],
        );
    }
    if let Some(job) = facts.job.known() {
        fact(
            "job   ",
            &[
                ("", &job.name),
                ("", &job.repository),
                ("", &job.workflow),
                ("", &job.workflow_ref),
            ],
        );
    }
    lines
}

fn rule_lines(rules: &RuleSet, outcome: &Ruling<'_>) -> Vec<String> {
    let reports = outcome.reports.iter();
    let statuses: HashMap<_, _> = reports.map(|(rule, status)| (rule.rank, status)).collect();
    let widths = rules.all().iter().map(|rule| rule.name.chars().count());
    let width = widths.max().unwrap_or_default();
    let line = |rule: &Rule| {
        let (style, mark, text) = match statuses.get(&rule.rank) {
            Some(Status::Applied) => (GOOD, '✓', "applied".to_owned()),
            Some(Status::Validated) => (GOOD, '✓', "its validations hold".to_owned()),
            Some(Status::Audited(finding)) => (NOTE, '~', format!("audit: {finding}")),
            Some(Status::Refused) => (BAD, '✗', "denies the pod".to_owned()),
            Some(Status::Failed(cause)) => (BAD, '✗', format!("failed: {cause}")),
            Some(Status::Missing(reason)) => (NOTE, '?', format!("not applied: {reason}")),
            Some(Status::Unmatched(reason)) => (FAINT, '·', format!("no match: {reason}")),
            None => (FAINT, '·', "not run, since the pod is denied".to_owned()),
        };
        let line = format!("  {style}{mark} {:width$}{style:#}  {text}", rule.name);
        match rule.description() {
            Some(description) => {
                format!("{line}\n    {:width$}  {FAINT}{description}{FAINT:#}", "")
            }
            None => line,
        }
    };
    rules.all().iter().map(line).collect()
}
