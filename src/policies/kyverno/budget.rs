//! Bounds what one rule may spend on one pod. The admission's budget, in `model::budget`, pays too.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;

use serde_json::Value;
use wildmatch::WildMatch;

use crate::model::budget as admission;
pub use crate::policies::pointer::MAX_DEPTH;

/// Some twenty copies of the largest request that an API server takes (3 MiB).
const MAX_BYTES: usize = 64 << 20;
/// No rule may grow a pod past this, or a chain of rules could. etcd stores at most 1.5 MiB of it.
const MAX_POD_BYTES: usize = 8 << 20;
/// What any one operation costs the admission, however little data it handles.
const STEPS_PER_OPERATION: usize = 100;
/// What a JSON value costs before its content.
pub const NODE_BYTES: usize = size_of::<Value>();

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Exceeded {
    #[error("it handles more than {} MiB of data", MAX_BYTES >> 20)]
    Bytes,
    #[error("it passes {0}")]
    Admission(#[from] admission::Exceeded),
    #[error("it makes a value nested more than {MAX_DEPTH} deep")]
    Depth,
    #[error("it makes the pod larger than {} MiB", MAX_POD_BYTES >> 20)]
    Pod,
}

/// Once it is exceeded it stays so, which lets a predicate say `false` and leave the error to the caller.
pub struct Budget {
    spent: Cell<usize>,
    patterns: RefCell<HashSet<String>>,
}

impl Budget {
    pub fn new() -> Self {
        Self {
            spent: Cell::new(0),
            patterns: RefCell::default(),
        }
    }

    /// Whether this rule has yet to pay for compiling `pattern`. The price must not depend on a cache.
    pub fn is_new_pattern(&self, pattern: &str) -> bool {
        let mut patterns = self.patterns.borrow_mut();
        !patterns.contains(pattern) && patterns.insert(pattern.to_owned())
    }

    pub fn check(&self) -> Result<(), Exceeded> {
        self.spend(0)
    }

    /// Call this before the bytes are allocated.
    pub fn spend(&self, bytes: usize) -> Result<(), Exceeded> {
        self.spent.set(self.spent.get().saturating_add(bytes));
        if self.spent.get() > MAX_BYTES {
            Err(Exceeded::Bytes)
        } else {
            Ok(admission::spend(STEPS_PER_OPERATION + bytes)?)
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
    let (before, after) = (weigh(before, 0)?, weigh(after, 0)?);
    if after > MAX_POD_BYTES && after > before {
        return Err(Exceeded::Pod);
    }
    Ok(admission::keep(after.saturating_sub(before))?)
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
