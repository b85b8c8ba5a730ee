//! What any long-running process needs. It uses nothing else in the crate.

mod crypto;
#[allow(dead_code)]
mod pacing;
mod readiness;
#[allow(dead_code)]
mod slow_work;
mod tasks;

#[allow(unused_imports)]
pub use self::{
    crypto::crypto,
    pacing::{Pauses, RateLimit, pauses},
    readiness::{Gate, Readiness},
    slow_work::{SlowWork, Turn},
    tasks::Tasks,
};
