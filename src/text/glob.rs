//! Lists of patterns in which `*` is any text, `/` included, and `?` is one character.
//!
//! Brackets and braces are plain text, since job names are full of them.

use std::fmt;

use wildmatch::WildMatch;

#[derive(Clone, Debug, Default)]
pub struct Globs(Vec<WildMatch>);

impl Globs {
    pub fn new(patterns: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        Self(
            patterns
                .into_iter()
                .map(|pattern| WildMatch::new(pattern.as_ref()))
                .collect(),
        )
    }

    pub fn matches(&self, text: &str) -> bool {
        self.0.iter().any(|glob| glob.matches(text))
    }

    /// The most characters that [`Self::matches`] compares.
    pub fn worst_case(&self, text: &str) -> usize {
        self.0.iter().map(|glob| worst_case(glob, text)).sum()
    }

    pub fn patterns(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(WildMatch::pattern)
    }

    /// False only if no text can match both.
    pub fn may_overlap(&self, other: &Self) -> bool {
        let agree = |own: &WildMatch, other: &WildMatch| {
            let (own, other) = (own.pattern_chars(), other.pattern_chars());
            let differing = own
                .iter()
                .zip(other)
                .find(|(a, b)| **a == '*' || **b == '*' || (a != b && **a != '?' && **b != '?'));
            match differing {
                Some((a, b)) => *a == '*' || *b == '*',
                None => own
                    .iter()
                    .skip(other.len())
                    .chain(other.iter().skip(own.len()))
                    .all(|c| *c == '*'),
            }
        };
        self.0
            .iter()
            .any(|own| other.0.iter().any(|other| agree(own, other)))
    }

    /// True only if some text matches both: a pattern of one, read as text, matches the other.
    pub fn surely_overlap(&self, other: &Self) -> bool {
        let covers =
            |one: &Self, other: &Self| other.patterns().any(|pattern| one.matches(&pattern));
        covers(self, other) || covers(other, self)
    }

    /// Whether one of the patterns is `""`.
    pub fn has_empty(&self) -> bool {
        self.0.iter().any(|glob| glob.pattern_chars().is_empty())
    }

    /// For each pattern, the text that everything it matches starts with.
    pub fn prefixes(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|glob| {
            glob.pattern_chars()
                .iter()
                .take_while(|c| !WILDCARDS.contains(c))
                .collect()
        })
    }
}

/// After a `*`, a mismatch starts again one character further on.
pub fn worst_case(glob: &WildMatch, text: &str) -> usize {
    let pattern = glob.pattern_chars();
    let after_star = pattern.iter().skip_while(|c| **c != '*').count();
    (pattern.len() + 8).saturating_add(after_star.saturating_mul(text.len()))
}

pub const WILDCARDS: [char; 2] = ['*', '?'];

impl fmt::Display for Globs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let patterns: Vec<_> = self
            .0
            .iter()
            .map(|glob| format!("{:?}", glob.pattern()))
            .collect();
        f.write_str(&patterns.join(" or "))
    }
}
