//! The canonical form in which Go writes a quantity. It keeps the kind of suffix that it was read with.

use super::{BINARY_SUFFIXES, DECIMAL_SUFFIXES, ONE, Quantity};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notation {
    Decimal,
    Binary,
    Exponent,
}

impl Notation {
    /// Of a text that is a quantity.
    pub fn of(text: &str) -> Self {
        let suffix = text.trim_start_matches(|c: char| !c.is_ascii_alphabetic());
        if DECIMAL_SUFFIXES.contains(&suffix) {
            Self::Decimal
        } else if BINARY_SUFFIXES.contains(&suffix) {
            Self::Binary
        } else {
            Self::Exponent
        }
    }

    pub fn write(self, Quantity(billionths): Quantity) -> String {
        if billionths == 0 {
            return "0".to_owned();
        }
        let units = billionths / ONE;
        if self == Self::Binary && billionths % ONE == 0 && units.abs() >= 1024 {
            return match reduce(units, 1024, BINARY_SUFFIXES.len()) {
                (number, 0) => number.to_string(),
                (number, step) => format!("{number}{}", BINARY_SUFFIXES[step - 1]),
            };
        }
        match (reduce(billionths, 1000, DECIMAL_SUFFIXES.len() - 1), self) {
            ((number, step @ 0..=2), Self::Exponent) => format!("{number}e-{}", 9 - 3 * step),
            ((number, step @ 4..), Self::Exponent) => format!("{number}e{}", 3 * step - 9),
            ((number, step), _) => format!("{number}{}", DECIMAL_SUFFIXES[step]),
        }
    }
}

/// Divides by the base as often as it goes evenly, and at most `limit` times.
fn reduce(mut number: i128, base: i128, limit: usize) -> (i128, usize) {
    let mut step = 0;
    while number % base == 0 && step < limit {
        number /= base;
        step += 1;
    }
    (number, step)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_canonical_form_keeps_its_kind_of_suffix() {
        for (text, canonical) in [
            ("0.5", "500m"),
            ("1000000", "1M"),
            ("1.5Gi", "1536Mi"),
            ("1.5Ki", "1536"),
            ("0.5Ki", "512"),
            ("12e6", "12e6"),
            ("5e-1", "500e-3"),
            ("2E", "2E"),
            ("0Gi", "0"),
        ] {
            assert_eq!(Notation::of(text).write(text.parse().unwrap()), canonical);
        }
    }
}
