//! Bounds what one rule may spend on one pod.

use std::cell::Cell;
use std::time::{Duration, Instant};

use serde_json::Value;
use wildmatch::WildMatch;

/// Some twenty copies of the largest request that an API server takes (3 MiB).
const MAX_BYTES: usize = 64 << 20;
/// No rule may grow a pod past this, or a chain of rules could. etcd stores at most 1.5 MiB of it.
const MAX_POD_BYTES: usize = 8 << 20;
/// A fifth of a webhook's default timeout. It catches slow work that makes no data, such as a regex.
const MAX_TIME: Duration = Duration::from_secs(2);
/// A Pod is about 12 deep. Every walk over a value recurses, so this bounds the stack.
pub const MAX_DEPTH: usize = 64;
/// What a JSON value costs before its content.
pub const NODE_BYTES: usize = size_of::<Value>();

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Exceeded {
    #[error("it handles more than {} MiB of data", MAX_BYTES >> 20)]
    Bytes,
    #[error("it takes more than {} seconds", MAX_TIME.as_secs())]
    Time,
    #[error("it makes a value nested more than {MAX_DEPTH} deep")]
    Depth,
    #[error("it makes the pod larger than {} MiB", MAX_POD_BYTES >> 20)]
    Pod,
}

/// Once it is exceeded it stays so, which lets a predicate say `false` and leave the error to the caller.
pub struct Budget {
    spent: Cell<usize>,
    deadline: Instant,
}

impl Budget {
    pub fn new() -> Self {
        Self {
            spent: Cell::new(0),
            deadline: Instant::now() + MAX_TIME,
        }
    }

    pub fn check(&self) -> Result<(), Exceeded> {
        self.spend(0)
    }

    /// To be called before the bytes are allocated.
    pub fn spend(&self, bytes: usize) -> Result<(), Exceeded> {
        self.spent.set(self.spent.get().saturating_add(bytes));
        if self.spent.get() > MAX_BYTES {
            Err(Exceeded::Bytes)
        } else if Instant::now() > self.deadline {
            Err(Exceeded::Time)
        } else {
            Ok(())
        }
    }

    /// Pays for a value that is to stand `depth` levels down.
    pub fn spend_on(&self, value: &Value, depth: usize) -> Result<(), Exceeded> {
        self.spend(weigh(value, depth)?)
    }

    pub fn copy(&self, value: &Value) -> Result<Value, Exceeded> {
        self.spend_on(value, 0)?;
        Ok(value.clone())
    }

    /// Matches `*` and `?`. The pattern may come from the pod, and the worst case is quadratic.
    pub fn wildcard(&self, pattern: &str, text: &str) -> bool {
        if !pattern.contains(['*', '?']) {
            return self.check().is_ok() && pattern == text;
        }
        self.spend(pattern.len().saturating_mul(text.len())).is_ok()
            && WildMatch::new(pattern).matches(text)
    }
}

pub fn check_growth(before: &Value, after: &Value) -> Result<(), Exceeded> {
    let bytes = weigh(after, 0)?;
    if bytes > MAX_POD_BYTES && bytes > weigh(before, 0)? {
        return Err(Exceeded::Pod);
    }
    Ok(())
}

/// Roughly the bytes of a value that stands `depth` levels down.
pub fn weigh(value: &Value, depth: usize) -> Result<usize, Exceeded> {
    if depth > MAX_DEPTH {
        return Err(Exceeded::Depth);
    }
    match value {
        Value::String(text) => Ok(NODE_BYTES + text.len()),
        Value::Array(items) => items
            .iter()
            .try_fold(NODE_BYTES, |sum, item| Ok(sum + weigh(item, depth + 1)?)),
        Value::Object(fields) => fields.iter().try_fold(NODE_BYTES, |sum, (key, field)| {
            Ok(sum + NODE_BYTES + key.len() + weigh(field, depth + 1)?)
        }),
        _ => Ok(NODE_BYTES),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn past_the_deadline_nothing_more_is_granted() {
        let budget = Budget {
            deadline: Instant::now()
                .checked_sub(Duration::from_millis(1))
                .unwrap(),
            ..Budget::new()
        };
        assert!(matches!(budget.check(), Err(Exceeded::Time)));
        assert!(!budget.wildcard("*", "a"));
    }
}
