//! A record of each job: the observer that keeps them, and the commands that ask it.

pub mod commands;
pub mod observer;

use crate::features::{Companion, Feature, Flag, Grant, Place, Switch};

pub const FEATURE: Feature = Feature {
    name: "history",
    switch: Switch::Flag(Flag {
        long: "history",
        env: "PODTAILOR_HISTORY",
        help: "Annotate each job's pods for `podtailor observe`, and read the sizes that it learns",
    }),
    needs_leader: false,
    grants: &[],
    companion: Some(Companion {
        name: "podtailor-observer",
        grants: &[
            Grant::watch("pods", Place::Cluster),
            Grant::watch("events", Place::Cluster),
            Grant::watch("ephemeralrunners.actions.github.com", Place::Cluster),
        ],
    }),
    is_used_by: |_| false,
    start: |start| start.admissions.keeps_history = true,
};
