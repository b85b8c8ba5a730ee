//! Kubernetes resource quantities: `500m`, `2Gi`, `1e3`.

mod notation;

use std::{fmt, str::FromStr};

use serde_json::Value;

pub use self::notation::Notation;

/// In billionths, the finest that Kubernetes keeps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Quantity(i128);

const ONE: i128 = 1_000_000_000;
const BINARY_SUFFIXES: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
/// From 10^-9 upwards, in steps of a thousand.
const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("not a quantity")]
pub struct Error;

impl Quantity {
    pub fn of(value: &Value) -> Option<Self> {
        match value {
            Value::String(text) => text.parse().ok(),
            Value::Number(number) => number.to_string().parse().ok(),
            _ => None,
        }
    }

    pub fn from_billionths(billionths: i128) -> Self {
        Self(billionths)
    }

    pub fn billionths(self) -> i128 {
        self.0
    }

    pub fn is_negative(self) -> bool {
        self.0 < 0
    }

    pub fn saturating_sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0).max(0))
    }

    pub fn is_whole(self) -> bool {
        self.0 % ONE == 0
    }
}

impl FromStr for Quantity {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let end = unsigned
            .find(|c: char| !c.is_ascii_digit() && c != '.')
            .unwrap_or(unsigned.len());
        let (number, suffix) = unsigned.split_at(end);
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let digits: u128 = [whole, fraction].concat().parse().map_err(|_| Error)?;
        let (factor, exponent) = scale(suffix).ok_or(Error)?;
        let shift = i64::from(exponent) + 9 - i64::try_from(fraction.len()).map_err(|_| Error)?;
        let power = u32::try_from(shift.abs())
            .ok()
            .and_then(|shift| 10_u128.checked_pow(shift))
            .ok_or(Error)?;
        let scaled = digits.checked_mul(factor).ok_or(Error)?;
        let billionths = if shift < 0 {
            scaled.div_ceil(power)
        } else {
            scaled.checked_mul(power).ok_or(Error)?
        };
        let billionths = i128::try_from(billionths).map_err(|_| Error)?;
        Ok(Self(if text.starts_with('-') {
            -billionths
        } else {
            billionths
        }))
    }
}

/// A suffix as a factor and a power of ten.
pub fn scale(suffix: &str) -> Option<(u128, i32)> {
    if let Some(index) = BINARY_SUFFIXES.iter().position(|known| *known == suffix) {
        return Some((1024 << (10 * index), 0));
    }
    let mut decimal = (-9..).step_by(3).zip(DECIMAL_SUFFIXES);
    let exponent = match decimal.find(|(_, known)| *known == suffix) {
        Some((exponent, _)) => exponent,
        None => suffix.strip_prefix(['e', 'E'])?.parse().ok()?,
    };
    Some((1, exponent))
}

impl std::ops::Add for Quantity {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let binary = BINARY_SUFFIXES
            .iter()
            .enumerate()
            .rev()
            .map(|(index, suffix)| ((1024 * ONE) << (10 * index), *suffix));
        let (unit, suffix) = binary
            .filter(|_| self.0 != 0)
            .chain([(ONE, ""), (ONE / 1000, "m")])
            .find(|(unit, _)| self.0 % unit == 0)
            .unwrap_or((1, "n"));
        write!(f, "{}{suffix}", self.0 / unit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_reads_as_its_value() {
        for (text, shown) in [
            ("0.5", "500m"),
            (".5", "500m"),
            ("+2.", "2"),
            ("1e3", "1000"),
            ("1k", "1000"),
            ("1.5Gi", "1536Mi"),
            ("1E", "976562500000000Ki"),
            ("0", "0"),
            ("0.1n", "1n"),
            ("-1m", "-1m"),
        ] {
            assert_eq!(
                text.parse::<Quantity>().unwrap().to_string(),
                shown,
                "{text}"
            );
        }
    }

    #[test]
    fn near_misses_are_refused() {
        for text in [
            "",
            ".",
            "Gi",
            "4GB",
            "4gi",
            "4K",
            "1 Gi",
            "1.2.3",
            "1e",
            "--1",
            "1e2147483647",
            "1,5",
        ] {
            assert_eq!(text.parse::<Quantity>(), Err(Error), "{text}");
        }
    }
}
