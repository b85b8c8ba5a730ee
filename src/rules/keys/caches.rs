//! A rule's `caches`.

use std::{collections::HashSet, sync::Arc, time::Duration};

use k8s_openapi::apimachinery::pkg::api::resource::Quantity as QuantityText;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    model::{
        names,
        quantity::Quantity,
        sizing::{MEBIBYTE, Resource},
    },
    patch::merge::Compiler,
    rules::Phrase,
    text::{diagnostic::Diagnostic, yaml::Trail},
};

const DEFAULT_KEY: &str = "${{ job.repository }}";
/// Leaves room for what goes around it in the names of volumes and claims.
const MAX_NAME: usize = 40;

/// A volume from a pool that outlives the jobs.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(rename = "Cache")]
pub struct Spec {
    /// Names the pool. The pod's volume is `cache-<name>`.
    name: String,
    /// Where the job's container sees it.
    mount_path: String,
    /// The size of each claim.
    size: QuantityText,
    /// The cluster's default, if left out.
    storage_class_name: Option<String>,
    /// Jobs share a volume only if they have the same key, scale set and `job.isPullRequest`. The default is `${{ job.repository }}`.
    key: Option<String>,
    /// For this cache in a namespace, over all keys. The default is 10.
    #[schemars(range(min = 1, max = 1000))]
    max_volumes: Option<u32>,
    /// Empty claims kept ready for a new key. The default is 1.
    spare: Option<u32>,
    /// How long a claim rests after its job's pods are gone. The default is `30s`.
    cool_down: Option<String>,
    /// How long an unused claim is kept. The default is `7d`.
    max_idle: Option<String>,
}

#[derive(Debug)]
pub struct Cache {
    pub pool: Arc<Pool>,
    pub mount_path: String,
    pub key: Phrase,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Pool {
    pub name: String,
    pub size: Quantity,
    pub storage_class_name: Option<String>,
    pub max_volumes: usize,
    pub spare: usize,
    pub cool_down: Duration,
    pub max_idle: Duration,
}

impl Pool {
    pub const DEFAULT_COOL_DOWN: Duration = Duration::from_secs(30);
    pub const DEFAULT_MAX_IDLE: Duration = Duration::from_hours(7 * 24);
}

pub fn compile(specs: Vec<Spec>, compiler: &mut Compiler<'_>, at: &Trail<'_>) -> Vec<Cache> {
    let (mut names, mut paths) = (HashSet::new(), HashSet::new());
    let caches = specs.into_iter().enumerate().filter_map(|(index, spec)| {
        let at = at.index(index);
        let max_volumes = spec.max_volumes.unwrap_or(10) as usize;
        let spare = spec.spare.unwrap_or(1) as usize;
        let size: Quantity = spec.size.0.parse().unwrap_or_default();
        if size > Quantity::default() && size < Resource::Memory.quantity(MEBIBYTE) {
            let diagnostic = Diagnostic::never_works(
                &at.key("size"),
                format!("a claim of {size} bytes holds nothing"),
            );
            compiler
                .diagnostics
                .push(diagnostic.advise("give a unit, such as 20Gi"));
        }
        let checks = [
            (
                "name",
                names::is_dns_label(&spec.name) && spec.name.len() <= MAX_NAME,
                "a cache's name has at most 40 lower-case letters, digits and `-`",
            ),
            (
                "name",
                names.insert(spec.name.clone()),
                "another cache of this rule has this name",
            ),
            (
                "mountPath",
                spec.mount_path.starts_with('/'),
                "a mount path starts with `/`; `~` is not expanded",
            ),
            (
                "mountPath",
                paths.insert(spec.mount_path.clone()),
                "another cache of this rule is mounted here",
            ),
            (
                "size",
                size > Quantity::default(),
                "a claim's size is above zero, such as 20Gi",
            ),
            (
                "storageClassName",
                spec.storage_class_name
                    .as_deref()
                    .is_none_or(|name| name.is_empty() || names::is_dns_subdomain(name)),
                "not a valid name for a StorageClass",
            ),
            (
                "spare",
                spare <= max_volumes,
                "there cannot be more spares than maxVolumes",
            ),
            (
                "key",
                spec.key.as_deref() != Some(""),
                "a key cannot be empty",
            ),
        ];
        for (key, _, message) in checks.into_iter().filter(|(_, holds, _)| !holds) {
            compiler
                .diagnostics
                .push(Diagnostic::error(&at.key(key), message));
        }
        let mut duration = |key, text: Option<String>, default| {
            let unreadable = |error| {
                Diagnostic::error(&at.key(key), format!("not a duration: {error}"))
                    .advise("write it like 30s, 10m, 12h or 7d")
            };
            text.map_or(Ok(default), |text| humantime::parse_duration(&text))
                .map_err(|error| compiler.diagnostics.push(unreadable(error)))
                .unwrap_or_default()
        };
        let (cool_down, max_idle) = (
            duration("coolDown", spec.cool_down, Pool::DEFAULT_COOL_DOWN),
            duration("maxIdle", spec.max_idle, Pool::DEFAULT_MAX_IDLE),
        );
        let key = Phrase::compile(
            spec.key.unwrap_or_else(|| DEFAULT_KEY.to_owned()),
            compiler,
            &at.key("key"),
        )?;
        let pool = Pool {
            name: spec.name,
            size,
            storage_class_name: spec.storage_class_name,
            max_volumes,
            spare,
            cool_down,
            max_idle,
        };
        Some(Cache {
            pool: Arc::new(pool),
            mount_path: spec.mount_path,
            key,
        })
    });
    caches.collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::{Loaded, load_text};

    fn load(cache: &str) -> Loaded {
        load_text(&format!("rules: [{{name: a, caches: [{{{cache}}}]}}]"))
    }

    #[test]
    fn a_cache_has_the_documented_defaults() {
        let loaded = load("name: cargo, mountPath: /c, size: 20Gi");
        let rule = loaded.rules().next().unwrap();
        let expected = Pool {
            name: "cargo".into(),
            size: "20Gi".parse().unwrap(),
            storage_class_name: None,
            max_volumes: 10,
            spare: 1,
            cool_down: humantime::parse_duration("30s").unwrap(),
            max_idle: humantime::parse_duration("7d").unwrap(),
        };
        assert_eq!(*rule.caches[0].pool, expected);
    }

    #[test]
    fn a_bad_cache_is_refused_with_its_key() {
        let good = "name: c, mountPath: /c, size: 1Gi";
        for (cache, key) in [
            (good.replace("name: c", "name: C"), "name"),
            (good.replace("/c", "~/c"), "mountPath"),
            (good.replace("1Gi", "0"), "size"),
            (good.replace("1Gi", "-1Gi"), "size"),
            (good.replace("1Gi", "1GB"), "size"),
            (format!("{good}, maxVolumes: 0, spare: 0"), "maxVolumes"),
            (format!("{good}, maxVolumes: 1001"), "maxVolumes"),
            (format!("{good}, spare: 11"), "spare"),
            (format!("{good}, key: ''"), "key"),
            (format!("{good}, coolDown: soon"), "coolDown"),
            (
                format!("{good}}}, {{name: c, mountPath: /d, size: 1Gi"),
                "name",
            ),
        ] {
            let errors: Vec<_> = load(&cache).errors().map(ToString::to_string).collect();
            let names_key = |error: &String| error.contains(&format!("].{key}"));
            assert!(errors.iter().any(names_key), "{cache}: {errors:?}");
        }
    }
}
