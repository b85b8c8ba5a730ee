//! Background work. No controller imports another.

pub mod busy_runners;
pub mod caches;
pub mod certificates;
pub mod headroom;
pub mod job_events;
pub mod leftovers;
pub mod observer;
