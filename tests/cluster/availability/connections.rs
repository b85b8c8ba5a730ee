//! The connections that podtailor makes to the API server.

use std::{fs, net::SocketAddr};

use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpListener, TcpStream},
};

use crate::harness::{Cluster, Podtailor, Run, until, unused_address, yaml};

const NAMESPACES: usize = 12;

#[tokio::test]
async fn watches_are_shared_and_a_proxy_is_used_unless_it_is_ruled_out() {
    let cluster = Cluster::start().await;
    pods_and_nodes_have_one_watch_each_whatever_the_number_of_namespaces(&cluster).await;
    commands_mind_https_proxy_and_no_proxy(&cluster).await;
}

/// The API server's own count of open watches on a resource.
async fn watches_of(cluster: &Cluster, resource: &str) -> f64 {
    let metrics = cluster.kubectl(&["get", "--raw", "/metrics"]).await;
    let parts = [
        "apiserver_longrunning_requests{",
        &format!("resource=\"{resource}\""),
        "verb=\"WATCH\"",
    ];
    let lines = metrics
        .lines()
        .filter(|line| parts.iter().all(|part| line.contains(part)));
    lines
        .map(|line| line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap())
        .sum()
}

async fn pods_and_nodes_have_one_watch_each_whatever_the_number_of_namespaces(cluster: &Cluster) {
    let before = watches_of(cluster, "pods").await;
    let namespaces: Vec<_> = (0..NAMESPACES)
        .map(|number| format!("ci-{number}"))
        .collect();
    let values = json!({"caches": {"enabled": true}, "runnerNamespaces": namespaces});
    let podtailor = Podtailor::setup().values(values).start(cluster).await;
    let replica = podtailor.replica(0);
    for label in ["runners", "cache-nodes", "tls-secret", "cache-claims/ci-3"] {
        let series = format!("podtailor_watch_staleness_seconds{{watch=\"{label}\"}}");
        until(label, async || replica.metric(&series).await == Some(0.0)).await;
    }
    // Runners, legacy runners, the hooks' pods and step Jobs' pods have different labels, and no
    // selector has an "or".
    let added = watches_of(cluster, "pods").await - before;
    assert!((1.0..=4.0).contains(&added), "{added}");
}

async fn commands_mind_https_proxy_and_no_proxy(cluster: &Cluster) {
    let kubeconfig = yaml(&fs::read_to_string(cluster.dir().join("kubeconfig")).unwrap());
    let server = kubeconfig["clusters"][0]["cluster"]["server"]
        .as_str()
        .unwrap();
    let api: SocketAddr = server.trim_start_matches("https://").parse().unwrap();
    let list_caches = async |proxy: SocketAddr, no_proxy: String| {
        let mut command = cluster.command(env!("CARGO_BIN_EXE_podtailor"));
        command
            .arg("caches")
            .env("HTTPS_PROXY", format!("http://{proxy}"));
        command
            .env("NO_PROXY", no_proxy)
            .env_remove("no_proxy")
            .try_run()
            .await
    };

    let proxy = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let through = list_caches(proxy.local_addr().unwrap(), "example.com".into());
    let (listed, request) = tokio::join!(through, tunnel(&proxy, api));
    listed.unwrap();
    assert!(request.starts_with(&format!("CONNECT {api} ")), "{request}");

    let dead = unused_address();
    list_caches(dead, api.ip().to_string()).await.unwrap();
    let error = list_caches(dead, "example.com".into()).await.unwrap_err();
    assert!(error.contains("cannot list claims"), "{error}");
}

/// Serves one CONNECT, always to `api`, and returns its request.
async fn tunnel(proxy: &TcpListener, api: SocketAddr) -> String {
    let (mut client, mut request) = (
        BufReader::new(proxy.accept().await.unwrap().0),
        String::new(),
    );
    while !request.ends_with("\r\n\r\n") {
        assert_ne!(client.read_line(&mut request).await.unwrap(), 0);
    }
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
    let mut server = TcpStream::connect(api).await.unwrap();
    copy_bidirectional(&mut client, &mut server).await.ok();
    request
}
