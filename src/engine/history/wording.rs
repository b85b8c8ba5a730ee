//! An outcome's messages, as they may be logged or stored. Only the job that sent the pod is told them in full.

use std::fmt::Write;

use crate::{
    engine::{Denial, Ruling, Status},
    expression::{Template, Variable},
    model::history::{place::WITHHELD, reads::Spill},
    rules::{Action, Phrase, Rule},
};

/// How the error of an expression begins. Such an error quotes the rule, and never the pod.
const OF_AN_EXPRESSION: &str = "cannot evaluate `";

pub struct Wording<'o, 'r> {
    outcome: &'o Ruling<'r>,
    /// Any message may quote a name or a key, but none a value.
    spill: Spill,
    has_private_literals: bool,
}

impl<'o, 'r> Wording<'o, 'r> {
    pub fn of(outcome: &'o Ruling<'r>) -> Self {
        let readings = || {
            let reports = outcome.reports.iter();
            let ran = reports
                .filter(|(_, status)| !matches!(status, Status::Unmatched(_) | Status::Missing(_)));
            ran.map(|(rule, _)| rule.reading())
        };
        Self {
            outcome,
            spill: readings()
                .map(|reading| reading.spill)
                .max()
                .unwrap_or_default(),
            has_private_literals: readings().any(|reading| reading.has_private_literals),
        }
    }

    pub fn denial(&self, denial: &Denial<'_>) -> String {
        let Some(rule) = denial.rule else {
            return denial.to_string();
        };
        let mut reports = self.outcome.reports.iter();
        let has_failed = reports
            .any(|(own, status)| own.rank == rule.rank && matches!(status, Status::Failed(_)));
        let reason = if denial.is_private {
            message(rule, &denial.reason, self.spill != Spill::Nowhere)
        } else if has_failed {
            self.cause(&denial.reason)
        } else {
            self.less_literals(&denial.reason)
        };
        format!("rule {}: {reason}", rule.name)
    }

    pub fn warnings(&self) -> Vec<String> {
        let warnings = self.outcome.warnings.iter();
        warnings.map(|warning| self.remark(warning)).collect()
    }

    /// Why a rule failed.
    pub fn cause(&self, cause: &str) -> String {
        if self.spill == Spill::Names && !cause.starts_with(OF_AN_EXPRESSION) {
            WITHHELD.to_owned()
        } else {
            self.less_literals(cause)
        }
    }

    /// A warning, or what a rule in audit mode found.
    pub fn remark(&self, text: &str) -> String {
        if self.spill != Spill::Names {
            return self.less_literals(text);
        }
        let is_of_a_rule = text.starts_with("rule") || text.starts_with("would ");
        match (text.split_once("would change /"), text.split_once(": ")) {
            (Some((lead, _)), _) if is_of_a_rule && !lead.contains(": ") => {
                format!("{lead}would change {WITHHELD}")
            }
            (_, Some((lead, cause))) if is_of_a_rule || text.starts_with("the cache ") => {
                format!("{lead}: {}", self.cause(cause))
            }
            _ if is_of_a_rule => text.to_owned(),
            _ => format!("{WITHHELD}; `podtailor apply` shows this warning in full"),
        }
    }

    /// Withholds the strings in the expressions that `text` quotes between backticks.
    fn less_literals(&self, text: &str) -> String {
        if !self.has_private_literals {
            return text.to_owned();
        }
        let (mut shown, mut is_code, mut chars) = (String::new(), false, text.chars());
        while let Some(next) = chars.next() {
            is_code ^= next == '`';
            shown.push(next);
            if is_code && matches!(next, '\'' | '"') {
                while let Some(inner) = chars.next().filter(|inner| *inner != next) {
                    if inner == '\\' {
                        chars.next();
                    }
                }
                write!(shown, "{WITHHELD}{next}").ok();
            }
        }
        shown
    }
}

/// `reason`, which one of the rule's messages gave, unless a message that could have given it quotes a withheld value.
fn message(rule: &Rule, reason: &str, has_spilt: bool) -> String {
    let denials = rule.actions.iter().filter_map(|action| match action {
        Action::Deny(message) => Some(message),
        _ => None,
    });
    let checks = rule.validations.iter().flat_map(|all| &all.checks);
    let messages = denials.chain(checks.filter_map(|check| check.message.as_ref()));
    let templates: Vec<_> = messages.filter_map(Phrase::template).collect();
    let mut fitting = templates
        .iter()
        .filter(|one| one.texts().all(|text| reason.contains(text)));
    // A validation sees the finished pod, into any place of which a rule may have copied a value.
    let is_private = |one: &&Template| {
        one.withheld_reads().next().is_some()
            || has_spilt && one.variables().contains(&Variable::Object)
    };
    match fitting.next() {
        _ if !templates.iter().any(is_private) => reason.to_owned(),
        Some(template) => template.outline(WITHHELD),
        // The message failed.
        None => WITHHELD.to_owned(),
    }
}
