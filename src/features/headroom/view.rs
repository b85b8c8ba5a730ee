//! What every replica knows of reservations, for its admissions and, on the leader, for the controller.

use std::time::Instant;

use serde_json::Value;

use super::{
    pods::Placeholder,
    quota::{self, Account, Quota},
};
use crate::{
    cluster::{
        Cluster,
        store::{Scope, Store},
    },
    jobs::Jobs,
    model::{reservation::HOME, resource_list::Size},
};

#[derive(Clone)]
pub struct Reservations {
    /// Those in which runners may be gated.
    pub namespaces: Vec<String>,
    pub(super) placeholders: Store<Placeholder>,
    pub(super) quotas: Store<Quota>,
    jobs: Jobs,
}

impl Reservations {
    pub(super) fn watch(cluster: &Cluster, jobs: &Jobs, namespaces: &[String]) -> Self {
        Self {
            namespaces: namespaces.to_vec(),
            placeholders: cluster.watches.store(Scope::namespaces([HOME])),
            quotas: cluster.watches.store(Scope::namespaces(namespaces)),
            jobs: jobs.clone(),
        }
    }

    /// Whether a placeholder is on `node`, or may be bound to it at any moment.
    pub fn may_be_on(&self, node: &str) -> bool {
        let is_there = |placeholder: &Placeholder| match &placeholder.pod.node {
            Some(own) => own == node,
            None => placeholder.pod.refusal.is_none(),
        };
        !self.placeholders.is_current()
            || self
                .placeholders
                .in_namespace(HOME)
                .values()
                .any(|it| is_there(it))
    }

    /// Why a new runner must not be created yet. ARC tries again.
    pub fn quota_refusal(&self, namespace: &str, runner: &Value) -> Option<String> {
        let charge = || quota::charge(&Size::of_pod(runner), &Size::limits_of_pod(runner));
        self.account(namespace)?.refusal(&charge())
    }

    /// `None` for a namespace with no quota.
    pub(super) fn account(&self, namespace: &str) -> Option<Account> {
        let quotas = Some(self.quotas.in_namespace(namespace)).filter(|all| !all.is_empty())?;
        let (runners, pods) = (
            self.jobs.runners.in_namespace(namespace),
            self.jobs.pods.in_namespace(namespace),
        );
        Some(Account::of(&quotas, &runners, &pods, Instant::now()))
    }
}
