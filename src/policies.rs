//! Other projects' policy languages, each with its own semantics.

pub mod kyverno;
