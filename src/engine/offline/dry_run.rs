//! Trying rules on the built-in pods before any job meets them, for `check` and `/validate`.
//!
//! The real engine runs, so whatever it would refuse for every pod shows here, whether or not the
//! loader has a check for it. Matching is left out: each rule is taken to apply.

mod conflicts;
mod templates;

use std::{
    collections::{BTreeSet, HashSet},
    sync::LazyLock,
};

use serde_json::Value;

use super::scenario::{self, Given, Scenario};
use crate::{
    engine::{
        Admission, Effort, Subject,
        accounts::Accounts,
        journal::Journal,
        labels,
        run::{RuleError, Run, Until},
    },
    expression::{self, Variable},
    model::{
        facts::Job,
        pod::{self, Kind},
    },
    rules::{Action, Definition, Loaded, Rule, RuleSet},
    text::{
        diagnostic::{Addition, Diagnostic, Problem},
        json::Json,
        yaml::Trail,
    },
};

static SAMPLES: LazyLock<Vec<Scenario>> = LazyLock::new(|| {
    let sample = |name| {
        let job = Job {
            repository: "acme/trainer".to_owned(),
            workflow: "ci.yml".to_owned(),
            workflow_ref: "refs/heads/main".to_owned(),
            name: "test".to_owned(),
            run_id: 1,
            git_ref: Some("refs/heads/main".to_owned()),
            event: Some("push".to_owned()),
            attempt: Some(1),
            actor: Some("example".to_owned()),
        };
        let given = Given {
            objects: Vec::from_iter(scenario::built_in("runner")),
            job,
            ..Given::default()
        };
        Scenario::new(scenario::built_in(name)?, given).ok()
    };
    let names = [
        "workflow-0.8",
        "workflow-0.7",
        "workflow-0.7-scheduler",
        "step-0.8",
        "step-0.7",
        "runner",
    ];
    names.into_iter().filter_map(sample).collect()
});

/// What became of a sample pod under some rules.
struct Trial<'r> {
    pod: Value,
    journal: Journal<'r>,
    failures: Vec<RuleError<'r>>,
}

/// Drops the problems of `loaded` that one of `rules` mends, by adding a container or a volume.
pub fn drop_resolved_problems<'r>(
    loaded: &mut Loaded,
    rules: impl IntoIterator<Item = &'r Definition>,
) {
    let mut lacks: BTreeSet<_> = (loaded.problems.iter())
        .filter_map(|problem| problem.diagnostic.unless_added.as_deref().cloned())
        .collect();
    for rule in rules {
        if lacks.is_empty() {
            break;
        }
        Added::by(rule).mend(&mut lacks);
    }
    loaded.problems.retain(|problem| {
        (problem.diagnostic.unless_added.as_deref()).is_none_or(|lack| lacks.contains(lack))
    });
}

/// Adds to the problems of `loaded`, and drops those that another rule mends.
/// `rules` are its own, which `is_new` tells, among any others that they will run with.
pub fn review(loaded: &mut Loaded, rules: &RuleSet, is_new: impl Fn(&Rule) -> bool) {
    drop_resolved_problems(loaded, rules.all().iter().map(|rule| &**rule));
    let never_working: HashSet<_> = loaded
        .refusals()
        .map(|problem| problem.diagnostic.rule.clone())
        .collect();
    let mut accounts = Accounts::new(Effort::Full);
    for rule in rules.all().iter().filter(|rule| is_new(rule)) {
        // A hook template's faults name no rule.
        if !never_working.contains(&None)
            && !never_working.contains(&Some(rule.name.escape_debug().to_string()))
        {
            let diagnostic = fails_always(rule, rules, &mut accounts);
            loaded
                .problems
                .extend(diagnostic.map(|diagnostic| problem(rule, diagnostic)));
        }
    }
    loaded
        .problems
        .extend(templates::find_second(rules, &is_new));
    loaded.problems.extend(conflicts::find(rules, is_new));
}

fn problem(rule: &Rule, diagnostic: Diagnostic) -> Problem {
    let name = Some(rule.name.escape_debug().to_string());
    Problem::of(
        &*rule.place,
        Diagnostic {
            rule: name,
            ..diagnostic
        },
    )
}

fn samples(rule: &Definition) -> impl Iterator<Item = &'static Scenario> {
    let takes =
        |sample: &&Scenario| Kind::of(&sample.object).is_some_and(|kind| rule.acts_on(kind));
    SAMPLES.iter().filter(takes)
}

fn subject(sample: &Scenario) -> Subject<'_> {
    Subject::new(Admission::new(
        &sample.object,
        &sample.namespace,
        &sample.facts,
    ))
}

fn try_on<'r>(
    sample: &Scenario,
    selected: &[&'r Rule],
    rules: &'r RuleSet,
    accounts: &mut Accounts,
) -> Trial<'r> {
    let (subject, before) = (subject(sample), *accounts);
    let containers = sample.object["spec"]["containers"].items().iter().skip(1);
    let services = containers
        .map(|container| container["name"].text())
        .collect();
    let run = Run::new(&subject, &services, Journal::new(rules.all(), false)).all(
        selected,
        Until::TheEnd,
        accounts,
    );
    // A trial costs a copy and a check of the pod too, and leaves nothing in memory.
    accounts.start_over(&before, selected[0], 50_000 + run.overhead);
    Trial {
        pod: run.pod,
        journal: run.journal,
        failures: run.failures,
    }
}

fn fails_always(rule: &Rule, rules: &RuleSet, accounts: &mut Accounts) -> Option<Diagnostic> {
    let (cause, is_certain) = failing_precondition(rule, accounts)
        .or_else(|| mistyped_check(rule, accounts))
        .or_else(|| failing_action(rule, rules, accounts))?;
    // Past the budget, the rules that are left go untried.
    if accounts.is_overdrawn(rule) {
        return None;
    }
    Some(if is_certain {
        Diagnostic::never_works(
            &Trail::Root,
            format!("this rule fails on every pod: {cause}"),
        )
    } else {
        Diagnostic::warning(
            &Trail::Root,
            format!("this rule fails on every built-in pod: {cause}"),
        )
        .advise("try it on one of your own pods with `podtailor apply`")
    })
}

/// A sample's job and scale set are like any other's. Its variables, images and runner are not.
fn is_typical(variables: &[Variable]) -> bool {
    variables.iter().all(|variable| {
        matches!(
            variable,
            Variable::Job | Variable::JobName | Variable::JobReport | Variable::ScaleSet
        )
    })
}

/// The cause, and whether it is sure to hold for every pod.
fn failing_precondition(rule: &Rule, accounts: &mut Accounts) -> Option<(String, bool)> {
    // One may guard the next.
    let first = rule
        .preconditions
        .first()
        .filter(|first| is_typical(first.variables()))?;
    let subject = subject(samples(rule).next()?);
    let error = accounts.pay(rule, || first.holds(&subject)).ok()?.err()?;
    Some((error.to_string(), first.variables().is_empty()))
}

/// Other rules change what a check finds in the pod, but not its types.
fn mistyped_check(rule: &Rule, accounts: &mut Accounts) -> Option<(String, bool)> {
    let validations = rule.validations.iter().flat_map(|all| &all.checks);
    let mut checks =
        (rule.preconditions.first().into_iter()).chain(validations.map(|check| &check.expression));
    checks.find_map(|check| {
        let mut cause = None;
        for sample in samples(rule) {
            let error = accounts
                .pay(rule, || check.holds(&subject(sample)))
                .ok()?
                .err();
            cause = Some(error.filter(expression::Error::is_of_types)?.to_string());
        }
        let is_amount =
            |variable: &Variable| matches!(variable, Variable::Requests | Variable::Limits);
        Some((cause?, check.variables().iter().all(is_amount)))
    })
}

fn failing_action(rule: &Rule, rules: &RuleSet, accounts: &mut Accounts) -> Option<(String, bool)> {
    let has = |wanted: fn(&Action) -> bool| rule.actions.iter().any(wanted);
    let has_operations = has(|action| matches!(action, Action::JsonPatch(_)));
    let patches = has_operations || has(|action| matches!(action, Action::Merge(_)));
    if !patches || !is_typical(&rule.required) || accounts.is_overdrawn(rule) {
        return None;
    }
    let mut cause = None;
    for sample in samples(rule) {
        let trial = try_on(sample, &[rule], rules, accounts);
        if let Err(cause) = labels::check(&sample.object, &trial.pod) {
            return Some((cause, true));
        }
        let failure = trial
            .failures
            .into_iter()
            .find(|failure| !failure.depends_on_others)?;
        cause.get_or_insert(failure.cause);
    }
    // An operation may need what another rule adds, or what only some pods have.
    Some((cause?, rule.required.is_empty() && !has_operations))
}

/// The containers and volumes that a rule may add.
#[derive(Default)]
struct Added {
    named: Vec<Addition>,
    /// An expression, a policy or `inherit` may add any.
    any_container: bool,
    any_volume: bool,
}

impl Added {
    fn by(rule: &Definition) -> Self {
        let mut added = Self::default();
        for action in &rule.actions {
            added.any_container |= matches!(action, Action::Policy(_));
            added.any_volume |= match action {
                Action::Inherit(inherit) => inherit.volume_mounts.patterns().next().is_some(),
                action => matches!(action, Action::Policy(_)),
            };
        }
        let caches = rule
            .caches
            .iter()
            .map(|cache| format!("cache-{}", cache.pool.name));
        added.named.extend(caches.map(Addition::Volume));
        rule.outlines().for_each(|pod| added.note(&pod));
        added
    }

    fn note(&mut self, outline: &Value) {
        let spec = &outline["spec"];
        let is_computed = |list: &Value| {
            *spec == true
                || *list == true
                || list
                    .items()
                    .iter()
                    .any(|entry| *entry == true || entry["name"] == true)
        };
        self.any_volume |= is_computed(&spec["volumes"]);
        self.any_container |= pod::CONTAINER_LISTS
            .iter()
            .any(|list| is_computed(&spec[list]));
        let name = |entry: &Value| entry["name"].text().to_owned();
        self.named.extend(
            spec["volumes"]
                .items()
                .iter()
                .map(name)
                .map(Addition::Volume),
        );
        let with_images =
            pod::containers(outline).filter(|container| !container["image"].is_null());
        self.named
            .extend(with_images.map(name).map(Addition::Container));
    }

    fn mend(&self, lacks: &mut BTreeSet<Addition>) {
        for addition in &self.named {
            lacks.remove(addition);
        }
        if self.any_container || self.any_volume {
            lacks.retain(|lack| match lack {
                Addition::Container(_) => !self.any_container,
                Addition::Volume(_) => !self.any_volume,
            });
        }
    }
}
