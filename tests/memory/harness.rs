//! `podtailor serve` and `podtailor observe`, on an API server that lives in the test's process.
//!
//! ```text
//! let api = Api::start().await;
//! api.put_rules(NAMESPACE, "rules: [...]");
//! let replica = Replica::start(&api, &["--history"]).await;
//! let observer = Observer::start(&api, &[]).await;
//! let runner = Runner::named("small-1").put(&api);
//! replica.create(&runner.review(WORKFLOW_POD)).await;
//! runner.report_running(&api);
//! observer.wait_for_outcomes("small-1=running").await;
//! ```
//!
//! This server only stores objects. It has no defaults, validation, authorization, scheduler or
//! garbage collector, so a test that depends on one of those belongs in `tests/cluster`.

mod api;
mod http;
mod observer;
mod patch;
#[path = "../cluster/harness/ports.rs"]
mod ports;
mod process;
mod replica;
mod runner;
mod selector;
mod store;
#[path = "../cluster/harness/wait.rs"]
mod wait;

pub use api::Api;
pub use observer::Observer;
pub use replica::Replica;
pub use runner::{Runner, WORKFLOW_POD};
pub use wait::{eventually, until};

/// podtailor's own namespace.
pub const NAMESPACE: &str = "podtailor";
/// The namespace of the recordings.
pub const RUNNER_NAMESPACE: &str = "arc-runners";
