//! The labels and annotations that a running runner gets once its job is known.

use super::{
    Admission, Need, Outcome, Subject, accounts::Accounts, journal::Journal, select, settle,
};
use crate::{
    model::pod::Kind,
    rules::{Rule, RuleSet},
};

/// A rule that fails gives a denial, which here means only that the runner stays as it is.
pub fn decide<'r>(rules: &'r RuleSet, admission: Admission<'_>) -> Result<Outcome<'r>, Need> {
    let mut subject = Subject::new(admission);
    subject.kind = Some(Kind::BusyRunner);
    let mut journal = Journal::new(rules.all(), admission.explain);
    let mut accounts = Accounts::new(admission.effort);
    let wanted = |rule: &Rule| rule.matches.takes(Kind::BusyRunner);
    let selected = select::rules(rules, wanted, &subject, &mut journal, &mut accounts)?;
    let pod = settle::rules(selected.rules, &subject, &mut journal, &mut accounts);
    accounts.confirm()?;
    Ok(journal.close(pod.filter(|pod| pod != admission.pod)))
}
