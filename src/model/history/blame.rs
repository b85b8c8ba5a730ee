//! Which parts of a pod bear on a failure. A rule is named only for having written one of those.

use serde_json::Value;

use super::{Failure, Outcome};
use crate::{
    model::pod::JOB_CONTAINER,
    text::json::{Json, pointer_key},
};

/// Something in a pod that can lead to a failure.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Lead {
    /// A request or a limit of this resource.
    Amount(Box<str>),
    /// These three are of the container with that name.
    MemoryLimit(Box<str>),
    Image(Box<str>),
    Command(Box<str>),
    /// The name of a volume, a Secret, a ConfigMap or a claim.
    Name(Box<str>),
    /// A field of the spec, with words that a failure has if that field caused it.
    Field(&'static str, &'static [&'static str]),
}

const FIELDS: [(&str, &[&str]); 12] = [
    ("nodeSelector", &["node affinity/selector", "NodeAffinity"]),
    ("affinity", &["affinity", "NodeAffinity"]),
    ("topologySpreadConstraints", &["topology spread"]),
    ("schedulingGates", &["SchedulingGated"]),
    ("schedulerName", &["no scheduler"]),
    ("resourceClaims", &["claims", "DynamicResources"]),
    ("imagePullSecrets", &["unauthorized", "access denied"]),
    (
        "securityContext",
        &["runAsNonRoot", "runAsUser", "permission denied", "Sysctl"],
    ),
    ("activeDeadlineSeconds", &["DeadlineExceeded"]),
    ("serviceAccountName", &["serviceaccount"]),
    ("priorityClassName", &["Preempt"]),
    ("runtimeClassName", &["no runtime for"]),
];

impl Lead {
    pub fn bears_on(&self, failure: &Failure) -> bool {
        let (outcome, says) = (failure.outcome, |words: &str| {
            failure.reason.contains(words)
        });
        let is_of = |container: &str| {
            failure
                .reason
                .starts_with(&format!("container {container}:"))
        };
        let cannot_run =
            outcome == Outcome::Crashed || says("StartError") || says("exited with code");
        match self {
            Self::Amount(resource) => {
                let leads = ["Insufficient ", "OutOf", "low on resource: "];
                leads.iter().any(|lead| says(&format!("{lead}{resource}")))
            }
            Self::MemoryLimit(container) => outcome == Outcome::OomKilled && is_of(container),
            Self::Image(container) => {
                is_of(container) && (outcome == Outcome::ImagePull || cannot_run)
            }
            Self::Command(container) => is_of(container) && cannot_run,
            Self::Name(name) => {
                says(&format!("\"{name}\""))
                    || says(&format!("/{name} "))
                    || failure.reason.ends_with(&format!("/{name}"))
            }
            Self::Field(_, words) => words.iter().any(|it| says(it)),
        }
    }

    /// What its rule is said to have set.
    pub fn field(&self) -> String {
        match self {
            Self::Amount(_) | Self::MemoryLimit(_) => "resources".to_owned(),
            Self::Image(_) => "image".to_owned(),
            Self::Command(_) => "command".to_owned(),
            Self::Name(_) => "that reference".to_owned(),
            Self::Field(field, _) => (*field).to_owned(),
        }
    }
}

/// Calls `found` with each lead in `value`, and its path. Entries of lists go by name.
pub fn leads(path: &str, value: &Value, found: &mut impl FnMut(&str, Lead)) {
    let steps: Vec<_> = path.split('/').skip(1).collect();
    let field = |name: &str| {
        FIELDS
            .iter()
            .find(|(field, _)| *field == name)
            .map(|(field, words)| Lead::Field(field, words))
    };
    let mut within =
        |key: &str, value| leads(&format!("{path}/{}", key.replace('/', "~1")), value, found);
    match steps[..] {
        ["spec", "containers" | "initContainers" | "volumes"] => {
            value
                .items()
                .iter()
                .for_each(|item| within(item["name"].text(), item));
        }
        ["spec", "containers" | "initContainers", _, "env"] => {
            let references = value
                .items()
                .iter()
                .filter(|it| it["valueFrom"].is_object());
            references.for_each(|item| within(item["name"].text(), item));
        }
        ["spec"]
        | ["spec", "containers" | "initContainers", _]
        | [.., "resources"]
        | [.., "resources", "requests" | "limits"] => {
            value.entries().for_each(|(key, value)| within(key, value));
        }
        [.., owner, "resources", side, resource] => {
            found(path, Lead::Amount(pointer_key(resource).into()));
            if (side, resource) == ("limits", "memory") {
                found(
                    path,
                    Lead::MemoryLimit(
                        if owner == "spec" {
                            JOB_CONTAINER
                        } else {
                            owner
                        }
                        .into(),
                    ),
                );
            }
        }
        ["spec", "volumes", ..] | ["spec", _, _, "env" | "envFrom", ..] => {
            let last = steps.last().copied().unwrap_or_default();
            names(last, value, &mut |name| {
                found(path, Lead::Name(name.into()));
            });
        }
        ["spec", _, container, "image" | "imagePullPolicy"] => {
            found(path, Lead::Image(container.into()));
        }
        ["spec", _, container, "command" | "args"] => found(path, Lead::Command(container.into())),
        ["spec", "containers" | "initContainers", _, name, ..] | ["spec", name, ..] => {
            if let Some(lead) = field(name) {
                found(path, lead);
            }
        }
        _ => {}
    }
}

fn names(key: &str, value: &Value, found: &mut impl FnMut(&str)) {
    match value {
        Value::String(name) if matches!(key, "name" | "secretName" | "claimName") => found(name),
        Value::Array(items) => items.iter().for_each(|item| names(key, item, found)),
        _ => value
            .entries()
            .for_each(|(key, value)| names(key, value, found)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_a_failure_speaks_of_bears_on_it() {
        let job = json!({
            "name": "job", "image": "a", "resources": {"limits": {"memory": "1Gi", "nvidia.com/gpu": 1}},
            "env": [{"name": "NPM", "value": "x"}, {"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "npm"}}}],
        });
        let spec = json!({
            "containers": [job, {"name": "redis", "image": "b"}], "nodeSelector": {"a": "b"}, "securityContext": {"fsGroup": 1},
            "volumes": [{"name": "shm", "emptyDir": {}}, {"name": "ca", "secret": {"secretName": "certs"}}],
        });
        for (outcome, reason, expected) in [
            (
                Outcome::NotStarted,
                "container job: StartError: executable file not found",
                "/spec/containers/job/image",
            ),
            (
                Outcome::NotStarted,
                "container job: secret \"npm\" not found",
                "/spec/containers/job/env/KEY",
            ),
            (
                Outcome::NotStarted,
                "FailedMount: secret \"certs\" not found",
                "/spec/volumes/ca",
            ),
            (
                Outcome::ImagePull,
                "container redis: ErrImagePull",
                "/spec/containers/redis/image",
            ),
            (
                Outcome::Unschedulable,
                "1 Insufficient nvidia.com/gpu",
                "/spec/containers/job/resources/limits/nvidia.com~1gpu",
            ),
            (
                Outcome::Unschedulable,
                "didn't match Pod's node affinity/selector",
                "/spec/nodeSelector",
            ),
            (
                Outcome::OomKilled,
                "container job: OOMKilled",
                "/spec/containers/job/resources/limits/memory",
            ),
            (Outcome::OomKilled, "container redis: OOMKilled", ""),
            (Outcome::Evicted, "EvictionByEvictionAPI", ""),
        ] {
            let (failure, mut paths) = (Failure::new(outcome, reason.to_owned()), Vec::new());
            leads("/spec", &spec, &mut |path, lead| {
                paths.extend(lead.bears_on(&failure).then(|| path.to_owned()));
            });
            assert_eq!(paths.join(" "), expected, "{reason}");
        }
    }
}
