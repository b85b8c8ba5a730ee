//! What any long-running process needs. It uses nothing else in the crate.

mod allowance;
mod crypto;
mod pacing;
mod readiness;
mod slow_work;
mod tasks;

pub use self::{
    allowance::{Allowance, Full, Share},
    crypto::crypto,
    pacing::{Pauses, RateLimit, TokenBucket, pauses},
    readiness::{Gate, Readiness},
    slow_work::{SlowWork, Turn},
    tasks::Tasks,
};
