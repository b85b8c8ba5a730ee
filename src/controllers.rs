//! Background work. No controller imports another.

pub mod caches;
pub mod certificates;
pub mod headroom;
