//! What a tenant's rules may do only where the operator allows it, because no validation bounds it.

use std::{fmt, str::FromStr, sync::Arc};

use super::{Definition, Loaded};
use crate::{
    model::{fast_start::FastStart, pod::Kind},
    text::{
        diagnostic::{Diagnostic, Problem},
        yaml::Trail,
    },
};

/// A value of `--tenants-may`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Privilege {
    Runners,
    Headroom,
    Caches,
}

impl Privilege {
    const ALL: [Self; 3] = [Self::Runners, Self::Headroom, Self::Caches];

    fn is_used_by(self, rule: &Definition) -> bool {
        match self {
            Self::Runners => rule.matches.takes(Kind::Runner) && !rule.is_policy(),
            Self::Headroom => rule.headroom.is_some(),
            Self::Caches => !rule.caches.is_empty(),
        }
    }

    fn refusal(self) -> Diagnostic {
        let what = match self {
            Self::Runners => "be for runner pods",
            Self::Headroom => "have `headroom`",
            Self::Caches => "have `caches`",
        };
        let message = format!("a tenant's rule may not {what}, so this rule is left out");
        Diagnostic::never_works(&Trail::Root, message).help(format!(
            "ask podtailor's operator to keep the rule, or to add `{self}` to the chart's tenantsMay (--tenants-may)"
        ))
    }
}

impl fmt::Display for Privilege {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Runners => "runners",
            Self::Headroom => "headroom",
            Self::Caches => "caches",
        })
    }
}

impl FromStr for Privilege {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut all = Self::ALL.into_iter();
        all.find(|privilege| privilege.to_string() == text.trim())
            .ok_or("expected runners, headroom or caches")
    }
}

fn uses_host(rule: &Definition) -> Option<Diagnostic> {
    let message = "a tenant's rule may not have `fastStart: node`, so this rule is left out";
    let refusal = || {
        Diagnostic::never_works(&Trail::Root, message)
            .advise("use `fastStart: image`, which needs no hostPath")
    };
    (rule.equipment.fast_start == Some(FastStart::Node)).then(refusal)
}

impl Loaded {
    /// Leaves out each rule of a tenant's that needs more than it `may` do, and returns a problem for
    /// each, which is also added to its own. Call this before the rules are shared.
    pub fn confine(&mut self, is_tenant: impl Fn(&str) -> bool, may: &[Privilege]) -> Vec<Problem> {
        let mut left_out = Vec::new();
        let groups = self.groups.iter_mut();
        for group in groups.filter(|group| group.namespace.as_deref().is_some_and(&is_tenant)) {
            group.rules.retain_mut(|rule| {
                let mut withheld = Privilege::ALL.into_iter().filter(|it| !may.contains(it));
                let refusal = withheld
                    .find(|it| it.is_used_by(rule))
                    .map(Privilege::refusal);
                if let Some(refusal) = refusal.or_else(|| uses_host(rule)) {
                    let diagnostic = Diagnostic {
                        rule: Some(rule.name.escape_debug().to_string()),
                        ..refusal
                    };
                    left_out.push(Problem::of(&*rule.place, diagnostic));
                    return false;
                }
                // A policy does not say which kinds of pod it is for.
                Arc::get_mut(rule).is_some_and(|rule| {
                    rule.spares_runners = rule.is_policy() && !may.contains(&Privilege::Runners);
                    true
                })
            });
        }
        self.problems.extend(left_out.iter().cloned());
        left_out
    }
}
