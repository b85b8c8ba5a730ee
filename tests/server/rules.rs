//! Rules from a file, as it changes.

use serde_json::Value;

use crate::harness::{REVIEW, Server, eventually};

async fn answer_once(server: &Server, holds: impl Fn(&Value) -> bool) -> Value {
    eventually("the edit take effect", async || {
        let answer = server.answer(REVIEW).await;
        if holds(&answer) {
            Ok(answer)
        } else {
            Err(answer)
        }
    })
    .await
}

#[tokio::test]
async fn an_edit_goes_live_and_a_broken_one_keeps_the_last_good_rules() {
    let server = Server::start(&["--require-match"]).await;
    server
        .process
        .save_rules("rules: [{name: a, deny: closed}]");
    let denied = answer_once(&server, |answer| answer["allowed"] == false).await;
    assert_eq!(denied["status"]["message"], "rule a: closed");

    server.process.save_rules(&format!(
        "rules: [{{name: a, \"den\\ny{}\": open}}]",
        "y".repeat(300)
    ));
    let warned = answer_once(&server, |answer| answer["warnings"].is_array()).await;
    let warning = warned["warnings"][0].as_str().unwrap();
    assert_eq!(warned["status"], denied["status"]);
    assert!(
        warning.starts_with("rules.yaml is broken, so its last good rules apply: rules.yaml:1:19"),
        "{warning}"
    );
    assert!(warning.len() == 256 && !warning.contains('\n'));

    server.process.save_rules("rules: []");
    let unmatched = answer_once(&server, |answer| answer["warnings"].is_null()).await;
    assert!(
        unmatched["status"]["message"]
            .as_str()
            .unwrap()
            .contains("--require-match")
    );
}
