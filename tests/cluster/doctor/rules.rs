//! The sections on rules, and on what they need of the cluster.

use serde_json::json;

use super::{doctor_says, fails, install, passes, rule_setting};
use crate::harness::{Cluster, NAMESPACE, RUNNER_NAMESPACE, rules_config_map};

#[tokio::test]
async fn it_finds_rules_that_are_unseen_broken_or_name_what_is_not_there() {
    let cluster = Cluster::start().await;
    let values = json!({"rulesNamespaces": ["team"], "webhook": {"validateRules": false}});
    let podtailor = install(&cluster, values, &[]).await;
    passes(
        &cluster,
        &[
            "warn  there are no rules",
            "warn  rules are not checked",
            "admitted unchanged",
        ],
    )
    .await;

    podtailor
        .save_rules(
            "gpu",
            &rule_setting(
                "gpu",
                "{serviceAccountName: trainer, priorityClassName: urgent}",
            ),
        )
        .await;
    fails(&cluster, &[
        "FAIL  the rule gpu of podtailor/gpu names the service account trainer, which is not in arc-runners",
        "kubectl create serviceaccount -n arc-runners trainer",
        "FAIL  the rule gpu of podtailor/gpu names the priority class urgent",
        "FAIL  a workflow pod in arc-runners was refused, not by podtailor",
    ])
    .await;
    cluster
        .add_service_account(RUNNER_NAMESPACE, "trainer")
        .await;
    cluster
        .kubectl(&["create", "priorityclass", "urgent", "--value=0"])
        .await;
    podtailor
        .save(&rules_config_map(
            "team",
            "own",
            &rule_setting("own", "{serviceAccountName: theirs}"),
        ))
        .await;
    passes(
        &cluster,
        &[
            "podtailor/gpu holds 1 rule",
            "theirs, but reaches no namespace with runners",
            "a workflow pod in arc-runners was patched by: gpu",
        ],
    )
    .await;
    doctor_says(&cluster, &["--runner-namespace=arc-runners,team,tema"], false, &[
        "warn  the rule gpu of podtailor/gpu names the service account trainer, which is not in team",
        "FAIL  the rule own of team/own names the service account theirs, which is not in team\n",
        "FAIL  the runner namespace tema does not exist",
    ])
    .await;

    podtailor
        .save_rules("deny", "rules: [{name: closed, deny: closed today}]")
        .await;
    passes(
        &cluster,
        &["warn  podtailor was reached, and refused", "closed today"],
    )
    .await;

    let mut mislabelled = rules_config_map(NAMESPACE, "mislabelled", "rules: []");
    mislabelled["metadata"]["labels"]["podtailor.dev/rules"] = "True".into();
    cluster.apply(&mislabelled).await;
    for name in ["identity-7b2f9tkm4g", "identity-hc5d86fg2t"] {
        cluster
            .apply(&rules_config_map(NAMESPACE, name, "rules: []"))
            .await;
    }
    cluster
        .apply(&rules_config_map("default", "astray", "rules: []"))
        .await;
    cluster
        .apply(&rules_config_map(
            NAMESPACE,
            "typo",
            &rule_setting("typo", "{nodeSelecter: {}}"),
        ))
        .await;
    fails(
        &cluster,
        &[
            "kubectl label --overwrite -n podtailor configmap mislabelled podtailor.dev/rules=true",
            "FAIL  default/astray is not read, since nothing watches default",
            "add default to rulesNamespaces",
            "FAIL  2 generations of the ConfigMap podtailor/identity are in force together",
            "FAIL  podtailor/typo is broken",
            "did you mean `nodeSelector`",
        ],
    )
    .await;
}
