//! What a runner gets for its job, and the facts that it reports.

use serde_json::json;

use super::*;

#[test]
fn a_runners_own_hook_is_kept_for_the_script_and_a_second_call_changes_nothing() {
    let mut runner = built_in("runner");
    runner["spec"]["containers"][0]["env"] =
        json!([{"name": "ACTIONS_RUNNER_HOOK_JOB_STARTED", "value": "/own.sh"}]);
    runner["metadata"]["annotations"]["podtailor.dev/job"] = "forged".into();
    let equip = |pod| {
        run("[{name: r, report: true}]", pod, Given::default())
            .result
            .unwrap()
    };
    let equipped = equip(&runner);
    let env = crate::model::pod::literal_env(&equipped["spec"]["containers"][0]);
    assert_eq!(env["PODTAILOR_OWN_HOOK_STARTED"], "/own.sh");
    assert_eq!(
        env["ACTIONS_RUNNER_HOOK_JOB_STARTED"],
        "/podtailor/report/started.js"
    );
    assert!(!equipped.to_string().contains("forged"));
    assert_eq!(equip(&equipped), equipped);
}

#[test]
fn a_rule_that_needs_the_report_refuses_a_job_without_one() {
    let rules = "[{name: r, match: {events: push}, mutate: {patchStrategicMerge: {spec: {hostname: '${{ job.actor }}'}}}}]";
    let pod = built_in("workflow-0.8");
    assert!(
        run(rules, &pod, with_runner())
            .denial()
            .contains("report: true")
    );
    let mut given = with_runner();
    (given.job.event, given.job.actor) = (Some("push".into()), Some("example".into()));
    assert_eq!(run(rules, &pod, given).spec()["hostname"], "example");
}
