//! What follows SIGTERM.

use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::harness::{
    PATIENCE, REVIEW, Server, admit_on, assert_patches, eventually, read_response, send,
    wait_for_close,
};

const CLOSE: &str = "connection: close";

#[tokio::test]
async fn during_the_delay_it_is_unready_and_answers_each_connection_one_last_time() {
    let server = Server::start(&["--shutdown-delay=10m"]).await;
    let mut pooled = server.connect("http/1.1").await;
    assert!(!admit_on(&mut pooled).await.contains(CLOSE));

    server.process.signal("TERM");
    assert_eq!(server.wait_for_readyz(503).await, "shutting down\n");
    assert_eq!(server.admin_get("/healthz").await.0, 200);

    for mut connection in [pooled, server.connect("http/1.1").await] {
        assert!(admit_on(&mut connection).await.contains(CLOSE));
        wait_for_close(&mut connection).await;
    }
}

#[tokio::test]
async fn during_the_delay_an_http2_client_is_answered_and_then_sent_away() {
    let server = Server::start(&["--shutdown-delay=10m"]).await;
    let stream = TokioIo::new(server.connect("h2").await);
    let (mut client, connection) = http2::handshake(TokioExecutor::new(), stream)
        .await
        .unwrap();
    #[expect(clippy::disallowed_methods, reason = "the test awaits it")]
    let connection = tokio::spawn(connection);

    server.process.signal("TERM");
    server.wait_for_readyz(503).await;
    let request = hyper::Request::post("https://podtailor/mutate")
        .header("content-type", "application/json")
        .body(REVIEW.to_owned());
    let response = client.send_request(request.unwrap()).await.unwrap();
    let body = axum::body::to_bytes(axum::body::Body::new(response.into_body()), usize::MAX);
    assert_patches(str::from_utf8(&body.await.unwrap()).unwrap());

    let ended = timeout(PATIENCE, connection).await;
    assert!(matches!(ended, Ok(Ok(Ok(())))), "{ended:?}");
}

#[tokio::test]
async fn after_the_delay_it_finishes_what_is_in_flight_and_exits() {
    let mut server = Server::start(&["--shutdown-delay=0s"]).await;
    let mut idle = server.connect("http/1.1").await;
    admit_on(&mut idle).await;
    let mut busy = server.begin_request(REVIEW.len()).await;

    server.process.signal("TERM");
    wait_for_close(&mut idle).await;
    eventually("the port close", async || {
        TcpStream::connect(server.webhook).await.err().ok_or("open")
    })
    .await;

    send(&mut busy, REVIEW).await;
    assert_patches(&read_response(&mut busy).await);
    assert!(server.process.wait_for_exit().await.success());
    assert!(!server.process.log().contains("still busy"));
}

#[tokio::test]
async fn a_second_signal_stops_it_at_once() {
    let mut server = Server::start(&["--shutdown-delay=10m"]).await;
    server.process.signal("INT");
    server.wait_for_readyz(503).await;

    server.process.signal("INT");
    assert_eq!(server.process.wait_for_exit().await.code(), Some(1));
    assert!(server.process.log().contains("second signal"));
}
