//! The complete installation of `docs/install.md`.

use std::fs;

use crate::harness::{Cluster, Podtailor, Runner, project_path, yaml};

fn read(path: &str) -> String {
    fs::read_to_string(project_path(path)).unwrap()
}

#[tokio::test]
async fn each_team_gets_its_own_rules_and_every_feature() {
    let cluster = Cluster::start().await;
    let values = yaml(&read("manifests/example/values.yaml"));
    let podtailor = Podtailor::setup().values(values).start(&cluster).await;
    let namespaces = project_path("manifests/example/namespaces.yaml");
    cluster
        .kubectl(&["apply", "-f", namespaces.to_str().unwrap()])
        .await;
    podtailor
        .save(&yaml(&read("examples/team-limits.yaml")))
        .await;
    for name in ["platform", "team-web", "team-ml"] {
        let rules = read(&format!("manifests/example/rules/{name}.yaml"));
        podtailor.save(&yaml(&rules)).await;
    }

    for (team, own_rule, memory) in [
        ("team-web", "browser-tests", "2Gi"),
        ("team-ml", "shared-memory", "1Gi"),
    ] {
        cluster.add_runner_namespace(team).await;
        let new = Runner::named("new").namespace(team).unscheduled();
        let equipped = new.create(&cluster).await.pod["spec"].to_string();
        for part in [
            "schedulingGates",
            "ACTIONS_RUNNER_HOOK_JOB_STARTED",
            "/podtailor/externals",
        ] {
            assert!(equipped.contains(part), "{part}: {equipped}");
        }
        let runner = Runner::named("placed")
            .namespace(team)
            .create(&cluster)
            .await;
        let pod = runner
            .create(&runner.recording("hooks-0.8.1-workflow"))
            .await;
        let notes = &pod["metadata"]["annotations"];
        assert!(
            notes["podtailor.dev/rules"]
                .as_str()
                .unwrap()
                .starts_with(own_rule),
            "{notes}"
        );
        assert_eq!(
            notes["podtailor.dev/caches"].is_string(),
            team == "team-web"
        );
        assert!(notes["podtailor.dev/history"].is_string());
        assert_eq!(
            pod["spec"]["containers"][0]["resources"]["requests"]["memory"],
            memory
        );
        assert!(
            pod["spec"]["volumes"]
                .to_string()
                .contains("/var/lib/podtailor/externals")
        );
    }
}
