//! The engine's behaviour, from the text of a rule to the resulting pod.

mod budget;
mod checking;
mod doubt;
mod equipping;
mod failing;
mod inheriting;
mod matching;
mod merging;
mod owners;
mod placing;
mod sizing;
mod steps;
mod templates;
mod tenants;
mod validating;

use serde_json::Value;

use super::{
    Ruling, Verdict,
    offline::scenario::{self, Given, Scenario},
};
use crate::{
    model::facts::Job,
    rules::{self, RuleSet},
    text::{diagnostic, yaml},
};

pub fn parse(text: &str) -> Value {
    yaml::documents(text).unwrap()[0].to_json()
}

pub fn built_in(name: &str) -> Value {
    scenario::built_in(name).unwrap()
}

pub fn rule_set(text: &str) -> RuleSet {
    let loaded = rules::load_text(text);
    assert!(
        !loaded.is_broken(),
        "{}",
        diagnostic::reports(&loaded.problems)
    );
    RuleSet::new(&loaded.groups, &[])
}

/// The built-in runner, running a job of `acme/trainer`.
pub fn with_runner() -> Given {
    let job = Job {
        repository: "acme/trainer".into(),
        workflow: "ci.yml".into(),
        workflow_ref: "refs/heads/main".into(),
        name: "test [gpu]".into(),
        run_id: 7,
        ..Job::default()
    };
    Given {
        objects: vec![built_in("runner")],
        job,
        ..Given::default()
    }
}

#[derive(Debug)]
pub struct Seen {
    /// The pod as it would be stored, or the denial.
    pub result: Result<Value, String>,
    pub applied: Vec<String>,
    pub warnings: Vec<String>,
}

impl Seen {
    fn of(outcome: Ruling<'_>, arrived: &Value) -> Self {
        let applied = outcome
            .applied()
            .map(|rule| rule.name.to_string())
            .collect();
        let result = match outcome.verdict {
            Verdict::Unchanged => Ok(arrived.clone()),
            Verdict::Changed(pod) => Ok(pod),
            Verdict::Denied(denial) => Err(denial.to_string()),
        };
        Self {
            result,
            applied,
            warnings: outcome.warnings,
        }
    }

    pub fn spec(&self) -> &Value {
        &self.result.as_ref().unwrap()["spec"]
    }

    pub fn job(&self) -> &Value {
        &self.spec()["containers"][0]
    }

    pub fn denial(&self) -> &str {
        self.result.as_ref().unwrap_err()
    }

    pub fn warns(&self, part: &str) -> bool {
        self.warnings.iter().any(|warning| warning.contains(part))
    }
}

pub fn decide(rules: &RuleSet, pod: &Value, given: Given) -> Seen {
    let scenario = Scenario::new(pod.clone(), given).unwrap();
    Seen::of(scenario.decide(rules, false), &scenario.object)
}

/// `rules` is the list under `rules:`.
pub fn run(rules: &str, pod: &Value, given: Given) -> Seen {
    decide(&rule_set(&format!("rules: {rules}")), pod, given)
}

/// A workflow pod with this spec, and a `job` container if it names none.
pub fn pod_with(spec: &str) -> Value {
    let mut pod = parse(&format!(
        "{{metadata: {{name: r-workflow, labels: {{runner-pod: r}}}}, spec: {spec}}}"
    ));
    pod["spec"]
        .as_object_mut()
        .unwrap()
        .entry("containers")
        .or_insert(parse("[{name: job, image: i}]"));
    pod
}

/// Merges `patch` into `spec`.
pub fn merge(patch: &str, spec: &str) -> Seen {
    run(
        &format!("[{{name: r, mutate: {{patchStrategicMerge: {{spec: {patch}}}}}}}]"),
        &pod_with(spec),
        with_runner(),
    )
}

/// The namespace of the built-in pods, which in these tests is a tenant's.
pub const TENANT: &str = "arc-runners";

/// Each text is what one ConfigMap holds.
pub fn owned(tenants: &str, operators: &str) -> RuleSet {
    let groups = [(TENANT, tenants), ("podtailor", operators)].map(|(namespace, text)| {
        let loaded = rules::load_config_map(&rules::ConfigMap {
            namespace: namespace.to_owned(),
            name: "rules".to_owned(),
            data: [("rules.yaml".to_owned(), text.to_owned())].into(),
            ..rules::ConfigMap::default()
        });
        assert!(
            !loaded.is_broken(),
            "{}",
            diagnostic::reports(&loaded.problems)
        );
        loaded.groups
    });
    RuleSet::new(groups.iter().flatten(), &[TENANT.to_owned()])
}

/// A rule, in YAML's flow style, that merges `spec`. `keys` are its others.
pub fn merging(keys: &str, spec: &str) -> String {
    format!("{{name: {keys}, mutate: {{patchStrategicMerge: {{spec: {{{spec}}}}}}}}}")
}

/// A rule that gives the job's container these `resources`.
pub fn sizing(keys: &str, resources: &str) -> String {
    merging(
        keys,
        &format!("containers: [{{name: $job, resources: {{{resources}}}}}]"),
    )
}

/// Runs a tenant's rules and the operator's on a built-in pod.
pub fn contest(tenants: &[&str], operators: &[&str]) -> Seen {
    let [tenants, operators] =
        [tenants, operators].map(|rules| format!("rules: [{}]", rules.join(", ")));
    decide(
        &owned(&tenants, &operators),
        &built_in("workflow-0.8"),
        with_runner(),
    )
}
