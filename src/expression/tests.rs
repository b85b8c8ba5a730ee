//! Expressions as a rule's author meets them.

mod compile_errors;
mod fuzz;
mod language;
mod libraries;
mod limits;
mod templates;

use std::borrow::Cow;

use serde_json::{Value, json};

use super::{Scope, Template, Variable};

/// Stands wherever a workflow could put a secret.
const SECRET: &str = "hunter2";

/// Variables by their names.
struct Facts(Value);

impl Scope for Facts {
    fn variable(&self, variable: Variable) -> Option<Cow<'_, Value>> {
        self.0.get(variable.name()).map(Cow::Borrowed)
    }
}

/// A workflow pod whose runner was not found.
fn facts() -> Facts {
    let job_container = json!({
        "name": "job",
        "image": "docker.io/library/node:22",
        "env": [{"name": "TOKEN", "value": SECRET}],
    });
    Facts(json!({
        "object": {
            "metadata": {"name": "r-workflow", "labels": {"runner-pod": "r", "b": "2", "a": "1"}},
            "spec": {
                "priority": 7,
                "containers": [job_container, {"name": "redis", "image": "redis"}],
            },
        },
        "container": job_container,
        "env": {"SIZE": "large", "EMPTY": "", "TOKEN": SECRET, "PIN": "987654"},
        "scaleSet": "gpu-a100",
        "requests": {"cpu": "1500m", "memory": "2Gi"},
        "limits": {},
        "job": {
            "repository": "acme/trainer",
            "workflow": "ci.yml",
            "workflowRef": "refs/heads/main",
            "name": r#"a", "x": "${{ env.Y }}"#,
            "runId": 12_345_678_901_i64,
        },
    }))
}

fn whole(source: &str) -> String {
    format!("${{{{ {source} }}}}")
}

fn evaluate(source: &str) -> Result<Value, String> {
    let template = Template::compile(&whole(source));
    let template = template.unwrap_or_else(|error| panic!("{source}: {error}"));
    template.evaluate(&facts()).map_err(|e| e.to_string())
}

fn assert_results(cases: &[(&str, Value)]) {
    for (source, expected) in cases {
        assert_eq!(evaluate(source).as_ref(), Ok(expected), "{source}");
    }
}
