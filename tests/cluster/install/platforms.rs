//! The chart and `doctor` under GitOps tools and on managed clusters. Each platform is played by
//! what it does to the API.

use std::{
    fs,
    sync::atomic::{AtomicUsize, Ordering},
};

use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpListener, TcpStream},
};

use super::helm_upgrade;
use crate::doctor::report;
use crate::harness::{Cluster, NAMESPACE, Run, yaml};

const HEADROOM: &str = "--set=headroom.enabled=true,runnerNamespaces={arc-runners}";
const REGISTRATION: &str = "mutatingwebhookconfiguration/000-podtailor";

async fn upgrade(cluster: &Cluster, flags: &[&str]) -> Result<String, String> {
    helm_upgrade(cluster, &[&[HEADROOM], flags].concat()).await
}

async fn template(cluster: &Cluster, flags: &[&str]) -> String {
    let command = ["template", "podtailor", "manifests/chart", HEADROOM];
    let namespace = ["--namespace", NAMESPACE, "--set=createNamespace=true"];
    cluster
        .helm(&[&command, &namespace[..], flags].concat())
        .await
}

#[tokio::test]
async fn the_output_of_helm_template_can_be_applied_twice_with_two_tags() {
    let cluster = Cluster::start().await;
    let file = cluster.dir().join("rendered.yaml");
    for tag in ["--set=image.tag=first", "--set=image.tag=second"] {
        fs::write(&file, template(&cluster, &[tag]).await).unwrap();
        cluster
            .kubectl(&["apply", "-f", file.to_str().unwrap()])
            .await;
        assert_eq!(cluster.list("Job", "", "").await, Vec::<Value>::new());
    }
    let for_argo_cd = template(&cluster, &["--set=headroom.uninstallHook=always"]).await;
    assert!(for_argo_cd.contains("helm.sh/hook: post-delete"));
    let for_openshift = template(&cluster, &["--api-versions=security.openshift.io/v1"]).await;
    assert!(for_openshift.contains("--placeholder-user=none"));

    doctor_obeys_the_proxy_variables(&cluster).await;
}

async fn doctor_obeys_the_proxy_variables(cluster: &Cluster) {
    let kubeconfig = yaml(&fs::read_to_string(cluster.dir().join("kubeconfig")).unwrap());
    let server = kubeconfig["clusters"][0]["cluster"]["server"].as_str();
    let server = server.unwrap().trim_start_matches("https://");
    let proxy = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let tunnels = AtomicUsize::new(0);

    let tunnels_with = async |no_proxy: &str| {
        let mut doctor = cluster.command(env!("CARGO_BIN_EXE_podtailor"));
        let url = format!("http://{}", proxy.local_addr().unwrap());
        doctor.env("HTTPS_PROXY", url).env("NO_PROXY", no_proxy);
        let said = tokio::select! {
            said = doctor.arg("doctor").try_run() => said.unwrap_err(),
            () = tunnel(&proxy, server, &tunnels) => unreachable!(),
        };
        assert!(said.contains("sends podtailor workflow pods"), "{said}");
        tunnels.swap(0, Ordering::Relaxed)
    };
    assert!(tunnels_with("example.com").await > 0);
    assert_eq!(tunnels_with("127.0.0.0/8").await, 0);
}

/// An HTTP proxy that reaches only `server`.
async fn tunnel(proxy: &TcpListener, server: &str, tunnels: &AtomicUsize) {
    let mut open = tokio::task::JoinSet::new();
    loop {
        let mut client = BufReader::new(proxy.accept().await.unwrap().0);
        let mut head = String::new();
        while client.read_line(&mut head).await.unwrap() > "\r\n".len() {}
        assert!(head.starts_with(&format!("CONNECT {server} ")), "{head}");
        let mut upstream = TcpStream::connect(server).await.unwrap();
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
        tunnels.fetch_add(1, Ordering::Relaxed);
        open.spawn(async move { copy_bidirectional(&mut client, &mut upstream).await });
    }
}

#[tokio::test]
async fn helm_installs_and_upgrades_on_aks_and_on_a_cluster_that_cannot_resize() {
    let cluster = Cluster::start().await;
    let notes = upgrade(&cluster, &[]).await.unwrap();
    assert!(!notes.contains("cannot resize pods"), "{notes}");
    let hooks = ["get", "hooks", "podtailor", "-n", NAMESPACE];
    assert!(cluster.helm(&hooks).await.contains("kind: Job"));

    play_aks_enforcer(&cluster).await;
    upgrade(&cluster, &[]).await.unwrap();
    // As on the chart before this one.
    cluster
        .kubectl(&["annotate", REGISTRATION, "admissions.enforcer/disabled-"])
        .await;
    play_aks_enforcer(&cluster).await;
    let conflict = upgrade(&cluster, &[]).await.unwrap_err();
    assert!(conflict.contains("admissionsenforcer"), "{conflict}");
    upgrade(&cluster, &["--force-conflicts"]).await.unwrap();

    emulate_version(&cluster, "1.32").await;
    let rendered = template(&cluster, &["--kube-version=v1.32.9-eks-113cf36"]).await;
    assert!(rendered.contains("cannot resize pods"));
    let said = report(&cluster, &[]).await.unwrap_err();
    assert!(said.contains("warn  the cluster cannot resize"), "{said}");
}

/// AKS keeps each webhook from its own namespaces, unless the configuration opts out.
async fn play_aks_enforcer(cluster: &Cluster) {
    let stored = cluster
        .get("MutatingWebhookConfiguration", "", "000-podtailor")
        .await;
    if stored["metadata"]["annotations"]["admissions.enforcer/disabled"] == "true" {
        return;
    }
    let patch = json!([{
        "op": "add",
        "path": "/webhooks/0/namespaceSelector/matchExpressions/-",
        "value": {"key": "control-plane", "operator": "DoesNotExist"},
    }]);
    let (manager, patch) = ("--field-manager=admissionsenforcer", patch.to_string());
    cluster
        .kubectl(&["patch", REGISTRATION, manager, "--type=json", "-p", &patch])
        .await;
}

/// Restarts the API server with the features and defaults of an older release.
async fn emulate_version(cluster: &Cluster, version: &str) {
    let file = cluster.dir().join("api-flags");
    let flags = fs::read_to_string(&file).unwrap();
    let emulate = format!("--emulated-version={version}");
    let kept = flags.lines().filter(|flag| {
        !flag.starts_with("--feature-gates") && !flag.starts_with("--runtime-config")
    });
    fs::write(
        &file,
        kept.chain([&*emulate]).collect::<Vec<_>>().join("\n"),
    )
    .unwrap();
    cluster.stop_api_server().await;
    cluster.start_api_server().await;
}
