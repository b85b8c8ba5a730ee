//! What Kubernetes and ARC mean: pods, quantities, sizes, facts about a job, and podtailor's own labels.

pub mod budget;
pub mod context;
pub mod digest;
pub mod facts;
pub mod fast_start;
pub mod history;
pub mod image;
pub mod names;
pub mod pod;
pub mod quantity;
pub mod report;
pub mod reservation;
pub mod resource_list;
pub mod scheduling;
pub mod sizing;
