//! What must happen before the first pod is admitted.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use parking_lot::Mutex;
use tokio::sync::watch;

/// Ready once every gate is open, and from then on: a replica that loses the API server is still
/// of use, and all replicas would lose it together. Make the gates before the server starts.
#[derive(Clone, Default)]
pub struct Readiness(Arc<Inner>);

#[derive(Default)]
struct Inner {
    gates: Mutex<Vec<Gate>>,
    ready: AtomicBool,
    conditions: Mutex<Vec<Condition>>,
}

/// What is waited for, and whether it holds.
type Condition = (&'static str, Box<dyn Fn() -> bool + Send>);

/// One thing that readiness waits for. Dropping it does not open it.
#[derive(Clone)]
pub struct Gate {
    waiting_for: Arc<str>,
    open: watch::Sender<bool>,
}

/// What the gates that are still shut wait for.
#[derive(Debug, PartialEq)]
pub struct NotReady(String);

impl Readiness {
    /// Adds a shut gate. `waiting_for` completes the sentence "waiting for ...".
    pub fn gate(&self, waiting_for: &str) -> Gate {
        let gate = Gate {
            waiting_for: waiting_for.into(),
            open: watch::Sender::new(false),
        };
        let mut gates = self.0.gates.lock();
        gates.push(gate.clone());
        gate
    }

    /// Returns once the gates that there are now are all open.
    pub async fn wait(&self) {
        let gates = self.0.gates.lock().clone();
        for gate in gates {
            drop(gate.open.subscribe().wait_for(|is_open| *is_open).await);
        }
    }

    /// Adds something that can stop holding, and without which no client can reach this replica.
    /// Only [`Self::probe`] minds it.
    pub fn require(&self, waiting_for: &'static str, holds: impl Fn() -> bool + Send + 'static) {
        let mut conditions = self.0.conditions.lock();
        conditions.push((waiting_for, Box::new(holds)));
    }

    /// Whether the Service should send requests here.
    pub fn probe(&self) -> Result<(), NotReady> {
        self.check()?;
        let conditions = self.0.conditions.lock();
        let failed = conditions.iter().find(|(_, holds)| !holds());
        failed.map_or(Ok(()), |(waiting_for, _)| {
            Err(NotReady((*waiting_for).to_owned()))
        })
    }

    /// Whether pods can be admitted.
    pub fn check(&self) -> Result<(), NotReady> {
        if self.0.ready.load(Ordering::Acquire) {
            return Ok(());
        }
        let gates = self.0.gates.lock();
        let shut: Vec<&str> = gates
            .iter()
            .filter(|gate| !*gate.open.borrow())
            .map(|gate| &*gate.waiting_for)
            .collect();
        if !shut.is_empty() {
            return Err(NotReady(shut.join(", ")));
        }
        self.0.ready.store(true, Ordering::Release);
        Ok(())
    }
}

impl Gate {
    pub fn open(&self) {
        self.open.send_replace(true);
    }
}

impl IntoResponse for NotReady {
    fn into_response(self) -> Response {
        let reason = format!("podtailor is not ready: waiting for {}\n", self.0);
        (StatusCode::SERVICE_UNAVAILABLE, reason).into_response()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_names_the_gates_that_are_still_shut() {
        let readiness = Readiness::default();
        let [rules, runners] = ["rules", "runners"].map(|name| readiness.gate(name));
        assert_eq!(readiness.check(), Err(NotReady("rules, runners".into())));
        rules.open();
        rules.open();
        assert_eq!(readiness.check(), Err(NotReady("runners".into())));
        runners.open();
        assert_eq!(readiness.check(), Ok(()));
    }

    #[test]
    fn a_dropped_gate_stays_shut() {
        let readiness = Readiness::default();
        drop(readiness.gate("rules"));
        assert!(readiness.check().is_err());
    }
}
