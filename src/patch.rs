//! Changing a pod: its schema, strategic merge, JSON Patch and the diff.

pub mod apply_configuration;
pub mod diff;
pub mod json_patch;
pub mod lint;
pub mod merge;
pub mod schema;
pub mod writes;
