//! One namespace's slow rules, beside the probes and another namespace's pods.

use futures::{FutureExt, future::join_all};
use serde_json::{Value, json};

use crate::harness::{REVIEW, Server, eventually};

/// More than there are async workers.
const AT_ONCE: usize = 5;

#[tokio::test]
async fn others_are_answered_while_a_namespaces_slow_rules_are_still_running() {
    let server = Server::start(&[]).await;
    let slow = "lists.range(100).exists(a, lists.range(100).exists(b, a + b < 0))";
    let rule =
        |n| json!({"name": n, "match": {"namespaces": "arc-runners"}, "preconditions": slow});
    let rules: Value = (0..600).map(rule).collect();
    server
        .process
        .save_rules(&json!({"rules": rules}).to_string());
    let other = REVIEW.replace("\"arc-runners\"", "\"other\"");
    eventually("the edit take effect", async || {
        let answer = server.answer(&other).await;
        answer["patch"].is_null().then_some(()).ok_or(answer)
    })
    .await;

    let mut tenants = join_all((0..AT_ONCE).map(|_| server.answer(REVIEW))).boxed_local();
    let others = async {
        for _ in 0..5 {
            assert_eq!(server.answer(&other).await["allowed"], true);
            assert_eq!(server.admin_get("/healthz").await.0, 200);
        }
        assert!(
            !server.process.log().contains("steps of work"),
            "the others had to wait"
        );
    };
    tokio::select! {
        _ = &mut tenants => panic!("the others had to wait"),
        () = others => {}
    }
    server.process.wait_for_log("steps of work").await;
}
