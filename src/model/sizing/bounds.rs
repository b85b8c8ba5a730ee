//! What a namespace's LimitRanges allow of requests. The API server checks them after podtailor has answered.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Amounts, Resource};
use crate::{
    model::{quantity::Quantity, resource_list::Size},
    text::json::Json,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Bounds {
    pub container: Range,
    pub pod: Range,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Range {
    min: Amounts,
    pub max: Amounts,
    /// The most that a limit may be, in thousandths of its request.
    ratio: Amounts,
}

impl Bounds {
    pub fn of(limit_range: &Value) -> Self {
        let range = |kind: &str| {
            let items = limit_range["spec"]["limits"].items().iter();
            let ranges = items.filter(|item| item["type"] == kind).map(Range::of);
            ranges.fold(Range::default(), Range::and)
        };
        Self {
            container: range("Container"),
            pod: range("Pod"),
        }
    }

    /// What both allow.
    pub fn and(self, other: Self) -> Self {
        Self {
            container: self.container.and(other.container),
            pod: self.pod.and(other.pod),
        }
    }

    pub fn is_open(&self) -> bool {
        *self == Self::default()
    }
}

impl Range {
    fn of(item: &Value) -> Self {
        // A ratio has no unit, so it is read as CPUs are: in thousandths.
        let ratio =
            |resource: Resource| Quantity::of(&item["maxLimitRequestRatio"][resource.name()]);
        Self {
            min: Amounts::of(&Size::of(&item["min"])),
            max: Amounts::of(&Size::of(&item["max"])),
            ratio: Amounts::from_fn(|resource| Some(Resource::Cpu.amount(ratio(resource)?))),
        }
    }

    fn and(self, other: Self) -> Self {
        let lower = |a: Amounts, b: Amounts| {
            Amounts::from_fn(|it| a.get(it).into_iter().chain(b.get(it)).min())
        };
        Self {
            min: Amounts::from_fn(|it| self.min.get(it).max(other.min.get(it))),
            max: lower(self.max, other.max),
            ratio: lower(self.ratio, other.ratio),
        }
    }

    /// The least that may be requested beside `limits`.
    pub fn least(&self, resource: Resource, limits: Amounts) -> u64 {
        let by_ratio = (limits.get(resource).zip(self.ratio.get(resource)))
            .map(|(limit, ratio)| limit.saturating_mul(1000).div_ceil(ratio.max(1)));
        self.min.get(resource).max(by_ratio).unwrap_or_default()
    }

    pub fn allows(&self, resource: Resource, requests: Amounts, limits: Amounts) -> bool {
        let most = self.max.get(resource).unwrap_or(u64::MAX);
        (self.least(resource, limits)..=most).contains(&requests.get(resource).unwrap_or_default())
    }
}
