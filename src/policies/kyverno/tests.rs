//! What is easier to see here than through the binary. The cases in `tests/kyverno/` cover the rest.

mod expressions;
mod limits;
mod loading;

use serde_json::{Value, json};

use super::{Error, Request, Rule, Verdict, load};

fn pod() -> Value {
    json!({
        "metadata": {"name": "build", "namespace": "ci", "labels": {"team": "ml"}},
        "spec": {"containers": [
            {"name": "job", "image": "node", "env": [{"name": "TOKEN", "value": "hunter2"}]},
            {"name": "redis", "image": "localhost:5000/acme/redis:7@sha256:ab"},
        ]},
    })
}

/// A ClusterPolicy of one rule, which takes every Pod unless it says otherwise.
fn policy(mut rule: Value) -> Value {
    rule["name"] = "rule".into();
    if rule["match"].is_null() {
        rule["match"] = json!({"resources": {"kinds": ["Pod"]}});
    }
    json!({
        "apiVersion": "kyverno.io/v1",
        "kind": "ClusterPolicy",
        "metadata": {"name": "policy"},
        "spec": {"rules": [rule]},
    })
}

fn compile(rule: Value) -> Result<Rule, String> {
    let (mut rules, findings) = load(&policy(rule));
    rules.pop().ok_or_else(|| findings[0].message.clone())
}

fn apply(rule: &Rule, pod: &mut Value, user_info: &Value) -> Result<Verdict, Error> {
    let original = pod.clone();
    let request = Request {
        without_tenants: None,
        namespace: "ci",
        user_info,
        original: &original,
        context: &crate::model::context::Given::default(),
        now: std::time::SystemTime::now(),
        tenant: None,
        runner: None,
        job: None,
        writes: &crate::patch::writes::Writes::default(),
        warnings: &std::cell::RefCell::default(),
    };
    let verdict = rule.apply(pod, &request);
    assert_eq!(matches!(verdict, Ok(Verdict::Applied)), *pod != original);
    verdict
}

/// The resulting pod, or what went wrong at load or at run time.
fn run(rule: Value) -> Result<Value, String> {
    let mut pod = pod();
    apply(&compile(rule)?, &mut pod, &Value::Null).map_err(|error| error.to_string())?;
    Ok(pod)
}

fn evaluate(expression: &str) -> Result<Value, String> {
    let patch = json!({"result": format!("{{{{ {expression} }}}}")});
    run(json!({"mutate": {"patchStrategicMerge": patch}})).map(|pod| pod["result"].clone())
}

#[test]
fn subjects_and_the_service_account_come_from_the_requester() {
    let rule = compile(json!({
        "match": {"subjects": [{"kind": "ServiceAccount", "namespace": "ci", "name": "arc-*"}]},
        "exclude": {"subjects": [{"kind": "Group", "name": "admins"}]},
        "mutate": {"patchStrategicMerge": {"by": "{{serviceAccountNamespace}}/{{serviceAccountName}}"}},
    }))
    .unwrap();
    let by = |user_info: Value| {
        let mut pod = pod();
        match apply(&rule, &mut pod, &user_info).unwrap() {
            Verdict::Applied => pod["by"].as_str().unwrap().to_owned(),
            Verdict::Skipped(reason) => reason,
        }
    };
    let runner = "system:serviceaccount:ci:arc-gpu";
    assert_eq!(by(json!({"username": runner})), "ci/arc-gpu");
    assert_eq!(
        by(json!({"username": "someone"})),
        "`match` differs in `subjects`"
    );
    assert_eq!(
        by(json!({"username": runner, "groups": ["admins"]})),
        "`exclude` takes the pod"
    );
    assert_eq!(
        by(Value::Null),
        "/",
        "offline, subjects match and do not exclude"
    );
}

#[test]
fn a_namespace_selector_reads_the_name_label() {
    let takes = |name: &str| {
        let selector = json!({"matchLabels": {"kubernetes.io/metadata.name": name}});
        let rule = json!({
            "match": {"resources": {"namespaceSelector": selector}},
            "mutate": {"patchStrategicMerge": {"taken": true}},
        });
        run(rule).unwrap() != pod()
    };
    assert!(takes("ci"));
    assert!(!takes("prod"));
}

#[test]
fn errors_hold_no_value_of_the_pod() {
    let secret = "request.object.spec.containers[0].env[0].value";
    let patch = format!("- {{op: replace, path: '/{{{{ {secret} }}}}', value: 1}}");
    let results = [
        evaluate(&format!("abs({secret})")),
        evaluate(&format!("to_boolean({secret})")),
        evaluate(&format!("parse_json({secret})")),
        evaluate(&format!("request.object.{{{{ {secret} }}}}")),
        evaluate(&format!("{{{{ {secret} }}}}(@)")),
        evaluate(&format!("regex_match('({{{{ {secret} }}}}', '')")),
        run(json!({"mutate": {"patchesJson6902": patch}})),
    ];
    for result in results {
        let error = result.unwrap_err();
        assert!(
            error.starts_with("cannot") && !error.contains("hunter2"),
            "{error}"
        );
    }
}
