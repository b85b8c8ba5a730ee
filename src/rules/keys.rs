//! The keys of a rule that have a format of their own. `engine::actions` carries them out.

mod before_job;
pub mod caches;
pub mod equipment;
pub mod headroom;
pub mod inherit;
pub mod sizing;
pub mod validation;
