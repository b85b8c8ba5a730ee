//! Kubernetes' quantities, with the exact arithmetic and the canonical form that Kyverno's results have.

use std::cmp::Ordering;
use std::fmt;

use crate::model::quantity::{self, Notation};

const NANOS_PER_UNIT: i128 = 1_000_000_000;

#[derive(Clone, Copy)]
pub struct Quantity {
    nanos: i128,
    /// The decimal places that it was written with, which a division keeps.
    places: u32,
    notation: Notation,
}

impl Quantity {
    pub fn parse(text: &str) -> Option<Self> {
        let nanos = text.parse::<quantity::Quantity>().ok()?.billionths();
        let (_, decimals, suffix) = super::decimal(super::sign(text).1)?;
        let (notation, (_, exponent)) = (Notation::of(text), quantity::scale(suffix)?);
        let places = match notation {
            Notation::Binary if decimals > 0 => 9,
            _ => (i64::from(decimals) - i64::from(exponent))
                .clamp(0, 9)
                .try_into()
                .ok()?,
        };
        Some(Self {
            nanos,
            places,
            notation,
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
            notation: if self.nanos == 0 {
                other.notation
            } else {
                self.notation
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

impl fmt::Display for Quantity {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let amount = quantity::Quantity::from_billionths(self.nanos);
        formatter.write_str(&self.notation.write(amount))
    }
}
