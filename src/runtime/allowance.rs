//! Memory that namespaces share, so that neither one of them nor all together can take too much.

use std::{collections::HashMap, sync::Arc};

use parking_lot::{Mutex, MutexGuard};

/// A namespace that holds at most one part in this many counts as small.
const SMALL_SHARE: usize = 64;

/// The last quarter is kept for small holders, so that a few large ones cannot shut the rest out.
#[derive(Clone, Debug)]
pub struct Allowance {
    total: usize,
    per_namespace: usize,
    held: Arc<Mutex<Held>>,
}

#[derive(Debug, Default)]
struct Held {
    total: usize,
    by_namespace: HashMap<String, usize>,
}

/// Bytes of an [`Allowance`], which are given back on drop.
#[derive(Debug)]
pub struct Share {
    allowance: Allowance,
    namespace: String,
    bytes: usize,
}

/// Which limit a request would pass, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Full {
    Namespace(usize),
    All(usize),
}

impl Allowance {
    pub fn new(total: usize, per_namespace: usize) -> Self {
        Self {
            total,
            per_namespace,
            held: Arc::default(),
        }
    }

    /// The bytes of `replaced` count as free, since the caller drops that share next.
    pub fn take(
        &self,
        namespace: &str,
        bytes: usize,
        replaced: Option<&Share>,
    ) -> Result<Share, Full> {
        let mut held = self.held();
        let growth = bytes.saturating_sub(replaced.map_or(0, |share| share.bytes));
        let own = held.by_namespace.get(namespace).unwrap_or(&0) + growth;
        let total = if own <= self.total / SMALL_SHARE {
            self.total
        } else {
            self.total / 4 * 3
        };
        if growth > 0 && own > self.per_namespace {
            return Err(Full::Namespace(self.per_namespace));
        } else if growth > 0 && held.total + growth > total {
            return Err(Full::All(self.total));
        }
        held.total += bytes;
        *held.by_namespace.entry(namespace.to_owned()).or_default() += bytes;
        Ok(Share {
            allowance: self.clone(),
            namespace: namespace.to_owned(),
            bytes,
        })
    }

    fn held(&self) -> MutexGuard<'_, Held> {
        self.held.lock()
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let mut held = self.allowance.held();
        held.total -= self.bytes;
        if let Some(own) = held.by_namespace.get_mut(&self.namespace) {
            *own -= self.bytes;
            if *own == 0 {
                held.by_namespace.remove(&self.namespace);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_holders_leave_room_for_small_ones_and_all_stay_within_the_total() {
        let allowance = Allowance::new(6400, 4000);
        let take = |namespace: &str, bytes| allowance.take(namespace, bytes, None);
        assert_eq!(take("a", 4001).unwrap_err(), Full::Namespace(4000));
        let large = take("a", 4000).unwrap();
        assert_eq!(take("b", 801).unwrap_err(), Full::All(6400));
        let small: Vec<_> = (0..30).flat_map(|n| take(&n.to_string(), 100)).collect();
        assert_eq!(small.len(), 24);
        assert!(allowance.take("a", 4000, Some(&large)).is_ok());
        drop(large);
        assert!(take("b", 801).is_ok());
    }
}
