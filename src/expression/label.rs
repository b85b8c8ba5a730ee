//! `labelValue()`: any text as a valid label value.

use crate::model::digest::Digest;

/// Kubernetes' limit on a label's value.
const MAX_LENGTH: usize = 63;

/// Makes `text` a valid label value, and leaves one that is valid as it is.
///
/// Users select and bill by the results, so a release must never change them.
pub fn label_value(text: &str) -> String {
    let is_edge = |c: char| !c.is_ascii_alphanumeric();
    let words: Vec<&str> = text
        .trim_matches(is_edge)
        .split(|c: char| is_edge(c) && !matches!(c, '-' | '_' | '.'))
        .filter(|word| !word.is_empty())
        .collect();
    let value = words.join("-");

    if value.is_empty() && !text.is_empty() {
        return short_hash(text);
    }
    if value.len() <= MAX_LENGTH {
        return value;
    }
    let hash = short_hash(text);
    let kept = value[..MAX_LENGTH - hash.len() - 1].trim_end_matches(is_edge);
    format!("{kept}-{hash}")
}

/// The first eight hexadecimal digits of the text's SHA-256.
fn short_hash(text: &str) -> String {
    format!("{:08x}", Digest::of(text).0 >> 32)
}
