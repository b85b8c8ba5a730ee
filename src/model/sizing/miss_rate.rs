//! The share of runs that may use more memory than they requested.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct MissRate(f64);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("a miss rate is a percentage from 0.1% to 50%, written with its sign, such as 1%")]
pub struct Error;

impl MissRate {
    pub fn share(self) -> f64 {
        self.0
    }
}

impl Default for MissRate {
    fn default() -> Self {
        Self(0.01)
    }
}

impl FromStr for MissRate {
    type Err = Error;

    /// The sign is required, since 0.5 could mean a half or 0.5%.
    fn from_str(text: &str) -> Result<Self, Error> {
        let percent = text.trim().strip_suffix('%').ok_or(Error)?;
        match percent.trim().parse::<f64>() {
            Ok(percent) if (0.1..=50.0).contains(&percent) => Ok(Self(percent / 100.0)),
            _ => Err(Error),
        }
    }
}
