//! The keys by which a rule for workflow pods equips their runner.

use std::time::Duration;

use super::before_job;
use crate::{
    model::fast_start::FastStart,
    rules::{Definition, load::spec::RuleSpec},
    text::{
        diagnostic::{Diagnostic, Diagnostics},
        yaml::Trail,
    },
};

/// Each `None` leaves the matter to other rules.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Equipment {
    pub report: Option<bool>,
    pub give_up_after: Option<Duration>,
    pub fast_start: Option<FastStart>,
}

impl Equipment {
    /// `at` is the whole rule's place, and `rule` is what became of its other keys.
    pub fn compile(
        spec: &RuleSpec,
        rule: &Definition,
        at: &Trail<'_>,
        diagnostics: &mut Diagnostics,
    ) -> Self {
        let give_up_after = spec.give_up_after.as_ref().and_then(|text| {
            let duration = humantime::parse_duration(text)
                .ok()
                .filter(|it| it.as_secs() > 0);
            if duration.is_none() {
                diagnostics.push(
                    Diagnostic::error(&at.key("giveUpAfter"), "not a duration of a second or more")
                        .advise("write it as in 90s or 5m"),
                );
            }
            duration
        });
        let keys = [
            ("report", spec.report.is_some()),
            ("giveUpAfter", give_up_after.is_some()),
            ("fastStart", spec.fast_start.is_some()),
        ];
        if let Some((key, _)) = keys.into_iter().find(|(_, is_set)| *is_set) {
            let unknown_yet = format!(
                "`{key}` is given to the runner before it has a job, and this is not known then"
            );
            before_job::check(key, &unknown_yet, rule, at, diagnostics);
        }
        Self {
            report: spec.report,
            fast_start: spec.fast_start,
            give_up_after,
        }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// A later rule wins.
    pub fn then(self, later: Self) -> Self {
        Self {
            fast_start: later.fast_start.or(self.fast_start),
            report: later.report.or(self.report),
            give_up_after: later.give_up_after.or(self.give_up_after),
        }
    }
}
