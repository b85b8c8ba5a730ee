//! The certificates that podtailor makes for itself.

use std::cell::Cell;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::harness::{
    Cluster, NAMESPACE, Podtailor, Replica, eventually, eventually_within, until,
};

const SECRET: &str = "podtailor-tls";
const REGISTRATION: &str = "000-podtailor";
const MUTATING: &str = "MutatingWebhookConfiguration";
const VALIDATING: &str = "ValidatingWebhookConfiguration";

type Der = CertificateDer<'static>;

/// What the Secret holds.
#[derive(Clone, Debug, PartialEq)]
pub struct Stored {
    pub bundle: Vec<Der>,
    pub serving: Vec<Der>,
}

impl Stored {
    pub async fn read(cluster: &Cluster) -> Self {
        let secret = cluster.get("Secret", NAMESPACE, SECRET).await;
        Self {
            bundle: certificates(&secret["data"]["ca.crt"]),
            serving: certificates(&secret["data"]["tls.crt"]),
        }
    }

    /// Whether this follows a renewal of the serving certificate alone.
    pub fn renews_the_certificate_of(&self, before: &Self) -> bool {
        self.bundle.len() == 1 && self.bundle == before.bundle && self.serving != before.serving
    }

    /// Whether a renewal of the CA has run its whole course since `before`.
    pub fn replaces_the_ca_of(&self, before: &Self) -> bool {
        self.bundle.len() == 1 && !before.bundle.contains(&self.bundle[0])
    }
}

fn certificates(base64_pem: &Value) -> Vec<Der> {
    let pem = BASE64_STANDARD.decode(base64_pem.as_str().unwrap_or_default());
    let certificates = CertificateDer::pem_slice_iter(pem.as_ref().unwrap());
    certificates.map(Result::unwrap).collect()
}

/// The `caBundle` of each webhook.
async fn published(cluster: &Cluster, kind: &str) -> Vec<Vec<Der>> {
    let configuration = cluster.get(kind, "", REGISTRATION).await;
    let webhooks = configuration["webhooks"].as_array().unwrap().iter();
    webhooks
        .map(|webhook| certificates(&webhook["clientConfig"]["caBundle"]))
        .collect()
}

async fn wait_until_published(cluster: &Cluster, bundle: &[Der]) {
    for kind in [MUTATING, VALIDATING] {
        until(&format!("the {kind} has the CA"), async || {
            let bundles = published(cluster, kind).await;
            bundles.iter().all(|found| found == bundle)
        })
        .await;
    }
}

/// A client that trusts what the API server does now.
pub async fn trusting_client(cluster: &Cluster) -> reqwest::Client {
    let bundle = published(cluster, MUTATING).await.remove(0);
    let roots = bundle
        .iter()
        .map(|der| reqwest::Certificate::from_der(der).unwrap());
    let client = reqwest::Client::builder().no_proxy().tls_certs_only(roots);
    let client = client.tls_info(true).pool_max_idle_per_host(0);
    client.build().unwrap()
}

/// The certificate that a new connection gets. The API server would rarely make one.
async fn handshake(client: &reqwest::Client, replica: &Replica) -> reqwest::Result<Der> {
    let url = format!("https://{}/healthz", replica.address);
    let response = client.get(url).send().await?;
    let tls = response.extensions().get::<reqwest::tls::TlsInfo>();
    Ok(tls.unwrap().peer_certificate().unwrap().to_vec().into())
}

/// Runs `scenario`, and fails if any replica meanwhile serves what the API server would not trust.
async fn with_every_handshake_checked(
    cluster: &Cluster,
    podtailor: &Podtailor,
    scenario: impl Future<Output = ()>,
) {
    let count = Cell::new(0);
    let check = async {
        loop {
            let client = trusting_client(cluster).await;
            for replica in podtailor.serving() {
                handshake(&client, &replica).await.unwrap();
                count.set(count.get() + 1);
            }
            sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::select! {
        () = check => {}
        () = scenario => {}
    }
    println!("{} handshakes, all trusted", count.get());
    assert!(count.get() > 10);
}

async fn wait_until_all_serve(cluster: &Cluster, podtailor: &Podtailor, stored: &Stored) {
    let client = trusting_client(cluster).await;
    for replica in podtailor.serving() {
        until("it serves the Secret's certificate", async || {
            handshake(&client, &replica).await.unwrap() == stored.serving[0]
        })
        .await;
    }
}

fn times_logged(podtailor: &Podtailor, text: &str) -> usize {
    let logs = podtailor.serving().into_iter().map(|replica| replica.log());
    logs.map(|log| log.matches(text).count()).sum()
}

#[tokio::test]
async fn replicas_that_start_together_share_one_ca_and_put_it_back_after_a_reset() {
    let cluster = Cluster::start().await;
    let podtailor = Podtailor::setup().replicas(3).start(&cluster).await;
    let stored = Stored::read(&cluster).await;
    wait_until_published(&cluster, &stored.bundle).await;
    wait_until_all_serve(&cluster, &podtailor, &stored).await;
    assert_eq!(times_logged(&podtailor, "made a CA"), 1);
    assert_eq!(times_logged(&podtailor, "made a serving certificate"), 1);

    let expiry = async |certificate: &str| {
        let name = "podtailor_certificate_expiry_timestamp_seconds";
        let selector = format!("{name}{{certificate=\"{certificate}\"}}");
        let at = podtailor.replica(0).metric(&selector).await.unwrap();
        let left = at - std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
        format!("{:.1} days", left / 86_400.0)
    };
    assert_eq!(expiry("serving").await, "90.0 days");
    assert_eq!(expiry("ca").await, "3652.5 days");

    for kind in [MUTATING, VALIDATING] {
        let before = cluster.get(kind, "", REGISTRATION).await["webhooks"].take();
        let mut webhooks = before.clone();
        let last = webhooks.as_array_mut().unwrap().last_mut().unwrap();
        last["clientConfig"]["caBundle"] = Value::Null;
        let reset = json!({"webhooks": webhooks});
        cluster.patch(kind, "", REGISTRATION, &reset).await;
        let started = Instant::now();

        // Sooner than the periodic check, so it is the watch that noticed.
        let patience = Duration::from_secs(20);
        eventually_within(patience, "the caBundle is back", async || {
            let after = cluster.get(kind, "", REGISTRATION).await["webhooks"].take();
            (after == before).then_some(()).ok_or(after)
        })
        .await;
        println!("{kind}: restored within {:?}", started.elapsed());
    }
    assert_eq!(Stored::read(&cluster).await, stored);
}

#[tokio::test]
async fn a_replica_is_ready_only_once_its_ca_is_published_and_needs_no_validating_webhook() {
    let cluster = Cluster::start().await;
    let podtailor = Podtailor::setup().replicas(0).start(&cluster).await;
    let mut registration = cluster.get(MUTATING, "", REGISTRATION).await;
    cluster.delete(MUTATING, "", REGISTRATION).await;
    cluster.delete(VALIDATING, "", REGISTRATION).await;

    let replica = podtailor.spawn_replica();
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]);
    let client = client.build().unwrap();
    eventually("it waits for the registration alone", async || {
        let url = format!("http://{}/readyz", replica.admin_address);
        let response = client.get(url).send().await.map_err(|e| e.to_string())?;
        let reason = response.text().await.unwrap();
        let expected = format!("for the CA to be published in the {MUTATING} {REGISTRATION}\n");
        let complained = replica.log().contains("there is no Mutating");
        (complained && reason.ends_with(&expected))
            .then_some(())
            .ok_or(reason)
    })
    .await;

    registration["metadata"] = json!({"name": REGISTRATION});
    cluster.create(&registration).await;
    replica.wait_until_ready().await;
    handshake(&trusting_client(&cluster).await, &replica)
        .await
        .unwrap();
    podtailor.wait_until_called().await;
}

#[tokio::test]
async fn no_handshake_fails_while_two_replicas_renew_the_certificate_and_the_ca() {
    let cluster = Cluster::start().await;
    let flags = [
        "--ca-overlap=3s",
        "--cert-lifetime=21s",
        "--ca-lifetime=36s",
    ];
    let podtailor = Podtailor::setup().replicas(2).args(&flags);
    let podtailor = podtailor.start(&cluster).await;
    let first = Stored::read(&cluster).await;

    with_every_handshake_checked(&cluster, &podtailor, async {
        until("the CA is replaced", async || {
            Stored::read(&cluster).await.replaces_the_ca_of(&first)
        })
        .await;
        wait_until_published(&cluster, &Stored::read(&cluster).await.bundle).await;
    })
    .await;

    assert!(times_logged(&podtailor, "renewed the serving certificate") > 0);
    for step in ["renewed the CA", "switched to the new CA"] {
        assert_eq!(times_logged(&podtailor, step), 1, "{step}");
    }
    podtailor.wait_until_called().await;
}

#[tokio::test]
async fn no_handshake_fails_when_the_secret_is_damaged_or_emptied() {
    let cluster = Cluster::start().await;
    let podtailor = Podtailor::setup().replicas(2).args(&["--ca-overlap=3s"]);
    let podtailor = podtailor.start(&cluster).await;
    let first = Stored::read(&cluster).await;

    with_every_handshake_checked(&cluster, &podtailor, async {
        let rubbish = BASE64_STANDARD.encode("rubbish");
        let damage = json!({"data": {"ca.crt": rubbish, "tls.key": rubbish}});
        cluster.patch("Secret", NAMESPACE, SECRET, &damage).await;
        until("the Secret is mended, with the same CA", async || {
            Stored::read(&cluster)
                .await
                .renews_the_certificate_of(&first)
        })
        .await;

        let emptied = json!({"data": null});
        cluster.patch("Secret", NAMESPACE, SECRET, &emptied).await;
        until("a new CA has taken over", async || {
            Stored::read(&cluster).await.replaces_the_ca_of(&first)
        })
        .await;
        let last = Stored::read(&cluster).await;
        wait_until_published(&cluster, &last.bundle).await;
        wait_until_all_serve(&cluster, &podtailor, &last).await;
    })
    .await;
}
