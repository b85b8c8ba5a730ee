//! Throwaway clusters, with podtailor and ARC's runners on them.
//!
//! ```text
//! let cluster = Cluster::start().await;
//! let podtailor = Podtailor::start(&cluster).await;
//! podtailor.save_rules("gpu", "rules: [...]").await;
//! let runner = Runner::named("small-1").create(&cluster).await;
//! let pod = runner.create(&runner.recording("hooks-0.8.1-workflow")).await;
//! ```
//!
//! A helper panics when it fails; its `try_` twin returns the message. Everything is stopped on
//! drop. The programs come from `PATH`, and a test fails where one is missing.

mod api;
mod balancer;
mod caller;
mod chart;
mod cluster;
mod fixtures;
pub mod image;
mod podtailor;
mod ports;
mod process;
mod recordings;
mod replica;
mod runner;
mod sandbox;
mod wait;

pub use api::{Admitted, Api};
pub use caller::{Caller, SERVER_NAME};
pub use chart::{NAMESPACE, render_chart};
pub use cluster::{Cluster, Component};
pub use fixtures::{RUNNER_ACCOUNT, RUNNER_NAMESPACE, arc_crd, node, rules_config_map, yaml};
pub use image::{BUSYBOX, IMAGE};
pub use podtailor::{Podtailor, Setup};
pub use ports::unused_address;
pub use process::{Run, project_path};
pub use recordings::{recording, replace_claims};
pub use replica::Replica;
pub use runner::Runner;
pub use wait::{eventually, eventually_within, until};
