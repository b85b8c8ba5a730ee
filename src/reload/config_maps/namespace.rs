//! Loading the ConfigMaps of one namespace. Only those whose text has changed are compiled.

use std::{collections::BTreeMap, sync::Arc};

use tracing::{error, info};

use super::{Tenants, inputs::RulesConfigMap};
use crate::{
    cluster::events::{self, Events},
    reload::{
        RuleSource,
        last_good::{Stored, is_newer},
    },
    rules::{self, ConfigMap, Loaded, Privilege},
    runtime::{Allowance, Full, Share, SlowWork},
    text::diagnostic::Problem,
};

/// What the rules of one tenant may hold together: as much as one ConfigMap's may.
const TENANT_MEMORY: usize = 48 << 20;

/// What a tenant's rules may do, and the memory that all tenants share.
#[derive(Clone)]
pub struct Bounds {
    may: Arc<[Privilege]>,
    memory: Allowance,
}

impl Bounds {
    pub fn new(tenants: &Tenants) -> Self {
        Self {
            may: tenants.may.as_slice().into(),
            memory: Allowance::new(tenants.memory, TENANT_MEMORY),
        }
    }

    /// Whether `entry` is out of force only for want of memory, of which there is now enough.
    pub fn now_fits(&self, entry: &Entry) -> bool {
        (entry.needs_memory).is_some_and(|bytes| self.take(entry, bytes).is_ok())
    }

    fn take(&self, entry: &Entry, bytes: usize) -> Result<Share, Full> {
        (self.memory).take(&entry.seen.text.namespace, bytes, entry.memory.as_deref())
    }
}

/// By UID: a ConfigMap that is deleted and made again has no last good rules.
pub type Entries = BTreeMap<String, Arc<Entry>>;

#[derive(Clone)]
pub struct Entry {
    seen: Arc<RulesConfigMap>,
    /// The text of the rules in force.
    pub good: Option<Arc<ConfigMap>>,
    pub source: Arc<RuleSource>,
    /// What the rules in force hold, if they are a tenant's.
    memory: Option<Arc<Share>>,
    /// What the present text would hold, if that alone is why it is not in force.
    needs_memory: Option<usize>,
    /// The version of a stored text that does not load either, so that it is tried only once.
    unusable_version: Option<u64>,
}

pub struct Loader {
    pub namespace: String,
    pub pool: SlowWork,
    pub events: Events,
    pub stored: Option<Arc<Stored>>,
    /// `None` for the operator's namespace.
    pub bounds: Option<Bounds>,
}

impl Loader {
    pub async fn load(self, mut entries: Entries, listed: Vec<Arc<RulesConfigMap>>) -> Entries {
        let mut present: Vec<_> = (listed.into_iter())
            .map(|config_map| (entries.remove(&config_map.uid), config_map))
            .collect();
        for gone in entries.into_values() {
            info!(source = gone.source.id, "rules removed");
        }
        // In the order of the edits, so that a new replica runs out of room where the others did.
        present.sort_by_cached_key(|(_, config_map)| config_map.text.version());
        let mut entries = Entries::new();
        for (before, config_map) in present {
            let uid = config_map.uid.clone();
            let entry = match before {
                Some(entry)
                    if entry.source.problem.is_none() && Arc::ptr_eq(&entry.seen, &config_map) =>
                {
                    entry
                }
                before => self.update(before.as_deref(), config_map).await.into(),
            };
            entries.insert(uid, entry);
        }
        entries
    }

    async fn update(&self, before: Option<&Entry>, seen: Arc<RulesConfigMap>) -> Entry {
        let text = &seen.text;
        let mut entry = before.cloned().unwrap_or_else(|| Entry {
            seen: seen.clone(),
            good: None,
            source: Arc::new(RuleSource {
                id: text.id(),
                namespace: Some(text.namespace.clone()),
                ..RuleSource::default()
            }),
            memory: None,
            needs_memory: None,
            unusable_version: None,
        });
        let is_edit = before.is_none_or(|before| {
            !before.seen.text.has_same_text(text) || before.seen.too_large != seen.too_large
        });
        let now_fits = (self.bounds.as_ref()).is_some_and(|bounds| bounds.now_fits(&entry));
        let source = Arc::make_mut(&mut entry.source);
        (source.resource_version, source.fails_closed) = (Some(text.version()), seen.fails_closed);
        entry.seen = seen;
        if is_edit || now_fits {
            self.take_edit(&mut entry).await;
        }
        if entry.source.problem.is_none() {
            entry.good = Some(entry.seen.text.clone());
        } else {
            self.take_stored(&mut entry).await;
        }
        entry
    }

    async fn take_edit(&self, entry: &mut Entry) {
        let seen = entry.seen.clone();
        let text = &seen.text;
        let mut about = events::reference("ConfigMap", &text.namespace, &text.name, &seen.uid);
        about.resource_version = Some(text.resource_version.clone());
        let (loaded, left_out) = self.compile(text).await;
        entry.needs_memory = None;
        let too_large = if let Some(full) = seen.too_large {
            Some(too_large(
                full,
                "of text; remove some, and save this ConfigMap again",
            ))
        } else if !loaded.is_broken()
            && let Err(full) = self.charge(entry, loaded.memory)
        {
            entry.needs_memory = Some(loaded.memory);
            Some(too_large(full, "of memory; remove some rules"))
        } else {
            None
        };
        let source = Arc::make_mut(&mut entry.source);
        if let Some(cause) = too_large {
            let problem = format!("ConfigMap {}: {cause}", source.id);
            error!(
                source = source.id,
                problem, "rules are too large; the last good ones stay in force"
            );
            source.problem = Some(problem);
        } else {
            source.take(loaded);
        }
        if let Some(problem) = &source.problem {
            return self.events.warn(&about, "RulesBroken", problem);
        }
        for problem in left_out {
            let rule = problem.diagnostic.rule.as_deref().unwrap_or_default();
            (self.events).warn(&about, "RuleLeftOut", &format!("rule {rule}: {problem}"));
        }
    }

    /// Serves the newest good text that any replica has seen.
    async fn take_stored(&self, entry: &mut Entry) {
        let stored = self
            .stored
            .as_ref()
            .and_then(|stored| stored.texts.get(&entry.seen.uid));
        let Some(text) = stored.cloned().filter(|text| {
            is_newer(text, entry.good.as_deref()) && entry.unusable_version != Some(text.version())
        }) else {
            return;
        };
        let (loaded, _) = self.compile(&text).await;
        if loaded.is_broken() || self.charge(entry, loaded.memory).is_err() {
            entry.unusable_version = Some(text.version());
            return;
        }
        info!(
            source = entry.source.id,
            version = text.resource_version,
            "serving the stored last good rules"
        );
        Arc::make_mut(&mut entry.source).groups = Some(loaded.groups.into());
        entry.good = Some(text);
    }

    /// The rules, and why each that a tenant may not have was left out.
    async fn compile(&self, text: &Arc<ConfigMap>) -> (Loaded, Vec<Problem>) {
        let text = text.clone();
        let work = move || rules::load_config_map(&text);
        let mut loaded = self.pool.run(&self.namespace, work).await;
        let left_out = (self.bounds.as_ref()).map(|bounds| loaded.confine(|_| true, &bounds.may));
        (loaded, left_out.unwrap_or_default())
    }

    fn charge(&self, entry: &mut Entry, bytes: usize) -> Result<(), Full> {
        if let Some(bounds) = &self.bounds {
            entry.memory = Some(bounds.take(entry, bytes)?.into());
        }
        Ok(())
    }
}

fn too_large(full: Full, of_what: &str) -> String {
    let (whose, bytes) = match full {
        Full::Namespace(bytes) => ("the rules of the namespace would pass", bytes),
        Full::All(bytes) => (
            "the namespace would pass its part of what all tenants share, which is",
            bytes,
        ),
    };
    format!("with these, {whose} {} MiB {of_what}", bytes >> 20)
}

#[cfg(test)]
mod tests {
    use axum::Router;
    use kube::Client;

    use super::*;
    use crate::runtime::Tasks;

    fn config_map(name: &str, version: u64, rules: &str) -> Arc<RulesConfigMap> {
        let text = ConfigMap {
            name: name.into(),
            resource_version: version.to_string(),
            data: [("rules.yaml".into(), rules.into())].into(),
            ..ConfigMap::default()
        };
        Arc::new(RulesConfigMap {
            uid: name.into(),
            text: text.into(),
            ..RulesConfigMap::default()
        })
    }

    const RULES: &str =
        "rules: [{name: a, preconditions: [\"env.A.matches('a+')\"], deny: no way}]";

    async fn load(
        bounds: Option<&Bounds>,
        entries: Entries,
        listed: &[&Arc<RulesConfigMap>],
    ) -> Entries {
        let loader = Loader {
            namespace: "team".into(),
            pool: SlowWork::default(),
            events: Events::start(Client::new(Router::new(), "team"), &Tasks::default()),
            stored: None,
            bounds: bounds.cloned(),
        };
        loader
            .load(entries, listed.iter().copied().cloned().collect())
            .await
    }

    #[tokio::test]
    async fn only_a_text_that_changed_is_compiled_again() {
        let listed = ["same", "relabelled", "edited"].map(|name| config_map(name, 1, RULES));
        let before = load(None, Entries::new(), &listed.each_ref()).await;
        let relabelled = config_map("relabelled", 2, RULES);
        let edited = config_map("edited", 3, &RULES.replace("no way", "never"));
        let after = load(None, before.clone(), &[&listed[0], &relabelled, &edited]).await;
        let is_reused = |name: &str| {
            let [old, new] = [&before, &after].map(|entries| entries[name].source.groups.clone());
            Arc::ptr_eq(&old.unwrap(), &new.unwrap())
        };
        assert_eq!(
            ["same", "relabelled", "edited"].map(is_reused),
            [true, true, false]
        );
        assert_eq!(after["relabelled"].source.resource_version, Some(2));
    }

    #[tokio::test]
    async fn the_latest_edit_is_the_one_that_passes_the_limit_and_it_loads_once_there_is_room() {
        let (newer, older) = (config_map("a", 2, RULES), config_map("b", 1, RULES));
        let room = Some(&Bounds {
            may: Arc::default(),
            memory: Allowance::new(1 << 30, rules::load_config_map(&older.text).memory * 3 / 2),
        });
        let full = load(room, Entries::new(), &[&newer, &older]).await;
        assert_eq!(full["b"].source.problem, None);
        assert!(
            full["a"]
                .source
                .problem
                .as_ref()
                .unwrap()
                .contains("MiB of memory")
        );
        let freed = load(room, full, &[&newer]).await;
        assert_eq!(
            (&freed["a"].source.problem, freed["a"].source.rule_count()),
            (&None, 1)
        );
    }
}
