use std::sync::Mutex;

use axum::{Router, http::StatusCode};
use tokio::time::sleep;

use super::*;

type Stored = Arc<Mutex<Vec<String>>>;

/// An API server that answers the first `failures` requests with 429, and keeps the messages of the rest.
fn events(failures: usize) -> (Events, Stored) {
    let (stored, failures) = (Stored::default(), Arc::new(Semaphore::new(failures)));
    let messages = stored.clone();
    let api = Router::new().fallback(async move |body: String| {
        if let Ok(failure) = failures.try_acquire() {
            failure.forget();
            return (StatusCode::TOO_MANY_REQUESTS, String::new());
        }
        let event: Event = serde_json::from_str(&body).unwrap();
        messages.lock().unwrap().extend(event.message);
        (StatusCode::CREATED, body)
    });
    (
        Events::start(Client::new(api, "ci"), &Tasks::default()),
        stored,
    )
}

fn runner() -> ObjectReference {
    reference("Pod", "ci", "runner", "uid")
}

/// The value is from `printf '["uid",null,"PodDenied","no",null]' | sha256sum`.
#[test]
fn every_build_gives_an_event_the_same_name() {
    let event = event("Warning", &runner(), "PodDenied", "no", &Value::Null);
    assert_eq!(event.metadata.name.unwrap(), "runner.117407a31c5af6f9");
}

#[tokio::test(start_paused = true)]
async fn an_event_that_meets_a_429_is_sent_again() {
    let (events, stored) = events(3);
    events.warn(&runner(), "PodDenied", "no");
    sleep(Duration::from_mins(1)).await;
    assert_eq!(*stored.lock().unwrap(), ["no"]);
}

#[tokio::test(start_paused = true)]
async fn a_lasting_state_is_written_again_when_its_cause_changes_or_its_event_is_old() {
    let (events, stored) = events(0);
    for (message, seconds_until_next) in [
        ("no answer", 1),
        ("too soon", 5),
        ("0/9 nodes fit", 5),
        ("0/10 nodes fit", 300),
        ("0/11 nodes fit", 1),
    ] {
        events.warn_while(&runner(), "NotPlaced", message);
        sleep(Duration::from_secs(seconds_until_next)).await;
    }
    let expected = ["no answer", "0/9 nodes fit", "0/11 nodes fit"];
    assert_eq!(*stored.lock().unwrap(), expected);
}

#[tokio::test(start_paused = true)]
async fn a_lasting_state_whose_event_was_never_written_is_still_news() {
    let (events, stored) = events(7);
    for _ in 0..3 {
        events.warn_while(&runner(), "NotPlaced", "full");
        sleep(Duration::from_mins(1)).await;
    }
    assert_eq!(*stored.lock().unwrap(), ["full"]);
}
