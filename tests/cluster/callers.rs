//! Jobs cannot use the webhook, and whatever the API server calls through can.

use std::{fs, net::IpAddr};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::harness::{
    BUSYBOX, Cluster, NAMESPACE, Podtailor, RUNNER_NAMESPACE, Replica, Runner, eventually, node,
    project_path, recording, until,
};

const RULES: &str = "rules: [{name: proxy, inherit: {env: [https_proxy]}}]";
const PASSWORD: &str = "made-up-password";
const REFUSALS: &str = "podtailor_refused_connections_total";

fn pod(name: &str, changes: &Value) -> Value {
    let mut pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": RUNNER_NAMESPACE},
        "spec": {"nodeName": "node-a", "restartPolicy": "Never", "containers": [{"name": "job", "image": BUSYBOX}]},
    });
    json_patch::merge(&mut pod, changes);
    pod
}

fn labelled(key: &str, value: &str) -> Value {
    json!({"metadata": {"labels": {key: value}}})
}

/// What makes a pod a job's, for each kind of them.
fn kinds_of_job() -> [Value; 4] {
    let step = "gone-step-0123abcd";
    let mut step_pod = labelled("job-name", step);
    step_pod["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "batch/v1", "kind": "Job", "name": step, "uid": "1"}]);
    [
        labelled("actions-ephemeral-runner", "True"),
        labelled("actions-runner", ""),
        labelled("runner-pod", "gone"),
        step_pod,
    ]
}

/// Pods are plain objects here, and a loopback address stands in for each one's own.
struct Stage<'a> {
    cluster: &'a Cluster,
    replica: &'a Replica,
    /// For the workflow pod of a runner whose proxy has a password.
    review: Value,
}

impl Stage<'_> {
    async fn run(&self, name: &str, changes: &Value, addresses: &[&str]) {
        self.cluster.create(&pod(name, changes)).await;
        self.report(name, "Running", addresses).await;
    }

    async fn report(&self, name: &str, phase: &str, addresses: &[&str]) {
        let all: Vec<_> = addresses.iter().map(|ip| json!({"ip": ip})).collect();
        let status = json!({"status": {"phase": phase, "podIP": addresses[0], "podIPs": all}});
        let name = format!("{name}/status");
        (self.cluster.patch("Pod", RUNNER_NAMESPACE, &name, &status)).await;
    }

    async fn post(&self, client: &reqwest::Client, path: &str) -> reqwest::Result<Value> {
        let url = format!("https://127.0.0.1:{}{path}", self.replica.address.port());
        let response = client.post(url).json(&self.review).send().await?;
        response.error_for_status()?.json().await
    }

    async fn learns_password(&self, client: &reqwest::Client) -> bool {
        let Ok(answer) = self.post(client, "/mutate").await else {
            return false;
        };
        let patch = BASE64_STANDARD.decode(answer["response"]["patch"].as_str().unwrap());
        let patch = String::from_utf8(patch.unwrap()).unwrap();
        assert!(patch.contains(PASSWORD), "{patch}");
        true
    }

    async fn serves(&self, address: &str) -> bool {
        self.learns_password(&client_at(address)).await
    }

    async fn every_kind_of_job_is_refused(&self) {
        for (number, kind) in kinds_of_job().iter().enumerate() {
            let (name, address) = (format!("job-{number}"), format!("127.1.{number}.1"));
            self.run(&name, kind, &[&address]).await;
            assert!(!self.serves(&address).await, "{kind}");
        }
        let validation = self.post(&client_at("127.1.1.1"), "/validate").await;
        assert!(validation.is_err());
        assert_eq!(self.replica.metric(REFUSALS).await, Some(5.0));
        let log = self.replica.log();
        assert_eq!(log.matches("refused a connection").count(), 1, "{log}");
        assert!(log.contains("arc-runners/job-0"), "{log}");
    }

    async fn a_deleted_job_is_refused_until_a_tunnel_has_its_address(&self) {
        self.cluster.delete("Pod", RUNNER_NAMESPACE, "job-3").await;
        assert!(!self.serves("127.1.3.1").await);
        self.run("tunnel", &json!({}), &["127.1.3.1"]).await;
        assert!(self.serves("127.1.3.1").await);
    }

    async fn a_node_and_the_heir_of_a_finished_job_are_served(&self, job: &Value) {
        let mut on_host = job.clone();
        on_host["spec"] = json!({"hostNetwork": true});
        self.run("on-host", &on_host, &["127.2.0.1"]).await;
        assert!(self.serves("127.2.0.1").await);

        self.report("job-2", "Succeeded", &["127.1.2.1"]).await;
        self.run("heir", &json!({}), &["127.1.2.1"]).await;
        assert!(self.serves("127.1.2.1").await);
    }

    async fn a_call_waits_for_addresses_that_are_not_yet_reported(&self, job: &Value) {
        self.cluster.create(&pod("early", job)).await;
        let report = async {
            let before = self.lists_of_pods().await;
            until("podtailor polls", async || {
                self.lists_of_pods().await >= before + 4.0
            })
            .await;
            self.report("early", "Running", &["127.3.0.1"]).await;
        };
        let (job, api_server, ()) =
            tokio::join!(self.serves("127.3.0.1"), self.serves("127.3.0.2"), report);
        assert_eq!((job, api_server), (false, true));
    }

    async fn a_job_that_never_reports_is_known_by_its_nodes_range(&self, job: &Value) {
        let mut node = node("node-b", &json!({}), &json!({}));
        node["spec"]["podCIDRs"] = json!(["127.4.0.0/24"]);
        node["spec"]["podCIDR"] = json!("127.4.0.0/24");
        self.cluster.add_node(&node).await;
        let mut job = job.clone();
        job["spec"] = json!({"nodeName": "node-b"});
        self.run("neighbour", &job, &["127.4.0.2"]).await;
        job["spec"]["containers"] =
            json!([{"name": "job", "image": BUSYBOX}, {"name": "service", "image": "slow"}]);
        self.cluster.create(&pod("pulling", &job)).await;
        let [job, bridge, outsider] = ["127.4.0.3", "127.4.0.1", "127.5.0.1"];
        let served = tokio::join!(self.serves(job), self.serves(bridge), self.serves(outsider));
        assert_eq!(served, (false, true, true));
    }

    async fn a_known_address_is_served_with_no_request_until_a_job_has_it(&self) {
        let (before, open) = (self.lists_of_pods().await, client_at("127.5.0.1"));
        assert!(self.serves("127.5.0.1").await);
        assert!(self.learns_password(&open).await);
        assert!(self.lists_of_pods().await <= before);

        self.report("pulling", "Running", &["127.5.0.1"]).await;
        let refusal = eventually("the open connection is refused", async || {
            self.post(&open, "/mutate").await.err().ok_or("served")
        });
        assert_eq!(refusal.await.status().unwrap(), 403);
    }

    async fn a_second_address_counts_too(&self, job: &Value) {
        self.run("dual", job, &["fd00::6", "127.6.0.1"]).await;
        until("it is refused", async || !self.serves("127.6.0.1").await).await;
        self.cluster.delete("Pod", RUNNER_NAMESPACE, "dual").await;
        (self.run("dual-tunnel", &json!({}), &["fd00::7", "127.6.0.1"])).await;
        assert!(self.serves("127.6.0.1").await);
    }

    /// The API server's own count.
    async fn lists_of_pods(&self) -> f64 {
        let request = hyper::Request::get("/metrics").body(Vec::new()).unwrap();
        let metrics = self.cluster.client().request_text(request).await.unwrap();
        let parts = ["apiserver_request_total{", "\"pods\"", "\"LIST\""];
        (metrics.lines())
            .filter(|line| parts.iter().all(|part| line.contains(part)))
            .map(|line| line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap())
            .sum()
    }
}

fn client_at(address: &str) -> reqwest::Client {
    let client = reqwest::Client::builder()
        .no_proxy()
        .tls_danger_accept_invalid_certs(true)
        .http1_only()
        .local_address(address.parse::<IpAddr>().unwrap());
    client.build().unwrap()
}

#[tokio::test]
async fn only_the_addresses_of_jobs_are_refused() {
    let cluster = Cluster::start().await;
    let podtailor = Podtailor::start(&cluster).await;
    podtailor.save_rules("proxy", RULES).await;
    let proxy = json!([{"name": "https_proxy", "value": format!("http://svc:{PASSWORD}@proxy")}]);
    let runner = Runner::named("deploy").edit(|pod| pod["spec"]["containers"][0]["env"] = proxy);
    let runner = runner.create(&cluster).await;
    let path = project_path("tests/recordings/hooks-0.8.1-workflow.json");
    let mut review: Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    review["request"]["object"] = runner.recording("hooks-0.8.1-workflow");
    review["request"]["userInfo"] = json!({});
    let stage = Stage {
        cluster: &cluster,
        replica: &podtailor.replica(0),
        review,
    };
    stage.report("deploy", "Running", &["127.9.0.1"]).await;
    assert!(stage.serves("127.0.0.1").await);

    let job = &labelled("actions-runner", "");
    stage.every_kind_of_job_is_refused().await;
    stage
        .a_deleted_job_is_refused_until_a_tunnel_has_its_address()
        .await;
    stage
        .a_node_and_the_heir_of_a_finished_job_are_served(job)
        .await;
    stage
        .a_call_waits_for_addresses_that_are_not_yet_reported(job)
        .await;
    stage
        .a_job_that_never_reports_is_known_by_its_nodes_range(&labelled("runner-pod", "gone"))
        .await;
    stage
        .a_known_address_is_served_with_no_request_until_a_job_has_it()
        .await;
    stage.a_second_address_counts_too(job).await;
}

/// Each pod calls as it starts, before the kubelet has reported its address. busybox cannot make
/// the handshake, so it counts the bytes of the TLS alert that a connection gets if it is let in.
#[tokio::test]
async fn running_jobs_get_no_answer_from_the_chart_and_other_callers_do() {
    Cluster::running_image(async |cluster| {
        // On this socket, the callers' IPv4 addresses arrive mapped into IPv6.
        cluster.install_chart(&json!({"replicas": 1, "listenAddress": "[::]"})).await;
        eventually("the API server reaches podtailor", async || {
            let before = cluster.try_dry_run(&recording("hooks-0.8.1-workflow")).await;
            before.map(drop)
        })
        .await;
        let replicas = cluster.list("Pod", NAMESPACE, "").await;
        let address = replicas[0]["status"]["podIP"].as_str().unwrap();
        let call = format!("echo not a handshake | nc {address} 8443 | wc -c >/dev/termination-log");
        let caller = |name: &str, changes: &Value| {
            let mut pod = pod(name, changes);
            pod["spec"]["containers"][0]["command"] = json!(["sh", "-c", call]);
            pod
        };
        let bytes_received = async |name: &str| {
            let pod = cluster.wait_for_phase(RUNNER_NAMESPACE, name, "Succeeded").await;
            let state = &pod["status"]["containerStatuses"][0]["state"]["terminated"];
            state["message"].as_str().unwrap().trim().parse::<u32>().unwrap()
        };

        cluster.create(&caller("runner", &labelled("actions-ephemeral-runner", "True"))).await;
        cluster.create(&caller("runner-workflow", &labelled("runner-pod", "runner"))).await;
        cluster.create(&caller("tunnel", &json!({}))).await;
        cluster.create(&json!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": "runner-step-0123abcd", "namespace": RUNNER_NAMESPACE, "labels": {"runner-pod": "runner"}},
            "spec": {"template": {"spec": caller("step", &json!({}))["spec"]}},
        }))
        .await;
        let step = eventually("the step has a pod", async || {
            cluster.list("Pod", RUNNER_NAMESPACE, "job-name").await.pop().ok_or("none")
        })
        .await;
        for job in ["runner", "runner-workflow", step["metadata"]["name"].as_str().unwrap()] {
            assert_eq!(bytes_received(job).await, 0, "{job}");
        }
        assert_ne!(bytes_received("tunnel").await, 0);
        cluster.dry_run(&recording("hooks-0.8.1-workflow")).await;
    })
    .await;
}
