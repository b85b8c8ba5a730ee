//! A validation refuses all that `deny` does, and as early.

use serde_json::{Value, json};

use crate::harness::{Api, NAMESPACE, RUNNER_NAMESPACE, Replica, Runner, WORKFLOW_POD, eventually};

const DENY: &str = "preconditions: \"job.repository == 'acme/trainer'\", deny: not today";
const VALIDATION: &str = "validations: [{expression: \"job.repository != 'acme/trainer' || object.spec.containers.all(c, c.image.startsWith('registry.example/'))\", message: not today}]";
const CLAIM: &str = "podtailor-c-1";

fn permitted_runner(api: &Api) -> Runner {
    Runner::named("permitted")
        .job(json!({"jobRepositoryName": "acme/web"}))
        .put(api)
}

async fn a_steps_job_is_refused_by(guard: &str) {
    let api = Api::start().await;
    api.put_rules(
        NAMESPACE,
        &format!("rules: [{{name: guard, match: {{pods: step}}, {guard}}}]"),
    );
    let (refused, permitted) = (Runner::named("refused").put(&api), permitted_runner(&api));
    let replica = Replica::start(&api, &[]).await;
    let admit = async |runner: &Runner| replica.admit(&runner.review("hooks-0.7.0-step-job")).await;
    let refusal = admit(&refused).await.unwrap_err();
    assert!(refusal.contains("not today"), "{refusal}");
    admit(&permitted).await.unwrap();
}

#[tokio::test]
async fn deny_refuses_a_steps_job() {
    a_steps_job_is_refused_by(DENY).await;
}

#[tokio::test]
async fn a_validation_refuses_a_steps_job() {
    a_steps_job_is_refused_by(VALIDATION).await;
}

#[tokio::test]
async fn a_validation_of_what_a_limit_range_may_give_waits_for_the_steps_pod() {
    let api = Api::start().await;
    let checks = [
        "has(c.resources.requests)",
        "c.?resources.?limits.hasValue()",
        "size(c.resources) > 0",
        "c.resources != {}",
    ];
    let checks =
        checks.map(|it| json!({"expression": format!("object.spec.containers.all(c, {it})")}));
    api.put_rules(
        NAMESPACE,
        &json!({"rules": [{"name": "sized", "validations": checks}]}).to_string(),
    );
    let runner = Runner::named("a").put(&api);
    let replica = Replica::start(&api, &[]).await;
    replica
        .admit(&runner.review("hooks-0.7.0-step-job"))
        .await
        .unwrap();
    replica
        .admit(&runner.review(WORKFLOW_POD))
        .await
        .unwrap_err();
}

fn put_spare_claim(api: &Api) {
    api.put(&json!({
        "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "volume"},
        "spec": {"claimRef": {"namespace": RUNNER_NAMESPACE, "name": CLAIM}, "capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"]},
        "status": {"phase": "Bound"},
    }));
    let labels = json!({"podtailor.dev/cache": "c", "app.kubernetes.io/managed-by": "podtailor"});
    api.put(&json!({
        "apiVersion": "v1", "kind": "PersistentVolumeClaim",
        "metadata": {"name": CLAIM, "namespace": RUNNER_NAMESPACE, "labels": labels},
        "spec": {"resources": {"requests": {"storage": "1Gi"}}, "volumeName": "volume"},
        "status": {"phase": "Bound"},
    }));
}

async fn no_claim_is_taken_by_a_pod_refused_by(guard: &str) {
    let api = Api::start().await;
    let cache = "{name: cache, caches: [{name: c, mountPath: /c, size: 1Gi, maxVolumes: 1}]}";
    api.put_rules(
        NAMESPACE,
        &format!("rules: [{cache}, {{name: guard, {guard}}}]"),
    );
    put_spare_claim(&api);
    let (refused, permitted) = (Runner::named("refused").put(&api), permitted_runner(&api));
    let replica = Replica::start(&api, &["--caches", "--runner-namespace=arc-runners"]).await;
    let caches = |mut pod: Value| pod["metadata"]["annotations"]["podtailor.dev/caches"].take();
    let mut dry_run = permitted.review(WORKFLOW_POD);
    dry_run["request"]["dryRun"] = true.into();
    eventually("the claim is on offer", async || {
        let got = caches(replica.admit(&dry_run).await.unwrap());
        (got == "c=cold").then_some(()).ok_or(got)
    })
    .await;

    let refusal = replica
        .admit(&refused.review(WORKFLOW_POD))
        .await
        .unwrap_err();
    assert!(refusal.contains("not today"), "{refusal}");
    for claim in api.writes("persistentvolumeclaims") {
        for name in ["podtailor.dev/holder", "podtailor.dev/key"] {
            assert!(claim["metadata"]["annotations"][name].is_null(), "{claim}");
        }
    }
    assert_eq!(
        caches(replica.create(&permitted.review(WORKFLOW_POD)).await),
        "c=cold"
    );
    let claim = api.get("persistentvolumeclaims", RUNNER_NAMESPACE, CLAIM);
    assert_eq!(
        claim["metadata"]["annotations"]["podtailor.dev/holder"],
        "permitted"
    );
}

#[tokio::test]
async fn a_denied_pod_takes_no_claim() {
    no_claim_is_taken_by_a_pod_refused_by(DENY).await;
}

#[tokio::test]
async fn a_pod_that_fails_a_validation_takes_no_claim() {
    no_claim_is_taken_by_a_pod_refused_by(VALIDATION).await;
}
