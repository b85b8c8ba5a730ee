//! A short, stable stand-in for a text.

use std::fmt;

use ring::digest::{Algorithm, SHA256, digest};
use serde::{Deserialize, Serialize};

/// The first 64 bits of a SHA-256, written in hex.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(into = "String", try_from = "String")]
pub struct Digest(pub u64);

impl Digest {
    pub fn of(text: &str) -> Self {
        let hash = digest(&SHA256, text.as_bytes());
        let first = hash.as_ref().first_chunk().copied();
        Self(u64::from_be_bytes(first.unwrap_or_default()))
    }
}

/// A whole digest, in hex.
pub fn hex(algorithm: &'static Algorithm, bytes: &[u8]) -> String {
    let hash = digest(algorithm, bytes);
    let pairs: Vec<_> = hash
        .as_ref()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect();
    pairs.concat()
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        digest.to_string()
    }
}

impl TryFrom<String> for Digest {
    type Error = std::num::ParseIntError;

    fn try_from(hex: String) -> Result<Self, Self::Error> {
        u64::from_str_radix(&hex, 16).map(Self)
    }
}
