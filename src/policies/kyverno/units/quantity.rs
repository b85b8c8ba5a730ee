//! Kubernetes' quantities, with the exact arithmetic and the canonical form that Kyverno's results have.

use std::cmp::Ordering;
use std::fmt;

use crate::model;

const NANOS_PER_UNIT: i128 = 1_000_000_000;
/// From 10^-9 upwards, in steps of a thousand.
const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
const BINARY_SUFFIXES: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

#[derive(Clone, Copy)]
pub struct Quantity {
    nanos: i128,
    /// The decimal places that it was written with, which a division keeps.
    places: u32,
    format: Format,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Format {
    Decimal,
    Binary,
    Exponent,
}

impl Quantity {
    pub fn parse(text: &str) -> Option<Self> {
        let nanos = text.parse::<model::quantity::Quantity>().ok()?.billionths();
        let (_, decimals, suffix) = super::decimal(super::sign(text).1)?;
        let step = (0_i64..).zip(DECIMAL_SUFFIXES).find(|(_, s)| *s == suffix);
        let (format, exponent) = match step {
            Some((step, _)) => (Format::Decimal, 3 * step - 9),
            None if BINARY_SUFFIXES.contains(&suffix) => (Format::Binary, 0),
            None => (Format::Exponent, suffix.get(1..)?.parse().ok()?),
        };
        let places = match format {
            Format::Binary if decimals > 0 => 9,
            _ => (i64::from(decimals) - exponent)
                .clamp(0, 9)
                .try_into()
                .ok()?,
        };
        Some(Self {
            nanos,
            places,
            format,
        })
    }

    pub fn order(self, other: Self) -> Ordering {
        self.nanos.cmp(&other.nanos)
    }

    pub fn approximate(self) -> f64 {
        super::from_nanos(self.nanos)
    }

    /// The result is written like the first operand, unless that is zero.
    pub fn combine(self, other: Self, operation: fn(i128, i128) -> Option<i128>) -> Option<Self> {
        Some(Self {
            nanos: operation(self.nanos, other.nanos)?,
            places: self.places.max(other.places),
            format: if self.nanos == 0 {
                other.format
            } else {
                self.format
            },
        })
    }

    pub fn times(self, factor: f64) -> Option<Self> {
        let factor = Self::parse(&factor.to_string())?;
        let nanos = self.nanos.checked_mul(factor.nanos)? / NANOS_PER_UNIT;
        Some(Self { nanos, ..self })
    }

    /// Rounds towards zero, to the places of the finer operand: half of `1` is `0`, half of `1000m` is `500m`.
    pub fn over(self, divisor: f64) -> Option<Self> {
        let divisor = Self::parse(&divisor.to_string())?;
        let exact = self
            .nanos
            .checked_mul(NANOS_PER_UNIT)?
            .checked_div(divisor.nanos)?;
        let grain = 10_i128.pow(9 - self.places.max(divisor.places));
        Some(Self {
            nanos: exact - exact % grain,
            ..self
        })
    }
}

/// Divides by the base as often as it goes evenly, up to the last suffix.
fn reduce(mut number: i128, base: i128, suffixes: &[&str]) -> (i128, usize) {
    let mut step = 0;
    while number % base == 0 && step + 1 < suffixes.len() {
        number /= base;
        step += 1;
    }
    (number, step)
}

impl fmt::Display for Quantity {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.nanos == 0 {
            return formatter.write_str("0");
        }
        let units = self.nanos / NANOS_PER_UNIT;
        if self.format == Format::Binary && self.nanos % NANOS_PER_UNIT == 0 && units.abs() >= 1024
        {
            let (number, step) = reduce(units, 1024, &BINARY_SUFFIXES);
            return write!(formatter, "{number}{}", BINARY_SUFFIXES[step]);
        }
        match (reduce(self.nanos, 1000, &DECIMAL_SUFFIXES), self.format) {
            ((number, step @ 0..=2), Format::Exponent) => {
                write!(formatter, "{number}e-{}", 9 - 3 * step)
            }
            ((number, step @ 4..), Format::Exponent) => {
                write!(formatter, "{number}e{}", 3 * step - 9)
            }
            ((number, step), _) => write!(formatter, "{number}{}", DECIMAL_SUFFIXES[step]),
        }
    }
}
