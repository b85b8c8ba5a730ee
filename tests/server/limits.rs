//! Requests that are too large, and clients that are too slow or too many.

use std::time::Duration;

use futures::future::{join_all, select_all, try_join_all};
use serde_json::Value;
use tokio::{
    net::TcpStream,
    time::{sleep, timeout},
};

use crate::harness::{
    PATIENCE, REVIEW, Server, admit_on, assert_patches, head, read_response, send, wait_for_close,
};

const MIB: usize = 1024 * 1024;
const CONNECTION_LIMIT: usize = 1536;

#[tokio::test]
async fn a_review_with_two_objects_of_the_largest_size_is_answered() {
    let server = Server::start(&[]).await;
    let mut review: Value = serde_json::from_str(REVIEW).unwrap();
    let request = &mut review["request"];
    request["object"]["spec"]["containers"][0]["args"] = vec!["x".repeat(3 * MIB)].into();
    request["oldObject"] = request["object"].clone();

    for client in [
        server.authority.client().http1_only(),
        server.authority.client(),
    ] {
        let response = server.post(client, &review.to_string()).await.unwrap();
        assert_patches(&response.text().await.unwrap());
    }
}

#[tokio::test]
async fn a_body_that_is_declared_too_large_is_refused_before_it_is_sent() {
    let server = Server::start(&[]).await;
    let mut connection = server.connect("http/1.1").await;
    send(&mut connection, &head(7 * MIB + 1)).await;

    let response = read_response(&mut connection).await;
    assert!(response.starts_with("HTTP/1.1 413"), "{response}");
    assert!(response.ends_with("limit of 7 MiB\n"), "{response}");
}

#[tokio::test]
async fn headers_that_are_too_large_are_refused() {
    let server = Server::start(&[]).await;
    let mut connection = server.connect("http/1.1").await;
    let padding = "x".repeat(16 * 1024);
    send(
        &mut connection,
        &format!("GET /healthz HTTP/1.1\r\nx: {padding}\r\n\r\n"),
    )
    .await;

    let response = read_response(&mut connection).await;
    assert!(response.starts_with("HTTP/1.1 431"), "{response}");
}

#[tokio::test]
async fn slow_clients_are_cut_off_while_idle_ones_stay() {
    let server = Server::start(&[]).await;
    let mut unused = server.connect("http/1.1").await;
    let mut idle = server.connect("http/1.1").await;
    admit_on(&mut idle).await;

    let mut slow_handshake = TcpStream::connect(server.webhook).await.unwrap();
    let mut slow_headers = server.connect("http/1.1").await;
    send(&mut slow_headers, "POST /mutate HTTP/1.1\r\nhost").await;
    let mut slow_body = server.begin_request(100).await;

    let response = read_response(&mut slow_body).await;
    assert!(response.starts_with("HTTP/1.1 408"), "{response}");
    wait_for_close(&mut slow_headers).await;
    wait_for_close(&mut slow_handshake).await;
    admit_on(&mut idle).await;
    admit_on(&mut unused).await;
}

#[tokio::test]
async fn large_bodies_that_fill_their_memory_keep_out_only_other_large_ones() {
    let server = Server::start(&[]).await;
    let mut large = server.connect("http/1.1").await;
    let sizes = [7, 7, 7, 7, 4].map(|size| server.begin_request(size * MIB));
    let _stalled = join_all(sizes).await;

    send(&mut large, &head(MIB)).await;
    let response = read_response(&mut large).await;
    assert!(response.starts_with("HTTP/1.1 503"), "{response}");
    assert!(response.contains("requests in flight"), "{response}");
    admit_on(&mut server.connect("http/1.1").await).await;
}

#[tokio::test]
async fn idle_connections_up_to_the_limit_do_not_lock_a_newcomer_out() {
    rlimit::increase_nofile_limit(4096).unwrap();
    let server = Server::start(&[]).await;
    let mut idle = Vec::new();
    for _ in 0..3 {
        idle.push(server.connect("http/1.1").await);
    }
    // These take a place too, and spare the time of a handshake each.
    let silent = (idle.len()..CONNECTION_LIMIT).map(|_| TcpStream::connect(server.webhook));
    let _silent = try_join_all(silent).await.unwrap();
    admit_on(&mut idle[0]).await;

    admit_on(&mut server.connect("http/1.1").await).await;
    wait_for_close(&mut idle[1]).await;
    admit_on(&mut idle[0]).await;
    admit_on(&mut idle[2]).await;
    assert_eq!(server.admin_get("/readyz").await.0, 200);
}

#[tokio::test]
async fn past_the_limit_a_busy_connection_is_asked_to_close_and_loses_no_request() {
    // The admin port has the same listener, and a limit that a few cheap requests can reach.
    const ADMIN_LIMIT: usize = 64;
    let server = Server::start(&[]).await;
    let use_until_asked_to_close = async || {
        let mut connection = TcpStream::connect(server.admin).await.unwrap();
        loop {
            send(
                &mut connection,
                "GET /healthz HTTP/1.1\r\nhost: podtailor\r\n\r\n",
            )
            .await;
            if read_response(&mut connection)
                .await
                .contains("connection: close")
            {
                return;
            }
            sleep(Duration::from_millis(20)).await;
        }
    };
    let clients = (0..=ADMIN_LIMIT).map(|_| Box::pin(use_until_asked_to_close()));
    timeout(PATIENCE, select_all(clients)).await.unwrap();
}
