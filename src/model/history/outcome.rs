//! The ways in which a job can end.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A pod's status cannot tell a passed job from a failed one. This says only what the cluster did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    #[default]
    Running,
    /// It was watched to its end, and no fault was seen.
    Finished,
    /// Its end was not seen.
    Unknown,
    Denied,
    NotCreated,
    Unschedulable,
    Rejected,
    ImagePull,
    NotStarted,
    Crashed,
    OomKilled,
    Evicted,
    RunnerLost,
}

impl Outcome {
    pub const ENDINGS: [Self; 12] = [
        Self::Finished,
        Self::Unknown,
        Self::Denied,
        Self::NotCreated,
        Self::Unschedulable,
        Self::Rejected,
        Self::ImagePull,
        Self::NotStarted,
        Self::Crashed,
        Self::OomKilled,
        Self::Evicted,
        Self::RunnerLost,
    ];

    pub fn name(self) -> &'static str {
        self.words().0
    }

    /// The reason of the Event on the runner pod.
    pub fn event_reason(self) -> &'static str {
        self.words().1
    }

    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Running => ("running", "PodRecovered"),
            Self::Finished => ("finished", "PodRecovered"),
            Self::Unknown => ("unknown", "PodRecovered"),
            Self::Denied => ("denied", "PodDenied"),
            Self::NotCreated => ("not-created", "PodNotCreated"),
            Self::Unschedulable => ("unschedulable", "PodUnschedulable"),
            Self::Rejected => ("rejected", "PodRejected"),
            Self::ImagePull => ("image-pull", "PodImagePullFailed"),
            Self::NotStarted => ("not-started", "PodNotStarted"),
            Self::Crashed => ("crashed", "PodCrashed"),
            Self::OomKilled => ("oom-killed", "PodOOMKilled"),
            Self::Evicted => ("evicted", "PodEvicted"),
            Self::RunnerLost => ("runner-lost", "RunnerLost"),
        }
    }

    pub fn is_failure(self) -> bool {
        !matches!(self, Self::Running | Self::Finished | Self::Unknown)
    }

    /// Whether a pod cannot recover from it.
    pub fn is_final(self) -> bool {
        matches!(
            self,
            Self::Rejected | Self::Crashed | Self::OomKilled | Self::Evicted
        )
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
