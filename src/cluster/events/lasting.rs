//! When a state that lasts deserves another Event.

use std::{collections::HashMap, time::Duration};

use k8s_openapi::api::core::v1::ObjectReference;
use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;

/// Well within the hour after which the API server drops an Event.
const REPEAT_AFTER: Duration = Duration::from_mins(5);
/// An Event's time is in whole seconds, and a correction must sort after what it corrects.
const CORRECT_AFTER: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Lasting(Mutex<Written>);

#[derive(Default)]
struct Written {
    /// By the object's UID and the reason: the cause, and when it was written.
    latest: HashMap<(Option<String>, String), (String, Instant)>,
    /// How many entries the last sweep left.
    after_sweep: usize,
}

impl Lasting {
    /// If so, the caller writes the Event.
    pub fn is_news(&self, about: &ObjectReference, reason: &str, message: &str) -> bool {
        // The scheduler's counts of nodes change all the time, while the cause stays the same.
        let cause = message.replace(|c: char| c.is_ascii_digit(), "");
        let (key, mut written) = ((about.uid.clone(), reason.to_owned()), self.lock());
        let is_news = written.latest.get(&key).is_none_or(|(before, at)| {
            let wait = if *before == cause {
                REPEAT_AFTER
            } else {
                CORRECT_AFTER
            };
            at.elapsed() >= wait
        });
        if is_news {
            written.latest.insert(key, (cause, Instant::now()));
            if written.latest.len() > 2 * written.after_sweep {
                (written.latest).retain(|_, (_, at)| at.elapsed() < REPEAT_AFTER);
                written.after_sweep = written.latest.len();
            }
        }
        is_news
    }

    pub fn forget(&self, about: &ObjectReference, reason: &str) {
        let key = (about.uid.clone(), reason.to_owned());
        self.lock().latest.remove(&key);
    }

    fn lock(&self) -> MutexGuard<'_, Written> {
        self.0.lock()
    }
}
