//! What is stored on a claim. Later releases must go on reading these labels and annotations.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::storage::Origin;
use crate::{
    cluster::store::{Source, Trim},
    engine::Want,
    jobs::HookPod,
    model::{pod, quantity::Quantity},
    rules::Pool,
    text::json::Json,
};

pub const CACHE_LABEL: &str = "podtailor.dev/cache";
const MANAGER_LABEL: &str = "app.kubernetes.io/managed-by";
const KEY: &str = "podtailor.dev/key";
const KEY_DIGEST: &str = "podtailor.dev/key-sha256";
const HOLDER: &str = "podtailor.dev/holder";
const HOLDER_UID: &str = "podtailor.dev/holder-uid";
const HOLDER_NAMESPACE: &str = "podtailor.dev/holder-namespace";
const LAST_USED: &str = "podtailor.dev/last-used";
const NODE: &str = "podtailor.dev/node";
const MADE_FOR: &str = "podtailor.dev/made-for";
const NODE_POOL: &str = "podtailor.dev/node-pool-sha256";
const COOL_DOWN: &str = "podtailor.dev/cool-down";
const MAX_IDLE: &str = "podtailor.dev/max-idle";
/// The scheduler's signal to a provisioner, which never looks for the pod behind it.
const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

/// Enough of a key to recognise it. Only its digest is ever compared.
const SHOWN_KEY_BYTES: usize = 200;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    pub name: String,
    pub uid: String,
    pub version: String,
    pub cache: String,
    pub phase: Phase,
    pub size: Quantity,
    pub class: String,
    pub volume: Option<String>,
    /// `None` on a spare. Once set, it never changes.
    pub key: Option<Key>,
    pub holder: Option<Holder>,
    pub created: Timestamp,
    pub last_used: Option<Timestamp>,
    /// The node that it was made for, or last lent to.
    pub node: Option<String>,
    /// The UID of the workflow pod whose miss it answers.
    pub made_for: Option<String>,
    /// The [`super::caches::node_pool`] of the pod that it was made for, or last lent to.
    pub node_pool: Option<String>,
    /// A provisioner that has no room on the node takes this annotation off.
    pub has_selected_node: bool,
    /// These two outlive the rule that set them.
    pub cool_down: Duration,
    pub max_idle: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Pending,
    Bound,
    Lost,
    Terminating,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Key {
    pub digest: String,
    /// It may come from a pod's variables, so it is never logged.
    pub shown: String,
}

/// A runner pod.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Holder {
    pub name: String,
    pub uid: String,
    /// If it is not the claim's.
    pub namespace: Option<String>,
}

impl Key {
    pub fn of(text: &str) -> Self {
        Self {
            digest: Want::digest(text),
            shown: text[..text.floor_char_boundary(SHOWN_KEY_BYTES)].to_owned(),
        }
    }
}

impl Trim for Claim {
    const WATCH: &'static str = "cache-claims";
    const SOURCE: Source = Source::new("claims", "v1", "persistentvolumeclaims")
        .labels("podtailor.dev/cache,app.kubernetes.io/managed-by=podtailor");

    /// If some annotations are missing, this assumes that the claim is used and held.
    fn trim(object: &Value) -> Option<Self> {
        let (metadata, spec) = (&object["metadata"], &object["spec"]);
        let (name, cache) = (pod::name(object), metadata["labels"][CACHE_LABEL].as_str()?);
        // Somebody's copy of a claim has our labels, but a name of their own.
        if metadata["labels"][MANAGER_LABEL] != "podtailor" || !name.starts_with(&prefix(cache)) {
            return None;
        }
        let note = |key: &str| metadata["annotations"][key].as_str();
        let text = |key| note(key).unwrap_or_default().to_owned();
        let has_any = |keys: &[&str]| keys.iter().any(|key| note(key).is_some());
        let duration = |key| humantime::parse_duration(note(key)?).ok();
        Some(Self {
            name: name.to_owned(),
            uid: metadata["uid"].text().to_owned(),
            version: metadata["resourceVersion"].text().to_owned(),
            cache: cache.to_owned(),
            phase: match object["status"]["phase"].text() {
                _ if metadata["deletionTimestamp"].is_string() => Phase::Terminating,
                "Bound" => Phase::Bound,
                "Lost" => Phase::Lost,
                _ => Phase::Pending,
            },
            size: Quantity::of(&spec["resources"]["requests"]["storage"])?,
            class: spec["storageClassName"].text().to_owned(),
            volume: spec["volumeName"].as_str().map(str::to_owned),
            key: has_any(&[KEY_DIGEST, KEY, LAST_USED]).then(|| Key {
                digest: text(KEY_DIGEST),
                shown: text(KEY),
            }),
            holder: has_any(&[HOLDER, HOLDER_UID]).then(|| Holder {
                name: text(HOLDER),
                uid: text(HOLDER_UID),
                namespace: note(HOLDER_NAMESPACE).map(str::to_owned),
            }),
            created: metadata["creationTimestamp"].text().parse().ok()?,
            last_used: note(LAST_USED).and_then(|time| time.parse().ok()),
            node: note(NODE).map(str::to_owned),
            made_for: note(MADE_FOR).map(str::to_owned),
            node_pool: note(NODE_POOL).map(str::to_owned),
            has_selected_node: note(SELECTED_NODE).is_some(),
            cool_down: duration(COOL_DOWN).unwrap_or(Pool::DEFAULT_COOL_DOWN),
            max_idle: duration(MAX_IDLE).unwrap_or(Pool::DEFAULT_MAX_IDLE),
        })
    }
}

impl Claim {
    pub fn idle_since(&self) -> Timestamp {
        self.last_used.unwrap_or(self.created)
    }

    pub fn has_key(&self, digest: &str) -> bool {
        self.key.as_ref().is_some_and(|key| key.digest == digest)
    }

    /// Whether a pod of `node_pool` may have it while none of that pool's nodes exists. The pod would
    /// wait for ever if the pool could not grow in the volume's zone, so there must be a sign that it can.
    pub fn has_served(&self, node_pool: &str) -> bool {
        (self.node_pool.as_ref()).map_or(self.key.is_some(), |own| own == node_pool)
    }

    /// False once the rule asks for a larger size or another class.
    pub fn suits(&self, pool: &Pool) -> bool {
        let class = pool.storage_class_name.as_ref();
        self.size >= pool.size && class.is_none_or(|class| *class == self.class)
    }
}

fn prefix(cache: &str) -> String {
    format!("podtailor-{cache}-")
}

/// A new claim. A name is never used twice, since some provisioners name a directory after it.
pub fn manifest(pool: &Pool, origin: &Origin, made_for: Option<&HookPod>, random: u64) -> Value {
    let mut annotations = periods(pool);
    let selected_node = origin.node.as_deref().filter(|_| origin.selects_node);
    for (key, value) in [
        (NODE, origin.node.as_deref()),
        (SELECTED_NODE, selected_node),
        (MADE_FOR, made_for.map(|pod| pod.uid.as_str())),
        (NODE_POOL, made_for.and_then(|pod| pod.node_pool.as_deref())),
    ] {
        if let Some(value) = value {
            annotations[key] = value.into();
        }
    }
    json!({
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {
            "name": format!("{}{:012x}", prefix(&pool.name), random >> 16),
            "labels": {CACHE_LABEL: pool.name, MANAGER_LABEL: "podtailor"},
            "annotations": annotations,
        },
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": {"storage": pool.size.to_string()}},
            "storageClassName": origin.class,
            "volumeName": origin.volume,
        },
    })
}

/// The annotations that lend a claim.
pub fn taking(
    pool: &Pool,
    key: &Key,
    holder: &Holder,
    node: Option<&str>,
    node_pool: Option<&str>,
    now: Timestamp,
) -> Value {
    let mut annotations = periods(pool);
    annotations[KEY] = key.shown.as_str().into();
    annotations[KEY_DIGEST] = key.digest.as_str().into();
    annotations[HOLDER] = holder.name.as_str().into();
    annotations[HOLDER_UID] = holder.uid.as_str().into();
    annotations[HOLDER_NAMESPACE] = holder.namespace.as_deref().into();
    annotations[NODE_POOL] = node_pool.into();
    annotations[LAST_USED] = stamp(now);
    if let Some(node) = node {
        annotations[NODE] = node.into();
    }
    annotations
}

/// The annotations that free a claim.
pub fn freeing(now: Timestamp) -> Value {
    json!({HOLDER: null, HOLDER_UID: null, HOLDER_NAMESPACE: null, LAST_USED: stamp(now)})
}

/// The annotations that let a claim be looked after when its rule is gone.
pub fn periods(pool: &Pool) -> Value {
    let text = |duration| humantime::format_duration(duration).to_string();
    json!({COOL_DOWN: text(pool.cool_down), MAX_IDLE: text(pool.max_idle)})
}

/// In whole seconds, like the API server's times that it is compared with.
fn stamp(time: Timestamp) -> Value {
    format!("{time:.0}").into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::features::caches::fixtures::{pool, time};

    /// As release 0.1 wrote it. Never edit this: add another beside it.
    fn stored() -> Value {
        json!({
            "metadata": {
                "name": "podtailor-cargo-0123456789ab",
                "uid": "claim-uid",
                "resourceVersion": "7",
                "creationTimestamp": "1970-01-01T00:00:10Z",
                "labels": {"podtailor.dev/cache": "cargo", "app.kubernetes.io/managed-by": "podtailor"},
                "annotations": {
                    "podtailor.dev/key": "abc",
                    "podtailor.dev/key-sha256": "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad",
                    "podtailor.dev/holder": "runner-1",
                    "podtailor.dev/holder-uid": "runner-uid",
                    "podtailor.dev/last-used": "1970-01-01T00:00:20Z",
                    "podtailor.dev/node": "node-a",
                    "podtailor.dev/made-for": "pod-uid",
                    "podtailor.dev/cool-down": "1m 30s",
                    "podtailor.dev/max-idle": "2days",
                },
            },
            "spec": {"resources": {"requests": {"storage": "1Gi"}}, "storageClassName": "fast", "volumeName": "pv-1"},
            "status": {"phase": "Bound"},
        })
    }

    #[test]
    fn a_claim_stored_by_the_first_release_reads_back_whole() {
        let expected = Claim {
            name: "podtailor-cargo-0123456789ab".into(),
            uid: "claim-uid".into(),
            version: "7".into(),
            cache: "cargo".into(),
            phase: Phase::Bound,
            size: "1Gi".parse().unwrap(),
            class: "fast".into(),
            volume: Some("pv-1".into()),
            key: Some(Key {
                digest: Want::sha256(b"abc"),
                shown: "abc".into(),
            }),
            holder: Some(Holder {
                name: "runner-1".into(),
                uid: "runner-uid".into(),
                namespace: None,
            }),
            created: time(10),
            last_used: Some(time(20)),
            node: Some("node-a".into()),
            made_for: Some("pod-uid".into()),
            node_pool: None,
            has_selected_node: false,
            cool_down: Duration::from_secs(90),
            max_idle: Duration::from_hours(48),
        };
        assert_eq!(Claim::trim(&stored()), Some(expected));
    }

    #[test]
    fn a_claim_is_still_written_as_the_first_release_wrote_it() {
        let claim = Claim::trim(&stored()).unwrap();
        let pool = Pool {
            cool_down: claim.cool_down,
            max_idle: claim.max_idle,
            ..pool()
        };
        let origin = Origin::default();
        let missed = HookPod::trim(&json!({"metadata": {"uid": "pod-uid"}})).unwrap();
        let mut made = manifest(&pool, &origin, Some(&missed), 0x0123_4567_89ab_cdef);
        let (key, holder) = (claim.key.unwrap(), claim.holder.unwrap());
        let taken = taking(&pool, &key, &holder, Some("node-a"), None, time(20));
        json_patch::merge(&mut made["metadata"]["annotations"], &taken);
        for part in ["name", "labels", "annotations"] {
            assert_eq!(made["metadata"][part], stored()["metadata"][part]);
        }
    }

    #[test]
    fn a_claim_without_both_labels_and_our_name_is_not_ours() {
        for change in [
            json!({"name": "my-copy"}),
            json!({"labels": {"podtailor.dev/cache": null}}),
            json!({"labels": {"app.kubernetes.io/managed-by": "Helm"}}),
        ] {
            let mut object = stored();
            json_patch::merge(&mut object["metadata"], &change);
            assert_eq!(Claim::trim(&object), None, "{change}");
        }
    }

    #[test]
    fn a_claim_of_the_first_release_matches_no_key_of_today_not_even_its_own_text() {
        let claim = Claim::trim(&stored()).unwrap();
        assert!(claim.key.is_some() && !claim.has_key(&Key::of("abc").digest));
    }

    #[test]
    fn a_used_claim_that_lost_its_key_is_neither_a_spare_nor_a_match() {
        let mut object = stored();
        let change = json!({KEY: null, KEY_DIGEST: null});
        json_patch::merge(&mut object["metadata"]["annotations"], &change);
        let claim = Claim::trim(&object).unwrap();
        assert!(claim.key.is_some() && !claim.has_key(&Want::digest("abc")));
    }

    #[test]
    fn long_keys_that_are_shown_alike_still_differ() {
        let [one, other] = ["a", "b"].map(|end| Key::of(&format!("{}{end}", "€".repeat(1000))));
        assert_eq!(one.shown, other.shown);
        assert_ne!(one.digest, other.digest);
    }
}
