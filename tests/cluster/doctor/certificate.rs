//! The Certificate section.

use std::fs;

use base64::{Engine, prelude::BASE64_STANDARD};
use rcgen::{CertificateParams, KeyPair, date_time_ymd};
use serde_json::json;
use time::{Duration, OffsetDateTime};

use super::{fails, install, passes, patch_registration};
use crate::harness::{Cluster, NAMESPACE};

/// A self-signed certificate and its key, in PEM.
fn certificate(name: &str, ends: OffsetDateTime) -> (String, String) {
    let key = KeyPair::generate().unwrap();
    let mut params = CertificateParams::new([name.to_owned()]).unwrap();
    params.not_before = date_time_ymd(2020, 1, 1);
    params.not_after = ends;
    (params.self_signed(&key).unwrap().pem(), key.serialize_pem())
}

#[tokio::test]
async fn it_says_what_is_wrong_with_a_certificate() {
    const HOST: &str = "podtailor.podtailor.svc";
    let in_days = |days| OffsetDateTime::now_utc() + Duration::days(days);
    let cluster = Cluster::start().await;
    let (served, key) = certificate(HOST, in_days(10));
    let save = async |certificate: &str| {
        let metadata = json!({"name": "podtailor-serving-tls", "namespace": NAMESPACE});
        let data = json!({"tls.crt": BASE64_STANDARD.encode(certificate)});
        cluster
            .apply(
                &json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}),
            )
            .await;
    };

    let values = json!({"tls": {"source": "secret", "caBundle": served}});
    let files = [("cert", &served), ("key", &key)].map(|(part, pem)| {
        let path = cluster.dir().join(part);
        fs::write(&path, pem).unwrap();
        format!("--tls-{part}={}", path.display())
    });
    let _podtailor = install(&cluster, values, &[&files[0], &files[1]]).await;
    fails(
        &cluster,
        &[
            "podtailor-serving-tls is missing",
            "Run certs/install --namespace podtailor",
        ],
    )
    .await;

    save("half a file").await;
    fails(&cluster, &["has no certificate in tls.crt"]).await;
    save(&certificate(HOST, date_time_ymd(2021, 1, 1)).0).await;
    fails(&cluster, &["expired at 2021-01-01T00:00:00Z"]).await;
    save(&certificate("podtailor.other.svc", in_days(900)).0).await;
    fails(&cluster, &["it does not name podtailor.podtailor.svc"]).await;
    save(&served).await;
    passes(
        &cluster,
        &["warn  the certificate in the Secret", "is trusted by"],
    )
    .await;

    let other = BASE64_STANDARD.encode(certificate(HOST, in_days(900)).0);
    patch_registration(
        &cluster,
        &json!([
            {"op": "replace", "path": "/webhooks/0/clientConfig/caBundle", "value": other},
            {"op": "remove", "path": "/webhooks/1/clientConfig/caBundle"},
        ]),
    )
    .await;
    fails(
        &cluster,
        &[
            "not trusted by workflow-pods.podtailor.dev: no valid CA in the caBundle has signed it",
            "not trusted by runner-pods.podtailor.dev: the caBundle is empty",
            "Fix: The caBundle does not match the certificate",
        ],
    )
    .await;
}
