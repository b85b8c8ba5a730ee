//! What the rules make of each runner, for a controller that must never wait for a costly rule.
//!
//! As in an admission, the rules first get a few milliseconds. If they need more, they run on
//! another thread, behind the other work of their own namespace alone.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use futures::{Stream, StreamExt, channel::mpsc};
use parking_lot::Mutex;

use crate::{
    cluster::store::Key,
    engine::{Effort, Need},
    model::facts::Runner,
    reload::Snapshot,
    runtime::SlowWork,
};

type Work<T> = Box<dyn Fn(Effort) -> Result<T, Need> + Send>;

pub struct Evaluations<T> {
    known: Arc<Mutex<HashMap<Key, Entry<T>>>>,
    slow: mpsc::UnboundedSender<(Key, Inputs, Work<T>)>,
}

struct Entry<T> {
    inputs: Inputs,
    /// `None` while it is being worked out.
    result: Option<Arc<T>>,
    is_costly: bool,
}

/// One version of a runner, and one of the rules.
#[derive(Clone)]
struct Inputs(Weak<Runner>, Weak<Snapshot>);

impl PartialEq for Inputs {
    fn eq(&self, other: &Self) -> bool {
        self.0.ptr_eq(&other.0) && self.1.ptr_eq(&other.1)
    }
}

impl<T: Send + Sync + 'static> Evaluations<T> {
    /// The stream does the slow work while it is polled, and yields each runner whose result has come.
    pub fn new(threads: SlowWork) -> (Self, impl Stream<Item = Key> + Send + use<T>) {
        let (slow, queue) = mpsc::unbounded();
        let evaluations = Self {
            known: Arc::default(),
            slow,
        };
        let known = evaluations.known.clone();
        let run = move |(key, inputs, work): (Key, Inputs, Work<T>)| {
            let (threads, known) = (threads.clone(), known.clone());
            // A queue of its own, or the namespace's admissions would wait behind all its runners.
            let queue = format!("{}/runners", key.namespace);
            let evaluate = move || {
                let is_wanted = |entry: &Entry<T>| entry.inputs == inputs;
                if known.lock().get(&key).is_some_and(is_wanted) {
                    let result = work(Effort::Full).ok().map(Arc::new);
                    if let Some(entry) = known.lock().get_mut(&key).filter(|it| is_wanted(it)) {
                        entry.result = result;
                    }
                }
                key
            };
            async move { threads.run(&queue, evaluate).await }
        };
        (evaluations, queue.map(run).buffer_unordered(usize::MAX))
    }

    /// The result of `work` for this version of the runner and of the rules; `None` until it has come.
    pub fn get(
        &self,
        runner: &Arc<Runner>,
        rules: &Arc<Snapshot>,
        work: impl Fn(Effort) -> Result<T, Need> + Send + 'static,
    ) -> Option<Arc<T>> {
        let key = Key::new(&runner.namespace, &runner.name);
        let inputs = Inputs(Arc::downgrade(runner), Arc::downgrade(rules));
        if let Some(entry) = self.known.lock().get(&key).filter(|it| it.inputs == inputs) {
            return entry.result.clone();
        }
        let result = work(Effort::Quick).ok().map(Arc::new);
        let entry = Entry {
            inputs: inputs.clone(),
            result: result.clone(),
            is_costly: result.is_none(),
        };
        self.known.lock().insert(key.clone(), entry);
        if result.is_none() {
            drop(self.slow.unbounded_send((key, inputs, Box::new(work))));
        }
        result
    }

    /// Drops the results of runners that have gone. Cheap ones go too, since rules also read namespaces' labels.
    pub fn forget(&self) {
        (self.known.lock()).retain(|_, entry| entry.is_costly && entry.inputs.0.strong_count() > 0);
    }
}

#[cfg(test)]
mod tests {
    use std::{
        pin::pin,
        sync::atomic::{AtomicUsize, Ordering},
    };

    use serde_json::json;

    use super::*;

    #[tokio::test]
    async fn a_costly_result_is_worked_out_once_and_holds_up_no_other_namespace() {
        static FULL_RUNS: AtomicUsize = AtomicUsize::new(0);
        let (threads, rules) = (SlowWork::default(), Arc::default());
        let (evaluations, done) = Evaluations::new(threads.clone());
        let mut done = pin!(done);
        let costly = |effort| match effort {
            Effort::Quick => Err(Need::Time),
            Effort::Full => Ok(FULL_RUNS.fetch_add(1, Ordering::Relaxed)),
        };
        let [stuck, other] = ["stuck", "other"].map(|namespace| {
            Arc::new(Runner::of(
                &json!({"metadata": {"namespace": namespace, "name": "a"}, "spec": {}}),
            ))
        });
        let _earlier_work = threads.turn("stuck/runners").await;
        assert_eq!(evaluations.get(&stuck, &rules, costly), None);
        assert_eq!(evaluations.get(&other, &rules, costly), None);
        assert_eq!(done.next().await, Some(Key::new("other", "a")));
        evaluations.forget();
        assert_eq!(evaluations.get(&other, &rules, costly), Some(Arc::new(0)));
        assert_eq!(FULL_RUNS.load(Ordering::Relaxed), 1);
    }
}
