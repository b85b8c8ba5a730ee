//! The two ports, and what each serves.

use std::net::TcpListener;

use reqwest::Version;
use tempfile::TempDir;
use time::OffsetDateTime;

use crate::harness::{Process, REVIEW, Server, assert_patches};

#[tokio::test]
async fn a_pod_is_patched_over_either_version_of_http() {
    let server = Server::start(&[]).await;
    let client = || server.authority.client();
    for (client, version) in [
        (client().http1_only(), Version::HTTP_11),
        (client(), Version::HTTP_2),
    ] {
        let response = server.post(client, REVIEW).await.unwrap();
        assert_eq!(response.version(), version);
        assert_patches(&response.text().await.unwrap());
    }
}

#[tokio::test]
async fn the_admin_port_has_probes_and_metrics_but_not_the_webhook() {
    let server = Server::start(&[]).await;
    assert_eq!(server.admin_get("/healthz").await, (200, "ok\n".into()));
    assert_eq!(server.admin_get("/mutate").await.0, 404);

    let series = r#"podtailor_certificate_expiry_timestamp_seconds{certificate="serving"} "#;
    let (_, metrics) = server.admin_get("/metrics").await;
    let expiry = metrics.lines().find_map(|line| line.strip_prefix(series));
    let expiry = OffsetDateTime::from_unix_timestamp(expiry.unwrap().parse().unwrap()).unwrap();
    // The test's certificate lasts for a day.
    assert_eq!((expiry - OffsetDateTime::now_utc()).whole_hours(), 23);
}

#[tokio::test]
async fn a_port_in_use_is_reported_with_the_flag_that_changes_it() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let mut process = Process::spawn(TempDir::new().unwrap(), &["--admin-listen", &address]);

    assert_eq!(process.wait_for_exit().await.code(), Some(1));
    let log = process.log();
    assert!(
        log.contains(&address) && log.contains("--admin-listen"),
        "{log}"
    );
}
