//! The learnt sizes that the observer wants published, within a limit that repositories share fairly.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use crate::model::{
    digest::Digest,
    sizing::{Learnt, SHARDS, Shard, shard_of},
};

/// An entry is at most 200 bytes, so a ConfigMap stays under 1 MiB even if an author picks keys that all fall in it.
const KEYS_PER_SHARD: usize = 4000;
const EXPIRE_EVERY_SECONDS: i64 = 3600;

pub type Shards = [Arc<Shard>; SHARDS];

pub struct Catalogue {
    shards: Shards,
    /// Keys that the database has yet to hear of.
    unstored: BTreeSet<Digest>,
    expired_at: i64,
    /// Until the published sizes are adopted, publishing could replace them with ones that know less.
    has_adopted: bool,
}

impl Catalogue {
    pub fn new(stored: Shard) -> Self {
        let mut catalogue = Self {
            shards: Shards::default(),
            unstored: BTreeSet::new(),
            expired_at: 0,
            has_adopted: false,
        };
        for (key, learnt) in stored {
            catalogue.insert(key, learnt);
        }
        catalogue.mark_stored();
        catalogue
    }

    pub fn len(&self) -> usize {
        self.shards.iter().map(|shard| shard.len()).sum()
    }

    pub fn get(&self, key: Digest) -> Option<&Learnt> {
        self.shards[shard_of(key)].get(&key)
    }

    /// Takes over published sizes that the database lacks, or has from fewer runs.
    pub fn adopt(&mut self, published: &[Arc<Shard>]) {
        for (key, learnt) in published.iter().flat_map(|shard| shard.iter()) {
            if self.get(*key).is_none_or(|own| own.runs < learnt.runs) {
                self.insert(*key, *learnt);
            }
        }
        self.has_adopted = true;
    }

    pub fn put(&mut self, key: Digest, mut learnt: Learnt, repository: &str) {
        let owner = Digest::of(&repository.to_ascii_lowercase()).0 >> u32::BITS;
        learnt.owner = owner.try_into().unwrap_or_default();
        if learnt.is_useful() {
            self.insert(key, learnt);
        } else {
            self.remove(key);
        }
    }

    pub fn remove(&mut self, key: Digest) {
        if self.get(key).is_some() {
            Arc::make_mut(&mut self.shards[shard_of(key)]).remove(&key);
            self.unstored.insert(key);
        }
    }

    /// When there is no room, the repository with the most keys gives up the one that it used least recently.
    fn insert(&mut self, key: Digest, learnt: Learnt) {
        let shard = Arc::make_mut(&mut self.shards[shard_of(key)]);
        shard.insert(key, learnt);
        self.unstored.insert(key);
        if shard.len() > KEYS_PER_SHARD {
            let mut counts = HashMap::<u32, usize>::new();
            for learnt in shard.values() {
                *counts.entry(learnt.owner).or_default() += 1;
            }
            let loser = shard
                .iter()
                .max_by_key(|(_, learnt)| (counts[&learnt.owner], -learnt.at));
            if let Some(loser) = loser.map(|(key, _)| *key) {
                shard.remove(&loser);
                self.unstored.insert(loser);
            }
        }
    }

    pub fn expire(&mut self, now: i64) {
        if now - self.expired_at < EXPIRE_EVERY_SECONDS {
            return;
        }
        self.expired_at = now;
        for shard in &mut self.shards {
            let expired = Arc::make_mut(shard).extract_if(.., |_, learnt| learnt.has_expired(now));
            self.unstored.extend(expired.map(|(key, _)| key));
        }
    }

    pub fn unstored(&self) -> impl Iterator<Item = (Digest, Option<&Learnt>)> {
        self.unstored.iter().map(|key| (*key, self.get(*key)))
    }

    pub fn mark_stored(&mut self) {
        self.unstored.clear();
    }

    /// What is to be published, once that is known.
    pub fn wanted(&self) -> Option<&Shards> {
        self.has_adopted.then_some(&self.shards)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::sizing::Run;

    fn learnt(ended: i64) -> Learnt {
        let run = Run {
            ended,
            memory_bytes: 1 << 41,
            cpu_millis: Some(999_999),
            ran_out: true,
            seconds: 1,
        };
        Learnt::from_runs(&[run; 100], None)
    }

    #[test]
    fn twenty_thousand_keys_fit_and_one_repository_cannot_crowd_them_out() {
        let mut catalogue = Catalogue::new(Shard::new());
        let (old, new) = (learnt(1_800_000_000), learnt(1_800_000_001));
        let keys: Vec<_> = (0..20_000)
            .map(|job| Digest::of(&job.to_string()))
            .collect();
        for (job, key) in keys.iter().enumerate() {
            catalogue.put(*key, old, &format!("acme/{}", job % 100));
        }
        // All in one ConfigMap.
        for invented in 0..1700 {
            catalogue.put(Digest(invented), new, "acme/greedy");
        }
        assert!(keys.iter().all(|key| catalogue.get(*key).is_some()));
        assert_eq!(catalogue.shards[0].len(), KEYS_PER_SHARD);
        assert!(serde_json::to_string(&catalogue.shards[0]).unwrap().len() < 1_000_000);

        catalogue.expire(1_800_000_000 + 31 * 86_400);
        assert_eq!(catalogue.len(), 0);
    }
}
