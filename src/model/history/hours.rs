//! Capacity over time, and what it costs.

use std::{ops::AddAssign, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::model::sizing::{Amounts, float};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[expect(
    clippy::struct_field_names,
    reason = "they are the keys of `-o json`, and say their unit"
)]
pub struct Hours {
    pub cpu_hours: f64,
    pub memory_gib_hours: f64,
    pub gpu_hours: f64,
}

impl Hours {
    pub fn of(amounts: Amounts, gpus: u64, seconds: f64) -> Self {
        let held = |amount: Option<u64>| float(amount.unwrap_or_default()) * seconds.max(0.0);
        Self::from_seconds(
            held(amounts.cpu_millis),
            held(amounts.memory_bytes),
            held(Some(gpus)),
        )
    }

    /// From amounts that were multiplied by seconds.
    pub fn from_seconds(cpu_millis: f64, memory_bytes: f64, gpus: f64) -> Self {
        Self {
            cpu_hours: cpu_millis / 1000.0 / 3600.0,
            memory_gib_hours: memory_bytes / f64::from(1 << 30) / 3600.0,
            gpu_hours: gpus / 3600.0,
        }
    }

    pub fn is_zero(&self) -> bool {
        *self == Self::default()
    }
}

impl AddAssign for Hours {
    fn add_assign(&mut self, other: Self) {
        self.cpu_hours += other.cpu_hours;
        self.memory_gib_hours += other.memory_gib_hours;
        self.gpu_hours += other.gpu_hours;
    }
}

/// Of a core, a GiB and a device, for an hour.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Prices {
    cpu: f64,
    memory: f64,
    gpu: f64,
}

impl Prices {
    pub fn cost(&self, hours: Hours) -> f64 {
        self.cpu * hours.cpu_hours
            + self.memory * hours.memory_gib_hours
            + self.gpu * hours.gpu_hours
    }
}

impl FromStr for Prices {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = "give prices for an hour, as in cpu=0.04,memory=0.005,gpu=1.2";
        let mut prices = Self::default();
        for entry in text.split(',') {
            let (name, price) = entry.split_once('=').ok_or(EXPECTED)?;
            let price = price
                .trim()
                .parse()
                .ok()
                .filter(|it| (0.0..f64::MAX).contains(it));
            *match name.trim() {
                "cpu" => &mut prices.cpu,
                "memory" => &mut prices.memory,
                "gpu" => &mut prices.gpu,
                _ => return Err(EXPECTED),
            } = price.ok_or(EXPECTED)?;
        }
        Ok(prices)
    }
}
