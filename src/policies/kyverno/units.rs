//! Strings that Kyverno compares and computes with by their meaning.

mod duration;
mod quantity;
mod version;

pub use duration::Duration;
pub use quantity::Quantity;
pub use version::Version;

/// Splits off a leading sign: whether it is a minus, and the rest.
fn sign(text: &str) -> (bool, &str) {
    (
        text.starts_with('-'),
        text.strip_prefix(['-', '+']).unwrap_or(text),
    )
}

/// Splits off a leading decimal number: its digits, how many of them follow the point, and the rest.
fn decimal(text: &str) -> Option<(i128, u32, &str)> {
    let rest = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let number = &text[..text.len() - rest.len()];
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits = format!("{whole}{fraction}").parse().ok()?;
    Some((digits, fraction.len().try_into().ok()?, rest))
}

/// A count of billionths as a float, rounded once.
fn from_nanos(nanos: i128) -> f64 {
    format!("{nanos}e-9").parse().unwrap_or(f64::NAN)
}
