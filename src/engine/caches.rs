//! Cache volumes. Each starts as an emptyDir, and becomes a claim once the pod is sure to be admitted and one is lent.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::{Value, json};

use super::{Need, Subject, journal::Journal};
use crate::{
    facts::{Gap, Topic},
    json::Json,
    pod::{self, Kind},
    rules::{Cache, Pool},
};

/// The group that the hooks themselves use.
const DEFAULT_GROUP: u32 = 1001;

/// One cache that a pod is to get.
#[derive(Debug, PartialEq, Eq)]
pub struct Want {
    pub pool: Arc<Pool>,
    /// Or why it is not known. It may come from a pod's variables, so it is never logged.
    pub key: Result<String, String>,
}

/// By cache name: the claim, or why there is none.
pub type Loans = BTreeMap<String, Result<String, String>>;

fn volume_name(cache: &Cache) -> String {
    format!("cache-{}", cache.pool.name)
}

pub fn mount(caches: &[Cache], pod: &mut Value, subject: &Subject<'_>) {
    // A step may land on another node than its job, where the job's claim cannot follow.
    for cache in caches
        .iter()
        .filter(|_| subject.kind == Some(Kind::Workflow))
    {
        let name = volume_name(cache);
        let Some(job) = pod::job_container_mut(pod) else {
            return;
        };
        put(
            job.make(&["volumeMounts"]),
            "mountPath",
            json!({"name": name, "mountPath": cache.mount_path}),
        );
        put(
            pod.make(&["spec", "volumes"]),
            "name",
            json!({"name": name, "emptyDir": {}}),
        );
    }
}

fn put(list: &mut Value, key: &str, entry: Value) {
    let list = list.make_list();
    match list.iter_mut().find(|item| item[key] == entry[key]) {
        Some(item) => *item = entry,
        None => list.push(entry),
    }
}

pub fn attach_claims(
    pod: &mut Value,
    subject: &Subject<'_>,
    journal: &mut Journal<'_>,
) -> Result<(), Need> {
    let declared = journal
        .applied()
        .filter_map(|rule| rule.native())
        .flat_map(|rule| &rule.caches);
    let mut caches: BTreeMap<_, _> = declared.map(|cache| (volume_name(cache), cache)).collect();
    // A later rule may have removed the volume, or given it a source of its own.
    caches.retain(|name, _| {
        pod["spec"]["volumes"]
            .items()
            .iter()
            .any(|volume| volume["name"] == *name && volume["emptyDir"] == json!({}))
    });
    if caches.is_empty() {
        return Ok(());
    }
    let Some(loans) = subject.loans else {
        let wants = caches
            .values()
            .map(|cache| {
                Ok(Want {
                    pool: cache.pool.clone(),
                    key: key(cache, subject)?,
                })
            })
            .collect::<Result<_, _>>()?;
        return Err(Need::Claims {
            wants,
            pod: pod.take(),
        });
    };
    for (name, cache) in caches {
        match loans
            .get(&cache.pool.name)
            .map_or(Err("cache pools are off"), |loan| {
                loan.as_deref().map_err(String::as_str)
            }) {
            Ok(claim) => put(
                pod.make(&["spec", "volumes"]),
                "name",
                json!({"name": name, "persistentVolumeClaim": {"claimName": claim}}),
            ),
            Err(reason) => journal.warn(format!(
                "the cache {} is an emptyDir: {reason}",
                cache.pool.name
            )),
        }
    }
    let security = pod.make(&["spec", "securityContext"]).make_map();
    security.entry("fsGroup").or_insert(DEFAULT_GROUP.into());
    // Otherwise the kubelet walks the whole cache before every job.
    security
        .entry("fsGroupChangePolicy")
        .or_insert("OnRootMismatch".into());
    Ok(())
}

/// A claim is taken in the runner's name, so the runner is needed whatever the key reads.
fn key(cache: &Cache, subject: &Subject<'_>) -> Result<Result<String, String>, Need> {
    for topic in cache
        .key
        .variables()
        .iter()
        .filter_map(|&variable| subject.topic(variable))
        .chain([Topic::Runner])
    {
        match subject.facts.gap(topic) {
            Some(Gap::Pending) => return Err(Need::Fact(topic)),
            Some(Gap::Missing(reason)) => {
                return Ok(Err(format!("its key is not known: {reason}")));
            }
            None => {}
        }
    }
    Ok(match cache.key.evaluate(subject) {
        Ok(key) if key.is_empty() => Err("its key is empty".to_owned()),
        result => result.map_err(|error| format!("its key is not known: {error}")),
    })
}
