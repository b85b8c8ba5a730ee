//! Semantic versions, and ranges of them: `>=1.2.0 <2.0.0 || 3.x`.

use std::cmp::Ordering;

#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    numbers: [u64; 3],
    stage: Stage,
}

#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Prerelease(Vec<Identifier>),
    #[default]
    Release,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Identifier {
    Number(u64),
    Word(String),
}

impl Version {
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.split('+').next()?;
        let identifier = |part: &str| {
            part.parse()
                .map_or_else(|_| Identifier::Word(part.to_owned()), Identifier::Number)
        };
        let (core, stage) = match text.split_once('-') {
            Some((core, rest)) => (
                core,
                Stage::Prerelease(rest.split('.').map(identifier).collect()),
            ),
            None => (text, Stage::Release),
        };
        let numbers = numbers(core)?.try_into().ok()?;
        Some(Self { numbers, stage })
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
        let prefix = numbers(bound.strip_suffix(".x")?.trim_end_matches(".x"))?;
        Some(self.numbers.get(..prefix.len())?.cmp(&prefix))
    }
}

fn numbers(text: &str) -> Option<Vec<u64>> {
    text.split('.').map(|number| number.parse().ok()).collect()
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
