//! What any long-running process needs. It uses nothing else in the crate.

mod crypto;
mod readiness;

pub use self::{
    crypto::crypto,
    readiness::{Gate, Readiness},
};
