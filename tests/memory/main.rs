//! The real binary against an API server in memory. `harness` shows how to write a test.

// Lets Clippy allow in the helpers what it allows in tests.
#![cfg(test)]

mod harness;

mod api_server;
mod costly_rules;
mod history;
mod job_events;
mod rules;
mod stored;
mod validations;
