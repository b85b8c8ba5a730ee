//! The API server's rules for names and labels.

const MAX_LABEL: usize = 63;
const MAX_SUBDOMAIN: usize = 253;

pub const LABEL_VALUE_RULE: &str = "a label value has at most 63 letters, digits, `-`, `_` and `.`, with a letter or digit at each end";
pub const DNS_LABEL_RULE: &str = "at most 63 lower-case letters, digits and `-`";
pub const SUBDOMAIN_RULE: &str = "lower-case letters, digits, `-` and `.`";
pub const LABEL_KEY_RULE: &str = "a key is a name such as `team`, or a DNS name, a `/` and a name";

pub fn is_label_value(text: &str) -> bool {
    text.is_empty() || is_word(text, MAX_LABEL, u8::is_ascii_alphanumeric, b"-_.")
}

pub fn is_label_key(text: &str) -> bool {
    let (prefix, name) = text
        .split_once('/')
        .map_or((None, text), |(prefix, name)| (Some(prefix), name));
    !name.is_empty() && is_label_value(name) && prefix.is_none_or(is_dns_subdomain)
}

/// The name of a container or a volume.
pub fn is_dns_label(text: &str) -> bool {
    is_word(text, MAX_LABEL, is_lowercase_or_digit, b"-")
}

/// The name of most objects, such as a service account.
pub fn is_dns_subdomain(text: &str) -> bool {
    text.len() <= MAX_SUBDOMAIN
        && text
            .split('.')
            .all(|part| is_word(part, MAX_SUBDOMAIN, is_lowercase_or_digit, b"-"))
}

#[expect(
    clippy::trivially_copy_pass_by_ref,
    reason = "stands in for `u8::is_ascii_alphanumeric`"
)]
fn is_lowercase_or_digit(byte: &u8) -> bool {
    byte.is_ascii_lowercase() || byte.is_ascii_digit()
}

fn is_word(text: &str, max_length: usize, anywhere: fn(&u8) -> bool, inside: &[u8]) -> bool {
    let bytes = text.as_bytes();
    bytes.len() <= max_length
        && bytes.first().is_some_and(anywhere)
        && bytes.last().is_some_and(anywhere)
        && bytes
            .iter()
            .all(|byte| anywhere(byte) || inside.contains(byte))
}
