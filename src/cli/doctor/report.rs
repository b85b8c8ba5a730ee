//! What the checks find, and how it is printed.

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};

use super::Error;
use crate::rules::Rule;

/// Lines up what follows a finding's first line with its text.
const INDENT: &str = "\n        ";

#[derive(Clone, Debug)]
pub struct Finding {
    level: Level,
    text: String,
    fix: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Level {
    Pass,
    Warning,
    Failure,
}

impl Finding {
    pub fn pass(text: impl Into<String>) -> Self {
        Self {
            level: Level::Pass,
            text: text.into(),
            fix: None,
        }
    }

    /// Something that works now, or may be meant.
    pub fn warning(text: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            level: Level::Warning,
            text: text.into(),
            fix: Some(fix.into()),
        }
    }

    pub fn failure(text: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            level: Level::Failure,
            ..Self::warning(text, fix)
        }
    }
}

/// How a finding names a rule.
pub fn title(rule: &Rule) -> String {
    format!("the rule {} of {}", rule.name, rule.source)
}

/// A check that could not be made has not passed.
impl From<Error> for Finding {
    fn from(error: Error) -> Self {
        match &*error.source {
            kube::Error::Api(status) if status.is_forbidden() => Self::failure(
                format!("{error}: {}", status.message),
                "Run doctor as a user who may do that, such as a cluster administrator.",
            ),
            // kube repeats each cause in the error around it.
            cause => Self::failure(
                format!(
                    "{error}: {}",
                    anyhow::Chain::new(cause).last().unwrap_or(cause)
                ),
                "Check that `kubectl get --raw /readyz` works, and run doctor again.",
            ),
        }
    }
}

pub struct Report<W> {
    out: W,
    levels: Vec<Level>,
}

impl<W: Write> Report<W> {
    pub fn new(out: W) -> Self {
        Self {
            out,
            levels: Vec::new(),
        }
    }

    /// Prints nothing for a section with no findings.
    pub fn section(&mut self, title: &str, found: Result<Vec<Finding>, Error>) -> io::Result<()> {
        if found.as_ref().is_ok_and(Vec::is_empty) {
            return Ok(());
        }
        let bold = Style::new().bold();
        writeln!(self.out, "{bold}{title}{bold:#}")?;
        for Finding { level, text, fix } in found.unwrap_or_else(|error| vec![error.into()]) {
            let (label, color) = match level {
                Level::Pass => ("ok", AnsiColor::Green),
                Level::Warning => ("warn", AnsiColor::Yellow),
                Level::Failure => ("FAIL", AnsiColor::Red),
            };
            let color = color.on_default();
            writeln!(self.out, "  {color}{label:4}{color:#}  {}", indent(&text))?;
            if let Some(fix) = fix {
                writeln!(self.out, "        {bold}Fix:{bold:#} {}", indent(&fix))?;
            }
            self.levels.push(level);
        }
        Ok(())
    }

    /// Prints the totals, and returns whether nothing failed.
    pub fn finish(mut self) -> io::Result<bool> {
        let [passed, warned, failed] = [Level::Pass, Level::Warning, Level::Failure]
            .map(|level| self.levels.iter().filter(|seen| **seen == level).count());
        writeln!(
            self.out,
            "\n{passed} passed, {warned} warned, {failed} failed"
        )?;
        Ok(failed == 0)
    }
}

/// Findings quote what others wrote, which must not steer the terminal.
fn indent(text: &str) -> String {
    let lines = text.lines().map(|line| line.replace(char::is_control, " "));
    lines.collect::<Vec<_>>().join(INDENT)
}

#[cfg(test)]
mod tests {
    use anstream::StripStream;

    use super::*;

    fn print(findings: Vec<Finding>) -> (bool, String) {
        let mut out = StripStream::new(Vec::new());
        let mut report = Report::new(&mut out);
        report.section("Rules", Ok(findings)).unwrap();
        let well = report.finish().unwrap();
        (well, String::from_utf8(out.into_inner()).unwrap())
    }

    #[test]
    fn a_warning_alone_does_not_fail_the_run() {
        assert!(print(vec![Finding::warning("odd", "Look.")]).0);
    }

    #[test]
    fn a_failure_is_printed_with_its_fix_and_without_control_characters() {
        let (well, text) = print(vec![Finding::failure("bad\n\x1b[2Jline", "Mend it.")]);
        assert!(!well);
        assert_eq!(
            text,
            "Rules\n  FAIL  bad\n         [2Jline\n        Fix: Mend it.\n\n0 passed, 0 warned, 1 failed\n"
        );
    }
}
