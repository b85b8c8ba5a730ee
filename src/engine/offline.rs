//! Running the engine with no cluster.

pub mod dry_run;
pub mod scenario;
