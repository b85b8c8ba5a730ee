//! The manual's page on teams, and each refusal in the form that ARC and the hooks act on.

use std::fs;

use serde_json::{Value, json};

use crate::harness::{
    Cluster, NAMESPACE, Podtailor, RUNNER_NAMESPACE, Runner, eventually, project_path, recording,
    rules_config_map, yaml,
};

const TEAMS: [&str; 2] = ["team-web", "team-ml"];

fn merging(name: &str, spec: &str) -> String {
    format!("rules: [{{name: {name}, mutate: {{patchStrategicMerge: {{spec: {spec}}}}}}}]")
}

/// The ConfigMaps and Namespaces that the page has the reader apply.
fn manual() -> Vec<Value> {
    let page = fs::read_to_string(project_path("docs/teams.md")).unwrap();
    let blocks = page
        .split("```yaml\n")
        .skip(1)
        .map(|rest| rest.split("```").next().unwrap());
    blocks.map(yaml).collect()
}

#[tokio::test]
async fn two_teams_keep_their_own_rules_within_the_operators_limits() {
    let cluster = Cluster::start().await;
    let blocks = manual();
    let podtailor = Podtailor::setup()
        .values(blocks[0].clone())
        .start(&cluster)
        .await;
    let limits = fs::read_to_string(project_path("examples/team-limits.yaml")).unwrap();
    podtailor.save(&yaml(&limits)).await;
    for team in TEAMS {
        cluster.add_runner_namespace(team).await;
        let label = json!({"metadata": {"labels": {"podtailor.dev/tenant": "true"}}});
        cluster.patch("Namespace", "", team, &label).await;
    }
    for config_map in blocks.iter().filter(|block| block["kind"] == "ConfigMap") {
        podtailor.save(config_map).await;
    }
    let (web, ml) = (
        Runner::named("web")
            .namespace(TEAMS[0])
            .create(&cluster)
            .await,
        Runner::named("ml")
            .namespace(TEAMS[1])
            .create(&cluster)
            .await,
    );
    for (runner, memory) in [(&web, "8Gi"), (&ml, "1Gi")] {
        let pod = runner
            .dry_run(&runner.recording("hooks-0.8.1-workflow"))
            .await;
        assert_eq!(
            pod["spec"]["containers"][0]["resources"]["requests"]["memory"],
            memory
        );
    }

    cluster.apply_yaml("{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: urgent}, value: 9}").await;
    for (spec, refusal) in [
        (
            "{containers: [{name: $job, resources: {limits: {nvidia.com/gpu: 8}}}]}",
            "at most one GPU",
        ),
        (
            "{containers: [{name: $job, resources: {requests: {cpu: 64}}}]}",
            "at most 16 CPUs, not 64",
        ),
        (
            "{containers: [{name: $job, securityContext: {privileged: true}}]}",
            "may not be privileged",
        ),
        ("{priorityClassName: urgent}", "the only priority class"),
    ] {
        let greedy = rules_config_map(TEAMS[1], "zz-greedy", &merging("greedy", spec));
        let warnings = cluster
            .try_apply(&greedy)
            .await
            .unwrap()
            .warnings
            .join("\n");
        assert!(
            warnings.contains("the rule team-limits of podtailor/team-limits"),
            "{warnings}"
        );
        podtailor.save(&greedy).await;
        let denial = ml
            .try_dry_run(&ml.recording("hooks-0.8.1-workflow"))
            .await
            .unwrap_err();
        assert!(
            denial.contains(refusal) && denial.contains("greedy"),
            "{denial}"
        );
    }
    web.create(&web.recording("hooks-0.8.1-workflow")).await;

    what_can_never_work_is_refused_when_it_is_saved(&cluster).await;
    a_refused_runner_gets_a_code_on_which_arc_tries_again(&cluster, &podtailor).await;
    a_denied_step_is_refused_as_a_job_and_never_gets_in_later(&cluster, &podtailor).await;
}

async fn what_can_never_work_is_refused_when_it_is_saved(cluster: &Cluster) {
    let invalid_name = fs::read_to_string(project_path("tests/rules/invalid-name.yaml")).unwrap();
    for (text, suggestion) in [
        (
            merging(
                "a",
                "{containers: [{name: $job, resources: {requests: {memroy: 1Gi}}}]}",
            ),
            "did you mean `memory`?",
        ),
        (
            merging("a", "{containers: [{name: $*, $patch: delete}]}"),
            "fails on every pod",
        ),
        (invalid_name, "did you mean `pip-cache`?"),
    ] {
        let mut config_map = rules_config_map(NAMESPACE, "typo", &text);
        config_map["metadata"]["annotations"] = json!({"podtailor.dev/scale-sets": "*"});
        let refusal = cluster.try_apply(&config_map).await.unwrap_err();
        assert!(
            refusal.contains("can never work") && refusal.contains(suggestion),
            "{refusal}"
        );
    }
}

/// ARC fails a runner for good on a 403 or a 422.
async fn a_refused_runner_gets_a_code_on_which_arc_tries_again(
    cluster: &Cluster,
    podtailor: &Podtailor,
) {
    let pods = kube::Api::<k8s_openapi::api::core::v1::Pod>::namespaced(
        cluster.client(),
        RUNNER_NAMESPACE,
    );
    let runner = serde_json::from_value(recording("runner")).unwrap();
    for keys in [
        "deny: closed",
        "validations: [{expression: 'false'}]",
        "mutate: {patchStrategicMerge: {spec: {hostname: '${{ object.metadata.labels.absent }}'}}}",
    ] {
        podtailor
            .save_rules(
                "runners",
                &format!("rules: [{{name: r, match: {{pods: runner}}, {keys}}}]"),
            )
            .await;
        let Err(kube::Error::Api(status)) = pods
            .create(&kube::api::PostParams::default(), &runner)
            .await
        else {
            panic!("{keys}: not refused");
        };
        assert!(
            status.code == 503 && status.message.contains("rule r: "),
            "{status:?}"
        );
    }
    podtailor.save_rules("runners", "rules: []").await;
}

async fn a_denied_step_is_refused_as_a_job_and_never_gets_in_later(
    cluster: &Cluster,
    podtailor: &Podtailor,
) {
    podtailor
        .save_rules(
            "steps",
            "rules: [{name: r, match: {pods: step, scaleSets: '*'}, deny: no steps}]",
        )
        .await;
    let runner = Runner::named("stepper").create(cluster).await;
    let refusal = runner
        .try_create(&runner.recording("hooks-0.7.0-step-job"))
        .await
        .unwrap_err();
    assert!(refusal.ends_with("rule r: no steps"), "{refusal}");

    // As the Job controller would send it, for a Job that got in while podtailor was down.
    let mut pod = runner.recording("hooks-0.7.0-step-pod");
    pod["metadata"]["labels"]["runner-pod"] = "stepper".into();
    let job = "stepper-step-0b74d356";
    pod["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "batch/v1", "kind": "Job", "name": job, "uid": "1"}]);
    runner.finish().await;
    eventually(
        "the step is refused for want of its runner",
        async || match cluster.try_dry_run(&pod).await {
            Err(refusal) if refusal.contains("the runner pod stepper was not found") => Ok(()),
            Err(refusal) => Err(refusal),
            Ok(admitted) => panic!("{admitted:?}"),
        },
    )
    .await;
}
