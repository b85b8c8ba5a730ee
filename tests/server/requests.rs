//! What is answered to reviews of every sort, sound or not.

use serde_json::{Value, json};

use crate::harness::{REVIEW, Server};

fn review(change: &Value) -> String {
    let mut review: Value = serde_json::from_str(REVIEW).unwrap();
    json_patch::merge(&mut review["request"], &json!({"uid": "u"}));
    json_patch::merge(&mut review["request"], change);
    review.to_string()
}

fn nested(levels: usize) -> String {
    review(&json!({"object": {"spec": {"deep": "HERE"}}}))
        .replace(r#""HERE""#, &("[".repeat(levels) + &"]".repeat(levels)))
}

#[tokio::test]
async fn anything_but_the_creation_of_a_pod_is_allowed_unchanged() {
    let server = Server::start(&["--require-match"]).await;
    for change in [
        json!({"operation": "UPDATE"}),
        json!({"operation": "UPDATE", "object": 1}),
        json!({"operation": "DELETE", "object": null}),
        json!({"subResource": "binding"}),
        json!({"kind": {"kind": "Service"}}),
        json!({"kind": {"group": "example.com"}}),
        json!({"object": {"metadata": {"labels": null}}}),
    ] {
        assert_eq!(
            server.answer(&review(&change)).await,
            json!({"uid": "u", "allowed": true}),
            "{change}"
        );
    }
}

#[tokio::test]
async fn a_review_that_cannot_be_used_is_refused_with_its_uid_and_without_its_text() {
    let server = Server::start(&[]).await;
    let env = vec![json!({"name": "a"}); 50_000];
    for (body, reason) in [
        (review(&json!({"object": "hunter2"})), "expected an object"),
        (review(&json!({"dryRun": "hunter2"})), "expected a boolean"),
        (review(&json!({"object": {"spec": null}})), "not a Pod"),
        (
            review(&json!({"object": {"spec": {"containers": [{"env": env}]}}})),
            "limit of 100000 values",
        ),
        (nested(50_000), "limit of 128 levels"),
    ] {
        let answer = server.answer(&body).await;
        assert_eq!(
            json!([answer["uid"], answer["allowed"], answer["status"]["code"]]),
            json!(["u", false, 400])
        );
        assert!(
            answer["status"]["message"]
                .as_str()
                .unwrap()
                .contains(reason),
            "{answer}"
        );
    }
    for body in ["", "[]", "{}", r#"{"request": {}}"#, &REVIEW[..500]] {
        let response = server.post(server.authority.client(), body).await.unwrap();
        assert_eq!(response.status(), 400);
        assert!(
            response
                .text()
                .await
                .unwrap()
                .starts_with("not a usable AdmissionReview: ")
        );
    }
    assert!(!server.process.log().contains("hunter2"));
}

#[tokio::test]
async fn a_pod_just_inside_the_limits_is_patched() {
    let server = Server::start(&[]).await;
    let commas_in_a_string =
        review(&json!({"object": {"metadata": {"annotations": {"a": r#"\",{"#.repeat(200_000)}}}}));
    for body in [nested(120), commas_in_a_string] {
        assert_eq!(server.answer(&body).await["patchType"], "JSONPatch");
    }
}
