use std::{
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use k8s_openapi::{
    api::coordination::v1::LeaseSpec, apimachinery::pkg::apis::meta::v1::MicroTime, jiff::Timestamp,
};
use tokio::time::sleep;

use super::{
    candidate::{LEASE_SECONDS, Observer, RETRY, TERM},
    *,
};

const SECOND: Duration = Duration::from_secs(1);

fn renewed_at(second: i64) -> LeaseSpec {
    LeaseSpec {
        holder_identity: Some("peer".into()),
        lease_duration_seconds: Some(LEASE_SECONDS),
        renew_time: Some(MicroTime(Timestamp::from_second(second).unwrap())),
        ..LeaseSpec::default()
    }
}

#[test]
fn an_empty_lease_is_free_at_once() {
    assert!(Observer::default().finds_free(&LeaseSpec::default()));
}

#[tokio::test(start_paused = true)]
async fn a_leader_whose_clock_is_decades_behind_keeps_the_lease_while_it_renews() {
    let mut observer = Observer::default();
    for second in 0..60 {
        assert!(!observer.finds_free(&renewed_at(second)));
        sleep(SECOND).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_silent_leader_whose_clock_is_decades_ahead_loses_the_lease_on_time() {
    let mut observer = Observer::default();
    let spec = renewed_at(4_000_000_000);
    for _ in 0..LEASE_SECONDS {
        assert!(!observer.finds_free(&spec));
        sleep(SECOND).await;
    }
    assert!(observer.finds_free(&spec));
}

#[tokio::test(start_paused = true)]
async fn work_runs_once_in_each_unbroken_run_of_terms() {
    let (sender, term) = watch::channel(None);
    let working = Arc::<RwLock<()>>::default();
    let is_working = || working.try_write().is_err();
    let starts = Arc::new(AtomicUsize::new(0));
    let counter = starts.clone();
    let leadership = Leadership {
        term,
        working: working.clone(),
    };
    Tasks::default().spawn(
        "work",
        leadership.while_leading(move || {
            counter.fetch_add(1, Ordering::Relaxed);
            std::future::pending()
        }),
    );
    sleep(SECOND).await;
    assert!(!is_working());

    for _ in 0..20 {
        sender.send_replace(Some(Instant::now() + TERM));
        sleep(RETRY).await;
        assert!(is_working());
    }
    sleep(TERM).await;
    assert!(!is_working(), "work outlived a term that was not renewed");
    assert_eq!(starts.load(Ordering::Relaxed), 1);

    sender.send_replace(Some(Instant::now() + TERM));
    sleep(SECOND).await;
    assert_eq!(starts.load(Ordering::Relaxed), 2);
    sender.send_replace(None);
    sleep(SECOND).await;
    assert!(!is_working(), "work outlived the loss of the Lease");
}
