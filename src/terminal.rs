//! What the commands share: reading files of rules, and showing results to a person.

pub mod render;
pub mod tenancy;
pub mod text;
