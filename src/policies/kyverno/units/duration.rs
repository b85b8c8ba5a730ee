//! Go's durations: `1h30m`, `1.5s`.

use std::fmt;

use crate::policies::kyverno::value;

const SECOND: u64 = 1_000_000_000;
const MINUTE: u64 = 60 * SECOND;
const HOUR: u64 = 60 * MINUTE;

/// Nanoseconds.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Duration(i64);

impl Duration {
    pub fn parse(text: &str) -> Option<Self> {
        let (negative, mut rest) = super::sign(text);
        if rest == "0" {
            return Some(Self(0));
        }
        let mut nanos: i64 = 0;
        loop {
            let (digits, decimals, after) = super::decimal(rest)?;
            rest = after.trim_start_matches(char::is_alphabetic);
            let unit = match &after[..after.len() - rest.len()] {
                "ns" => 1,
                "us" | "µs" | "μs" => 1_000,
                "ms" => 1_000_000,
                "s" => SECOND,
                "m" => MINUTE,
                "h" => HOUR,
                _ => return None,
            };
            let part = digits.checked_mul(unit.into())? / 10_i128.checked_pow(decimals)?;
            nanos = nanos.checked_add(part.try_into().ok()?)?;
            if rest.is_empty() {
                return Some(Self(if negative { -nanos } else { nanos }));
            }
        }
    }

    pub fn from_seconds(seconds: f64) -> Option<Self> {
        value::whole((seconds * 1e9).trunc()).map(Self)
    }

    pub fn seconds(self) -> f64 {
        super::from_nanos(self.0.into())
    }

    pub fn combine(self, other: Self, operation: fn(i64, i64) -> Option<i64>) -> Option<Self> {
        operation(self.0, other.0).map(Self)
    }
}

impl fmt::Display for Duration {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let nanos = self.0.unsigned_abs();
        if self.0 < 0 {
            formatter.write_str("-")?;
        }
        if nanos >= HOUR {
            write!(formatter, "{}h", nanos / HOUR)?;
        }
        if nanos >= MINUTE {
            write!(formatter, "{}m", nanos % HOUR / MINUTE)?;
        }
        let (scale, unit) = match nanos {
            1..1_000 => (SECOND, "ns"),
            1_000..1_000_000 => (1_000_000, "µs"),
            1_000_000..SECOND => (1_000, "ms"),
            _ => (1, "s"),
        };
        let count = super::from_nanos((nanos % MINUTE * scale).into());
        write!(formatter, "{count}{unit}")
    }
}
