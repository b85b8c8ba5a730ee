//! Requests that are learnt from a job's earlier runs.
//!
//! ```text
//! runs ──▶ Learnt::from_runs ──▶ Learnt ──▶ ConfigMaps ──▶ Sizes ──▶ Terms::requests ──▶ Decision
//! ```

mod bounds;
pub mod catalogue;
mod estimator;
mod miss_rate;

use std::{collections::BTreeMap, fmt, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::{
    bounds::Bounds,
    estimator::{Learnt, MAX_RUNS, MIN_RUNS, Run},
    miss_rate::MissRate,
};
use super::{digest::Digest, facts::Job, quantity::Quantity, resource_list::Size};

/// On a pod that a `sizing` rule matched: a sentence that says what was learnt.
pub const ANNOTATION: &str = "podtailor.dev/sizing";
/// On a sized pod: the requests that its job had before, for when the API server calls again.
pub const STATIC_ANNOTATION: &str = "podtailor.dev/static-size";
/// On the ConfigMaps that hold learnt sizes.
pub const LABEL: &str = "podtailor.dev/sizes";
/// Where such a ConfigMap keeps its [`Shard`], as JSON. Another format would get another key.
pub const DATA_KEY: &str = "sizes.v1.json";
/// Enough that each ConfigMap stays well below Kubernetes' limit of 1 MiB.
pub const SHARDS: usize = 8;
pub const MEBIBYTE: u64 = 1 << 20;

pub type Shard = BTreeMap<Digest, Learnt>;

/// Runs with one key share a size. A key holds in one namespace, and pull requests have their own.
///
/// `name` is the digest of the rule's own `key`, if it has one. The observer joins it to the pod's real
/// namespace, so that no pod can name another namespace's key.
pub fn key(namespace: &str, name: Option<Digest>, job: &Job, is_pull_request: bool) -> Digest {
    // A namespace's name has no slash.
    let scope = if is_pull_request { "/pull-request" } else { "" };
    Digest::of(&match name {
        Some(name) => format!("{namespace}{scope}/{}", name.0),
        None => format!(
            "{namespace}{scope} {} {} {}",
            job.repository, job.workflow, job.name
        ),
    })
}

/// Where release 0.1 stored the size of a rule's own `key`.
pub fn first_format_key(namespace: &str, text: &str) -> Digest {
    Digest::of(&format!("{namespace} {text}"))
}

pub fn shard_of(key: Digest) -> usize {
    usize::from(key.0.to_be_bytes()[0]) % SHARDS
}

pub fn config_map_name(shard: usize) -> String {
    format!("podtailor-sizes-{shard}")
}

pub fn shard_in(config_map: &Value) -> Option<serde_json::Result<Arc<Shard>>> {
    config_map["data"][DATA_KEY]
        .as_str()
        .map(serde_json::from_str)
}

/// Every learnt size that a replica knows, and what the pod's namespace allows.
#[derive(Clone, Debug, Default)]
pub struct Sizes {
    pub shards: Vec<Arc<Shard>>,
    pub bounds: Bounds,
}

impl Sizes {
    pub fn new(shards: impl IntoIterator<Item = Arc<Shard>>) -> Self {
        Self {
            shards: shards.into_iter().collect(),
            bounds: Bounds::default(),
        }
    }

    /// From the ConfigMaps of sizes and the LimitRanges among `objects`. As in a replica, a ConfigMap that is not valid counts as empty.
    pub fn from_objects(objects: &[Value]) -> Self {
        let ranges = objects.iter().filter(|it| it["kind"] == "LimitRange");
        Self {
            bounds: ranges.map(Bounds::of).fold(Bounds::default(), Bounds::and),
            ..Self::new(objects.iter().filter_map(shard_in).flatten())
        }
    }

    pub fn get(&self, key: Digest) -> Option<&Learnt> {
        self.shards.iter().find_map(|shard| shard.get(&key))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "SizedResource")]
pub enum Resource {
    Cpu,
    Memory,
}

impl Resource {
    pub const ALL: [Self; 2] = [Self::Cpu, Self::Memory];

    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Memory => "memory",
        }
    }

    /// From millicores or bytes.
    pub fn quantity(self, amount: u64) -> Quantity {
        Quantity::from_billionths(i128::from(amount) * self.unit())
    }

    /// In millicores or bytes.
    pub fn amount(self, quantity: Quantity) -> u64 {
        (quantity.billionths().max(0) / self.unit())
            .try_into()
            .unwrap_or(u64::MAX)
    }

    /// In billionths.
    fn unit(self) -> i128 {
        match self {
            Self::Cpu => 1_000_000,
            Self::Memory => 1_000_000_000,
        }
    }
}

/// CPU and memory, either of which may be unset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Amounts {
    pub cpu_millis: Option<u64>,
    pub memory_bytes: Option<u64>,
}

impl Amounts {
    pub fn from_fn(amount: impl Fn(Resource) -> Option<u64>) -> Self {
        Self {
            cpu_millis: amount(Resource::Cpu),
            memory_bytes: amount(Resource::Memory),
        }
    }

    pub fn of(size: &Size) -> Self {
        Self::from_fn(|resource| Some(resource.amount(*size.0.get(resource.name())?)))
    }

    pub fn get(self, resource: Resource) -> Option<u64> {
        match resource {
            Resource::Cpu => self.cpu_millis,
            Resource::Memory => self.memory_bytes,
        }
    }

    pub fn quantities(self) -> impl Iterator<Item = (Resource, Quantity)> {
        let with_quantity = move |resource| Some((resource, self.get(resource)?));
        (Resource::ALL.into_iter().filter_map(with_quantity))
            .map(|(resource, amount)| (resource, resource.quantity(amount)))
    }
}

impl fmt::Display for Amounts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts =
            (self.quantities()).map(|(resource, amount)| format!("{} {amount}", resource.name()));
        f.write_str(&parts.collect::<Vec<_>>().join(", "))
    }
}

/// What a rule allows to be learnt.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Terms {
    pub miss_rate: MissRate,
    pub min: Amounts,
    /// Only a resource that has a maximum is sized.
    pub max: Amounts,
}

impl Default for Terms {
    fn default() -> Self {
        Self {
            miss_rate: MissRate::default(),
            min: Amounts::default(),
            max: Amounts::from_fn(|_| Some(u64::MAX)),
        }
    }
}

impl Terms {
    /// The requests to set on a container that has `current`. One that should stay as it is, is unset.
    pub fn requests(&self, learnt: &Learnt, current: Amounts) -> Amounts {
        Amounts::from_fn(|resource| {
            let amount = match resource {
                Resource::Cpu => learnt.cpu_millis(current.cpu_millis),
                Resource::Memory => learnt.memory_bytes(self.miss_rate, current.memory_bytes),
            };
            let at_least = self.min.get(resource).unwrap_or_default();
            Some(amount?.max(at_least).min(self.max.get(resource)?))
        })
    }
}

/// What a `sizing` rule made of one pod.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Decision {
    pub key: Digest,
    /// The digest of the rule's own `key`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<Digest>,
    pub terms: Terms,
    pub learnt: Option<Learnt>,
    /// The job container's requests without sizing.
    pub before: Amounts,
    /// What the rule set, or in audit mode would have set.
    pub requests: Amounts,
    /// Each ceiling that held a request down, such as "the memory limit".
    pub held_by: Vec<String>,
    pub audit: bool,
    #[serde(default, skip_serializing_if = "Bounds::is_open")]
    pub bounds: Bounds,
    /// Why the job keeps its static size, though one is learnt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub left_out: Option<String>,
}

impl Decision {
    pub fn is_applied(&self) -> bool {
        !self.audit && self.requests != Amounts::default()
    }

    pub fn runs(&self) -> u32 {
        self.learnt.map_or(0, |learnt| learnt.runs)
    }
}

impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let runs = self.runs();
        if let Some(reason) = &self.left_out {
            return write!(f, "the job keeps its static size, because {reason}");
        } else if self.requests == Amounts::default() {
            return write!(
                f,
                "no size is learnt yet: that takes {MIN_RUNS} measured runs"
            );
        }
        let verb = if self.audit {
            "would request"
        } else {
            "requests"
        };
        let plural = if runs == 1 { "" } else { "s" };
        write!(
            f,
            "{verb} {}, learnt from {runs} run{plural}",
            self.requests
        )?;
        if self.learnt.is_some_and(|learnt| learnt.is_raised()) {
            f.write_str(", and raised after a run ran out of memory")?;
        }
        if !self.held_by.is_empty() {
            write!(f, "; held down by {}", self.held_by.join(" and "))?;
        }
        Ok(())
    }
}

#[expect(clippy::cast_precision_loss, reason = "exact up to 8 PiB")]
pub fn float(number: u64) -> f64 {
    number as f64
}

#[expect(
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "the cast saturates"
)]
pub fn whole(number: f64) -> u64 {
    number.round() as u64
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn sizes_stored_in_the_first_format_give_the_same_requests() {
        let stored = r#"{"06043c32ada71b85":{"runs":400,"at":1796119200,"floor":0,"cpu":1000,"owner":7,
            "memory":[7168000,6144000,5120000,4096000,3072000,2048000,1024000]}}"#;
        let sizes = Sizes::from_objects(&[json!({"data": {"sizes.v1.json": stored}})]);
        let job = Job {
            repository: "acme/app".into(),
            workflow: "ci.yml".into(),
            workflow_ref: "refs/heads/main".into(),
            name: "build".into(),
            run_id: 1,
            ..Job::default()
        };
        let key = key("arc-runners", None, &job, false);
        assert_eq!(config_map_name(shard_of(key)), "podtailor-sizes-6");
        let requests = Terms::default().requests(sizes.get(key).unwrap(), Amounts::default());
        assert_eq!(requests.to_string(), "cpu 1150m, memory 5000Mi");
    }
}
