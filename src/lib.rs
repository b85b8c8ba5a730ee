//! A mutating admission webhook for the workflow pods of GitHub's Actions Runner Controller.
//!
//! ```text
//! ConfigMaps, files ──▶ sources ──▶ rules ──▶ RuleSet ──┐
//!                                                       ▼
//! API server ──▶ server ──▶ webhook ──▶ engine(pod, RuleSet, Facts) ──▶ diff ──▶ patch
//!                                                       ▲
//! runner pods, EphemeralRunners, nodes ──▶ cluster ─────┘
//! ```
//!
//! The interface is the `podtailor` command. This library exports nothing else.

mod caches;
mod certificates;
mod cli;
mod cluster;
mod diff;
mod doctor;
mod engine;
mod expression;
mod facts;
mod glob;
mod headroom;
mod json;
mod kyverno;
mod merge;
mod names;
mod offline;
mod pod;
mod problem;
mod quantity;
mod rules;
mod server;
mod shape;
mod sources;
mod webhook;
mod yaml;

pub use cli::run;
