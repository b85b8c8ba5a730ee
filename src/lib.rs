//! A mutating admission webhook for the workflow pods of GitHub's Actions Runner Controller.

mod certificates;
mod cluster;
mod doctor;
mod expression;
mod kyverno;
mod server;
