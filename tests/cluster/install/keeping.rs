//! What users stored outlives an upgrade and a removal, by Helm, kubectl or Argo CD.

use serde_json::{Value, json};

use super::{RULES, helm_upgrade};
use crate::doctor::report;
use crate::harness::{Cluster, NAMESPACE, Run, rules_config_map};

const KEPT: [(&str, &str, &str); 4] = [
    ("Namespace", "", NAMESPACE),
    ("PersistentVolumeClaim", NAMESPACE, "podtailor-history"),
    ("ConfigMap", NAMESPACE, "podtailor-last-good"),
    ("ConfigMap", NAMESPACE, "podtailor-rules"),
];

async fn assert_kept(cluster: &Cluster, objects: &[(&str, &str, &str)]) {
    for (kind, namespace, name) in objects {
        let object = cluster.get(kind, namespace, name).await;
        assert!(object["metadata"]["deletionTimestamp"].is_null(), "{name}");
    }
    let rules = cluster.get("ConfigMap", NAMESPACE, "podtailor-rules").await;
    assert_eq!(rules["data"]["rules.yaml"], RULES);
    assert_eq!(rules["metadata"]["labels"]["podtailor.dev/rules"], "true");
}

#[tokio::test]
async fn helm_deletes_only_what_the_values_can_give_again() {
    let cluster = Cluster::start().await;
    let upgrade = async |flags: &[&str]| {
        helm_upgrade(&cluster, &[&["--set=history.enabled=true"], flags].concat()).await
    };
    for rules in ["--set=rules[0].name=a", "--set=rules=rules: [<é>]"] {
        upgrade(&[rules]).await.unwrap();
        upgrade(&[]).await.unwrap();
        let left = cluster.find("ConfigMap", NAMESPACE, "podtailor-rules");
        assert_eq!(left.await, None);
    }

    // The release owns a Namespace that nothing protects, and a ConfigMap that was edited by hand.
    let rules = "--set=rules[0].name=a";
    let owning = [rules, "--set=createNamespace=true", "--take-ownership"];
    upgrade(&owning).await.unwrap();
    let unprotect = json!({"metadata": {"annotations": {"helm.sh/resource-policy": null}}});
    cluster.patch("Namespace", "", NAMESPACE, &unprotect).await;
    let said = report(&cluster, &[]).await.unwrap_err();
    assert!(said.contains("could prune the namespace"), "{said}");
    let edit = json!({"data": {"rules.yaml": RULES}});
    (cluster.patch("ConfigMap", NAMESPACE, "podtailor-rules", &edit)).await;
    for _ in 0..2 {
        upgrade(&[]).await.unwrap();
        assert_kept(&cluster, &KEPT).await;
    }
    let said = report(&cluster, &[]).await.unwrap_err();
    assert!(!said.contains("could prune the namespace"), "{said}");
    let refusal = upgrade(&[rules]).await.unwrap_err();
    assert!(refusal.contains("edited by hand"), "{refusal}");

    (cluster.helm(&["uninstall", "podtailor", "-n", NAMESPACE])).await;
    assert_kept(&cluster, &KEPT).await;
    upgrade(&[]).await.unwrap();
    assert_kept(&cluster, &KEPT).await;
}

#[tokio::test]
async fn kubectl_and_argo_cd_leave_rules_and_history() {
    let cluster = Cluster::start().await;
    let flags = "template podtailor manifests/chart --namespace podtailor --set \
        createNamespace=true,history.enabled=true,headroom.enabled=true,runnerNamespaces={arc-runners}";
    let template = async |more: &str| {
        let mut helm = cluster.command("helm");
        helm.args(flags.split(' ')).arg(more).run().await
    };
    let file = cluster.dir().join("rendered.yaml");
    std::fs::write(&file, template("--no-hooks").await).unwrap();
    let file = file.to_str().unwrap();
    cluster.kubectl(&["apply", "-f", file]).await;
    (cluster.apply(&rules_config_map(NAMESPACE, "podtailor-rules", RULES))).await;
    cluster.kubectl(&["apply", "-f", file]).await;

    // Argo CD deletes all that is not marked, and only then creates the hooks.
    let for_argo_cd = template("--set=headroom.uninstallHook=always").await;
    let objects: Vec<Value> = serde_saphyr::from_multiple(&for_argo_cd).unwrap();
    let annotation = |object: &Value, key: &str| object["metadata"]["annotations"][key].clone();
    for object in &objects {
        let text = |field: &str| object["metadata"][field].as_str().unwrap_or_default();
        if annotation(object, "argocd.argoproj.io/sync-options") != "Prune=false,Delete=false" {
            let kind = object["kind"].as_str().unwrap();
            cluster.delete(kind, text("namespace"), text("name")).await;
        }
    }
    let is_hook = |object: &&Value| annotation(object, "helm.sh/hook") == "post-delete";
    for hook in objects.iter().filter(is_hook) {
        cluster.create(hook).await;
    }
    cluster.get("Job", NAMESPACE, "podtailor-ungate").await;
    assert_kept(&cluster, &KEPT).await;

    let delete = ["delete", "--wait=false", "--ignore-not-found"];
    let unmarked = ["-f", file, "--selector=!podtailor.dev/keep"];
    cluster.kubectl(&[&delete[..], &unmarked].concat()).await;
    assert_kept(&cluster, &KEPT).await;

    cluster.kubectl(&["apply", "-k", "manifests"]).await;
    (cluster.kubectl(&[&delete[..], &["-k", "manifests"]].concat())).await;
    assert_kept(&cluster, &KEPT[..2]).await;
}
