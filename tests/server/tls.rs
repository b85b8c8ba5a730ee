//! Certificates from files, the throwaway one, and clients' certificates.

use std::time::Duration;

use reqwest::Identity;
use tempfile::TempDir;

use crate::harness::{Authority, Pair, Process, Server, admit_on, eventually};

#[tokio::test]
async fn with_no_certificate_it_makes_a_throwaway_one_and_says_so() {
    let server = Server::start_without_certificate().await;
    assert!(server.process.log().contains("throwaway"));

    let insecure = server
        .authority
        .client()
        .tls_danger_accept_invalid_certs(true);
    server.admit(insecure).await.unwrap();
}

#[tokio::test]
async fn files_swapped_in_by_a_symlink_are_served_and_open_connections_stay() {
    let server = Server::start(&[]).await;
    let mut open = server.connect("http/1.1").await;
    let next = Authority::new();
    assert!(server.admit(next.client()).await.is_err());

    server.mount(&next.issue());
    eventually("the new certificate", async || {
        server.admit(next.client()).await
    })
    .await;
    admit_on(&mut open).await;
}

#[tokio::test]
async fn a_mismatched_or_half_written_pair_leaves_the_last_good_one_in_place() {
    let server = Server::start(&[]).await;
    let next = Authority::new();
    let mismatched = Pair {
        key: next.issue().key,
        ..next.issue()
    };
    let mut half_written = next.issue();
    half_written.chain.truncate(300);

    for (pair, cause) in [
        (mismatched, "does not belong"),
        (half_written, "not a complete"),
    ] {
        server.mount(&pair);
        server.process.wait_for_log(cause).await;
        server.admit(server.authority.client()).await.unwrap();
    }
    server.mount(&next.issue());
    eventually("the new certificate", async || {
        server.admit(next.client()).await
    })
    .await;
}

#[tokio::test]
async fn a_replica_is_not_ready_while_its_certificate_has_expired() {
    let server = Server::start(&[]).await;
    server.mount(&server.authority.issue_for(Duration::from_secs(6)));
    let reason = server.wait_for_readyz(503).await;
    assert!(
        reason.contains("a certificate that has not expired"),
        "{reason}"
    );
    server.mount(&server.authority.issue());
    server.wait_for_readyz(200).await;
}

#[tokio::test]
async fn with_a_client_ca_only_its_clients_are_served() {
    let server = Server::start(&["--tls-client-ca=ca.crt"]).await;
    let certified_by = |authority: &Authority| {
        let Pair { chain, key } = authority.issue();
        let identity = Identity::from_pem((chain + &key).as_bytes()).unwrap();
        server.authority.client().identity(identity)
    };

    server.admit(certified_by(&server.authority)).await.unwrap();
    assert!(server.admit(certified_by(&Authority::new())).await.is_err());
    assert!(server.admit(server.authority.client()).await.is_err());
}

#[tokio::test]
async fn a_file_that_cannot_be_used_stops_it_from_starting() {
    for (args, expected) in [
        (
            ["--tls-cert=gone.crt", "--tls-key=gone.key"].as_slice(),
            "cannot read gone.crt",
        ),
        (
            &["--tls-client-ca=rules.yaml"],
            "cannot use rules.yaml: --tls-client-ca",
        ),
    ] {
        let mut process = Process::spawn(TempDir::new().unwrap(), args);
        assert_eq!(process.wait_for_exit().await.code(), Some(1));
        assert!(process.log().contains(expected), "{}", process.log());
    }
}
