//! Text and JSON, with no knowledge of Kubernetes: YAML with positions, diagnostics and globs.

pub mod diagnostic;
pub mod glob;
pub mod json;
pub mod yaml;
