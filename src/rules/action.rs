//! What a rule does to a pod that it matches.

use super::{HostPorts, Inherit, Phrase, Sizing};
use crate::{
    model::{context::Read, facts::Topic},
    patch::{json_patch::JsonPatch, merge::Patch},
    policies,
};

#[derive(Debug)]
pub enum Action {
    /// A rule that refuses the pod has no other action.
    Deny(Phrase),
    Inherit(Box<Inherit>),
    HostPorts(HostPorts),
    /// Mounts the rule's `caches`.
    MountCaches,
    Merge(Patch),
    JsonPatch(JsonPatch),
    Sizing(Box<Sizing>),
    OwnByRunner,
    /// A rule in another project's language. It does its own matching, against the result so far.
    Policy(Box<policies::Rule>),
}

impl Action {
    pub fn needs_runner(&self) -> bool {
        matches!(self, Self::Inherit(_) | Self::OwnByRunner)
    }

    /// The facts that the action waits for, but can do without.
    pub fn awaits(&self) -> &[Topic] {
        match self {
            Self::Policy(policy) => policy.awaits(),
            Self::Sizing(_) => &[Topic::JobName],
            _ => &[],
        }
    }

    pub fn reads(&self) -> Vec<Read> {
        match self {
            Self::Policy(policy) => policy.reads(),
            _ => Vec::new(),
        }
    }

    pub fn merge(&self) -> Option<&Patch> {
        match self {
            Self::Merge(patch) => Some(patch),
            _ => None,
        }
    }
}
