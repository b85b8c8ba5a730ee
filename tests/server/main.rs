//! `podtailor serve` as its clients meet it, with rules from a file and no cluster.

// Lets Clippy allow in the helpers what it allows in tests.
#![cfg(test)]

mod harness;

mod limits;
mod listening;
mod requests;
mod rules;
mod shutdown;
mod slow_rules;
mod tls;
