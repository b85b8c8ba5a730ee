//! What the leader remembers beside the pods. A new leader starts without it, and is only the more eager.

use std::{
    mem::{Discriminant, discriminant},
    time::Duration,
};

use tokio::time::Instant;

use super::step::{Action, Trouble};

const FIRST_PAUSE: Duration = Duration::from_millis(500);
/// Bounds how long a runner waits on after the cause of a failure is gone.
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
/// Well within the hour after which the API server drops an Event.
const REPEAT_AFTER: Duration = Duration::from_mins(5);
/// Longer than the minute that the next runner gets, so that it does not swing between two bad nodes.
const SHUN_TIME: Duration = Duration::from_mins(2);

/// About one runner's name, which outlasts a pod that is made again.
#[derive(Default)]
pub struct Notes {
    /// When to look again, though nothing has changed.
    pub alarm: Option<Instant>,
    failure: Option<Failure>,
    /// The runner's uid, what it was told, and when.
    told: Option<(String, Trouble, Instant)>,
    /// The hostnames of nodes that had room for the placeholder but could not take the runner, and until when.
    shunned: Option<(Vec<String>, Instant)>,
}

struct Failure {
    action: Discriminant<Action>,
    pause: Duration,
    retry_at: Instant,
}

impl Notes {
    /// Whether they can be dropped, once the runner has gone.
    pub fn are_spent(&self) -> bool {
        self.shunned().is_empty()
    }

    pub fn wake_in(&mut self, wait: Duration) {
        self.wake_at(Instant::now() + wait);
    }

    fn wake_at(&mut self, time: Instant) {
        self.alarm = Some(self.alarm.map_or(time, |alarm| alarm.min(time)));
    }

    /// Sets the alarm if not.
    pub fn may_try(&mut self, action: &Action) -> bool {
        let failure = self
            .failure
            .as_ref()
            .filter(|failure| failure.action == discriminant(action));
        let Some(retry_at) = failure
            .map(|failure| failure.retry_at)
            .filter(|time| Instant::now() < *time)
        else {
            return true;
        };
        self.wake_at(retry_at);
        false
    }

    pub fn succeeded(&mut self) {
        self.failure = None;
    }

    pub fn failed(&mut self, action: &Action) {
        let pause = self
            .failure
            .as_ref()
            .map_or(FIRST_PAUSE, |failure| LONGEST_PAUSE.min(failure.pause * 2));
        let retry_at = Instant::now() + pause;
        self.failure = Some(Failure {
            action: discriminant(action),
            pause,
            retry_at,
        });
        self.wake_at(retry_at);
    }

    /// The scheduler's wording changes with every pod that comes or goes, so only the kind of trouble counts.
    pub fn is_news(&mut self, runner_uid: &str, trouble: Trouble) -> bool {
        let is_known = |(uid, told, when): &(String, Trouble, Instant)| {
            uid == runner_uid && *told == trouble && when.elapsed() < REPEAT_AFTER
        };
        let is_news = !self.told.as_ref().is_some_and(is_known);
        if is_news {
            self.told = Some((runner_uid.to_owned(), trouble, Instant::now()));
        }
        is_news
    }

    pub fn shun(&mut self, hostname: String) {
        let mut hostnames = self.shunned().to_vec();
        hostnames.push(hostname);
        self.shunned = Some((hostnames, Instant::now() + SHUN_TIME));
    }

    pub fn shunned(&self) -> &[String] {
        let current = self
            .shunned
            .as_ref()
            .filter(|(_, until)| Instant::now() < *until);
        current.map_or(&[], |(hostnames, _)| hostnames)
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_failure_delays_only_its_own_action_and_never_for_long() {
        let mut notes = Notes::default();
        (0..20).for_each(|_| notes.failed(&Action::Shrink));
        assert!(!notes.may_try(&Action::Shrink));
        assert!(notes.may_try(&Action::RemovePlaceholder));
        advance(LONGEST_PAUSE).await;
        assert!(notes.may_try(&Action::Shrink));
    }

    #[tokio::test(start_paused = true)]
    async fn a_trouble_is_told_once_to_each_pod_and_again_after_a_while() {
        let mut notes = Notes::default();
        assert!(notes.is_news("a", Trouble::NotPlaced));
        assert!(!notes.is_news("a", Trouble::NotPlaced));
        assert!(notes.is_news("b", Trouble::NotPlaced));
        advance(REPEAT_AFTER).await;
        assert!(notes.is_news("b", Trouble::NotPlaced));
    }

    #[tokio::test(start_paused = true)]
    async fn nodes_are_shunned_together_and_then_forgiven() {
        let mut notes = Notes::default();
        notes.shun("a".to_owned());
        advance(Duration::from_secs(70)).await;
        notes.shun("b".to_owned());
        advance(Duration::from_secs(70)).await;
        assert_eq!(notes.shunned(), ["a", "b"]);
        advance(SHUN_TIME).await;
        assert!(notes.are_spent());
    }
}
