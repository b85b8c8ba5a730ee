//! Sizes that are learnt from past runs: publishing them to the replicas, and trying the estimator on a CSV.

pub mod backtest;
pub mod published;
pub mod publisher;

use self::published::SizeView;
use crate::{
    features::{Companion, Feature, Grant, Place, Switch},
    rules::Action,
};

pub const FEATURE: Feature = Feature {
    name: "sizing",
    switch: Switch::With("history"),
    needs_leader: false,
    grants: &[Grant::watch("limitranges", Place::Cluster)],
    companion: Some(Companion {
        name: "podtailor-observer",
        grants: &[
            Grant::watch("configmaps", Place::OwnNamespace),
            Grant {
                names: &[
                    "podtailor-sizes-0",
                    "podtailor-sizes-1",
                    "podtailor-sizes-2",
                    "podtailor-sizes-3",
                    "podtailor-sizes-4",
                    "podtailor-sizes-5",
                    "podtailor-sizes-6",
                    "podtailor-sizes-7",
                ],
                ..Grant::new(&["create", "patch"], "configmaps", Place::OwnNamespace)
            },
        ],
    }),
    is_used_by: |rule| {
        rule.actions
            .iter()
            .any(|action| matches!(action, Action::Sizing(_)))
    },
    start: |start| start.admissions.sizes = Some(SizeView::start(start.cluster, start.readiness)),
};
