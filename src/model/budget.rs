//! What an admission, or the loading of one source, may cost.
//!
//! Costs are counted and never timed, so that `apply` and `serve` agree on any machine. Each language
//! sets its own prices, at about one step for each nanosecond of an optimised build.
//!
//! The open account belongs to the thread: the CEL interpreter hands its functions no state, and
//! neither the engine nor the loader ever changes thread.

use std::cell::Cell;

use serde_json::Value;

use crate::text::{glob::Globs, yaml::Node};

/// What any JSON value takes in memory besides its text.
const VALUE_BYTES: usize = 64;
/// What a map takes on top of that.
pub const MAP_BYTES: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub steps: usize,
    pub bytes: usize,
}

impl Limits {
    /// For one owner's rules on one pod. It leaves room for 1,000 ordinary rules that all match.
    pub const ADMISSION: Self = Self {
        steps: 500_000_000,
        bytes: 8 << 20,
    };
    /// For one ConfigMap, or the rules that stand bare in one file.
    pub const LOADING: Self = Self {
        steps: 1_200_000_000,
        bytes: 48 << 20,
    };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Exceeded {
    #[error("the limit of {} million steps of work", .0 / 1_000_000)]
    Steps(usize),
    #[error("the limit of {} MiB of memory", .0 >> 20)]
    Memory(usize),
}

/// Once an account is overdrawn it stays so. A caller may therefore ignore a refusal and check later.
#[derive(Clone, Copy, Debug)]
pub struct Account {
    limits: Limits,
    pub steps: usize,
    pub bytes: usize,
}

thread_local! {
    static OPEN: Cell<Option<Account>> = const { Cell::new(None) };
}

impl Account {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            steps: 0,
            bytes: 0,
        }
    }

    /// Charges to this account all that `work` spends.
    pub fn pay_for<T>(&mut self, work: impl FnOnce() -> T) -> T {
        /// Restores the outer account after a panic too, since the thread outlives the task.
        struct Outer(Option<Account>);
        impl Drop for Outer {
            fn drop(&mut self) {
                OPEN.set(self.0);
            }
        }
        let _outer = Outer(OPEN.replace(Some(*self)));
        let result = work();
        *self = OPEN.get().unwrap_or(*self);
        result
    }

    pub fn check(&self) -> Result<(), Exceeded> {
        if self.bytes > self.limits.bytes {
            Err(Exceeded::Memory(self.limits.bytes))
        } else if self.steps > self.limits.steps {
            Err(Exceeded::Steps(self.limits.steps))
        } else {
            Ok(())
        }
    }
}

fn charge(steps: usize, bytes: usize) -> Result<(), Exceeded> {
    let Some(mut account) = OPEN.get() else {
        return Ok(());
    };
    account.steps = account.steps.saturating_add(steps);
    account.bytes = account.bytes.saturating_add(bytes);
    OPEN.set(Some(account));
    account.check()
}

/// Pays for work, before it is done.
pub fn spend(steps: usize) -> Result<(), Exceeded> {
    charge(steps, 0)
}

/// Pays for memory that outlasts the work, and for filling it.
pub fn keep(bytes: usize) -> Result<(), Exceeded> {
    charge(bytes, bytes)
}

pub fn check() -> Result<(), Exceeded> {
    charge(0, 0)
}

/// Roughly the bytes that `value` takes in memory, which is also what it costs to copy.
pub fn weight(value: &Value) -> usize {
    VALUE_BYTES
        + match value {
            Value::String(text) => text.len(),
            Value::Array(items) => items.iter().map(weight).sum(),
            Value::Object(map) => {
                let entries = map.iter().map(|(key, value)| key.len() + weight(value));
                MAP_BYTES + entries.sum::<usize>()
            }
            _ => 0,
        }
}

/// Pays for YAML that was just parsed, and for what is compiled from it. The parser bounds one text.
pub fn keep_yaml(documents: &[Node]) -> Result<(), Exceeded> {
    const STEPS_PER_VALUE: usize = 4000;
    const BYTES_PER_VALUE: usize = 160;
    for (values, bytes) in documents.iter().map(Node::extent) {
        charge(
            STEPS_PER_VALUE * values + 8 * bytes,
            BYTES_PER_VALUE * values + 4 * bytes,
        )?;
    }
    Ok(())
}

/// False once the account is overdrawn. A glob can take the product of its length and the text's.
pub fn matches(globs: &Globs, text: &str) -> bool {
    spend(globs.worst_case(text)).is_ok() && globs.matches(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SMALL: Limits = Limits {
        steps: 100,
        bytes: 10,
    };

    #[test]
    fn an_overdrawn_account_refuses_everything_after() {
        let mut account = Account::new(SMALL);
        assert_eq!(account.pay_for(|| spend(100)), Ok(()));
        assert_eq!(account.pay_for(|| spend(1)), Err(Exceeded::Steps(100)));
        assert_eq!(account.pay_for(check), Err(Exceeded::Steps(100)));
    }

    #[test]
    fn an_inner_account_pays_alone_and_leaves_the_outer_one_open() {
        let (mut outer, mut inner) = (Account::new(SMALL), Account::new(SMALL));
        outer.pay_for(|| {
            assert_eq!(inner.pay_for(|| keep(11)), Err(Exceeded::Memory(10)));
            assert_eq!(spend(7), Ok(()));
        });
        assert_eq!((outer.steps, outer.bytes), (7, 0));
    }
}
