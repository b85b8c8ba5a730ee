//! Semantic versions, and ranges of them: `>=1.2.0 <2.0.0 || 3.x`.

use std::cmp::Ordering;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(semver::Version);

impl Version {
    pub const ZERO: Self = Self(semver::Version::new(0, 0, 0));

    /// Build metadata counts in no comparison.
    pub fn parse(text: &str) -> Option<Self> {
        text.split('+').next()?.parse().ok().map(Self)
    }

    /// `None` if the range is not valid.
    pub fn within(&self, range: &str) -> Option<bool> {
        let mut any = false;
        for alternative in range.split("||") {
            let mut rest = alternative.trim();
            let mut all = true;
            loop {
                let after = rest.trim_start_matches(['<', '>', '=', '!']);
                let operator = &rest[..rest.len() - after.len()];
                let after = after.trim_start();
                let (bound, next) = after.split_once(' ').unwrap_or((after, ""));
                all &= accepts(operator, self.order(bound)?)?;
                rest = next.trim_start();
                if rest.is_empty() {
                    break;
                }
            }
            any |= all;
        }
        Some(any)
    }

    /// Every `1.2.*` is equal to the bound `1.2.x`.
    fn order(&self, bound: &str) -> Option<Ordering> {
        if let Some(version) = Self::parse(bound) {
            return Some(self.cmp(&version));
        }
        let prefix = bound.strip_suffix(".x")?.trim_end_matches(".x").split('.');
        let prefix: Vec<u64> = prefix
            .map(|part| part.parse().ok())
            .collect::<Option<_>>()?;
        let numbers = [self.0.major, self.0.minor, self.0.patch];
        Some(numbers.get(..prefix.len())?.cmp(&prefix))
    }
}

fn accepts(operator: &str, order: Ordering) -> Option<bool> {
    Some(match operator {
        "" | "=" | "==" => order.is_eq(),
        "!" | "!=" => order.is_ne(),
        "<" => order.is_lt(),
        "<=" => order.is_le(),
        ">" => order.is_gt(),
        ">=" => order.is_ge(),
        _ => return None,
    })
}
