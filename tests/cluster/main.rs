//! Tests on a real API server: `cargo test --test cluster`. `harness` says what they need.

// Lets Clippy allow in the helpers what it allows in tests.
#![cfg(test)]

mod harness;

mod availability;
mod caches;
mod callers;
mod certificates;
mod doctor;
mod everything;
mod examples;
mod facts;
mod fast_start;
mod guard_rails;
mod headroom;
mod history;
mod import;
mod install;
mod monitoring;
mod patches;
mod placement;
mod policies;
mod reload;
mod reporting;
mod reports;
mod stored;
mod tenants;
