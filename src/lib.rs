//! A mutating admission webhook for the workflow pods of GitHub's Actions Runner Controller.
//!
//! ```text
//! ConfigMaps, files ──▶ reload ───▶ rules ──▶ RuleSet ──┐
//!                                                       ▼
//! API server ──▶ server ──▶ webhook ──▶ engine(pod, RuleSet, Facts) ──▶ diff ──▶ patch
//!                                                       ▲
//! runner pods, EphemeralRunners, nodes ──▶ cluster ─────┘
//! ```
//!
//! The interface is the `podtailor` command. This library exports nothing else.

mod certificates;
mod cli;
mod cluster;
mod engine;
mod expression;
mod features;
mod jobs;
mod model;
mod patch;
mod policies;
mod reload;
mod rules;
mod runtime;
mod server;
mod terminal;
mod text;
mod webhook;

pub use cli::run;
