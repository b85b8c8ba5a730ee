//! Cache volumes. Each starts as an emptyDir, and becomes a claim once the pod is sure to be admitted and one is lent.

use std::{collections::BTreeMap, sync::Arc};

use ring::digest;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    engine::{Need, Subject, accounts::Accounts, journal::Journal},
    model::{
        facts::{Gap, Job, Topic},
        pod::{self, Kind},
    },
    patch::writes::Writes,
    rules::{Cache, Pool},
    text::json::Json,
};

/// The group that the hooks themselves use.
const DEFAULT_GROUP: u32 = 1001;
/// On a pod that got an emptyDir: `<cache>=<digest of its key>`, with commas between them.
pub const MISSES: &str = "podtailor.dev/cache-misses";
/// What each cache got: `<cache>=warm`, `cold` or `emptyDir`, with commas between them.
pub const RESULTS: &str = "podtailor.dev/caches";

/// One cache that a pod is to get.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Want {
    pub pool: Arc<Pool>,
    /// Or why it is not known. It may come from a pod's variables, so it is never logged.
    pub key: Result<String, String>,
}

impl Want {
    /// The form in which keys are stored and compared.
    ///
    /// Release 0.1 hashed the bare text, and its claims may hold what a pull request left there.
    /// No text has the byte 0xff, so no key can reach them.
    pub fn digest(key: &str) -> String {
        Self::sha256(&[&[0xff], key.as_bytes()].concat())
    }

    /// In hex.
    pub fn sha256(bytes: &[u8]) -> String {
        crate::model::digest::hex(&digest::SHA256, bytes)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Loan {
    pub claim: String,
    /// A job with the same key has used it before.
    pub is_warm: bool,
}

/// By cache name: the claim, or why there is none.
pub type Loans = BTreeMap<String, Result<Loan, String>>;

/// Stands for the kind of node that an autoscaler would add for the pod: a digest of what selects it.
pub fn node_pool(pod: &Value) -> String {
    let (selector, devices) = (
        &pod["spec"]["nodeSelector"],
        pod::devices(pod).collect::<Vec<_>>(),
    );
    let selection = json!([selector, pod::required_terms(pod), devices]);
    Want::sha256(selection.to_string().as_bytes())
}

pub fn claims_of(pod: &Value) -> impl Iterator<Item = &str> {
    let volumes = pod["spec"]["volumes"].items().iter();
    volumes.filter_map(|volume| volume["persistentVolumeClaim"]["claimName"].as_str())
}

/// Whether it mounts a claim of a pool, and not only its runner's work claim.
pub fn has_lent_claim(pod: &Value) -> bool {
    pod["spec"]["volumes"].items().iter().any(|volume| {
        volume["name"].text().starts_with("cache-")
            && volume["persistentVolumeClaim"]["claimName"]
                .text()
                .starts_with("podtailor-")
    })
}

fn volume_name(cache: &Cache) -> String {
    format!("cache-{}", cache.pool.name)
}

pub fn mount(caches: &[Cache], pod: &mut Value, subject: &Subject<'_>, writes: &Writes) {
    // A step may land on another node than its job, where the job's claim cannot follow.
    for cache in caches
        .iter()
        .filter(|_| subject.kind == Some(Kind::Workflow))
    {
        let name = volume_name(cache);
        let Some(job) = pod::job_container_mut(pod) else {
            return;
        };
        writes.note(&[
            "spec",
            "containers",
            pod::JOB_CONTAINER,
            "volumeMounts",
            &cache.mount_path,
        ]);
        writes.note(&["spec", "volumes", &name]);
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
    accounts: &mut Accounts,
) -> Result<(), Need> {
    let declared = journal.applied().flat_map(|rule| {
        rule.caches
            .iter()
            .map(move |cache| (volume_name(cache), (rule, cache)))
    });
    let mut declared: BTreeMap<_, _> = declared.collect();
    declared.retain(|name, (rule, _)| {
        awaits_claim(pod, name) && !journal.is_overruled(rule, &format!("/spec/volumes/{name}"))
    });
    if declared.is_empty() {
        return Ok(());
    }
    let may_set = |field: &str| {
        let path = format!("/spec/securityContext/{field}");
        declared
            .values()
            .any(|(rule, _)| !journal.is_overruled(rule, &path))
    };
    // Without the policy, the kubelet walks the whole cache before every job.
    let mut defaults = vec![
        ("fsGroup", json!(DEFAULT_GROUP)),
        ("fsGroupChangePolicy", json!("OnRootMismatch")),
    ];
    defaults.retain(|(field, _)| may_set(field));
    let mut paid_key = |rule, cache| {
        accounts
            .pay(rule, || key(cache, subject))
            .unwrap_or_else(|over_budget| Ok(Err(over_budget)))
    };
    let mut provisional = Loans::new();
    for &(rule, cache) in declared.values().filter(|_| subject.loans.is_none()) {
        let (pool, key) = (cache.pool.clone(), paid_key(rule, cache)?);
        let loan = key.clone().map(|_| Loan {
            claim: format!("podtailor-{}-000000000000", pool.name),
            is_warm: false,
        });
        provisional.insert(pool.name.clone(), loan);
        journal.effects.claims.push(Want { pool, key });
    }
    let loans = subject.loans.unwrap_or(&provisional);
    let (mut misses, mut results) = (Vec::new(), Vec::new());
    for (name, (rule, cache)) in declared {
        let loan = loans.get(&cache.pool.name);
        results.extend(loan.map(|loan| describe(&cache.pool.name, loan, pod)));
        // Without a key, a larger pool would not have helped.
        if loan.is_some_and(Result::is_err)
            && let Ok(Ok(key)) = paid_key(rule, cache)
        {
            misses.push(format!("{}={}", cache.pool.name, Want::digest(&key)));
        }
        match loan.map_or(Err("cache pools are off"), |loan| {
            loan.as_ref()
                .map(|loan| &loan.claim)
                .map_err(String::as_str)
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
    note(pod, MISSES, &misses);
    note(pod, RESULTS, &results);
    for (field, value) in defaults {
        pod.make(&["spec", "securityContext"])
            .make_map()
            .entry(field)
            .or_insert(value);
    }
    Ok(())
}

/// A later rule may have removed the volume, given it a source of its own, or mounted another in its place.
fn awaits_claim(pod: &Value, name: &str) -> bool {
    let mut volumes = pod["spec"]["volumes"].items().iter();
    let mut mounts = pod::containers(pod).flat_map(|container| container["volumeMounts"].items());
    volumes.any(|volume| volume["name"] == name && volume["emptyDir"] == json!({}))
        && mounts.any(|mount| mount["name"] == name)
}

/// When the API server calls again, a spare that the first call took already has the pod's key.
fn describe(cache: &str, loan: &Result<Loan, String>, pod: &Value) -> String {
    let cold = format!("{cache}=cold");
    let mut earlier = pod["metadata"]["annotations"][RESULTS].text().split(',');
    match loan {
        Ok(loan) if loan.is_warm && !earlier.any(|result| result == cold) => {
            format!("{cache}=warm")
        }
        Ok(_) => cold,
        Err(_) => format!("{cache}=emptyDir"),
    }
}

/// A second call may find the claim that the first one missed.
fn note(pod: &mut Value, annotation: &str, entries: &[String]) {
    if !entries.is_empty() {
        *pod.make(&["metadata", "annotations", annotation]) = entries.join(",").into();
    } else if let Some(annotations) = pod.pointer_mut("/metadata/annotations") {
        annotations.unset(annotation);
    }
}

/// The rule's key, within the job's scale set and apart for pull requests. No rule can leave those out,
/// since a job trusts whatever the last one left on its volume.
fn key(cache: &Cache, subject: &Subject<'_>) -> Result<Result<String, String>, Need> {
    for topic in cache
        .key
        .variables()
        .iter()
        .filter_map(|&variable| subject.topic(variable))
        .chain([Topic::Runner, Topic::ScaleSet, Topic::Job])
    {
        match subject.facts.gap(topic) {
            Some(Gap::Pending) => return Err(Need::Fact(topic)),
            Some(Gap::Missing(reason)) => {
                let unknown = if topic == Topic::Runner {
                    "runner"
                } else {
                    "key"
                };
                return Ok(Err(format!("its {unknown} is not known: {reason}")));
            }
            None => {}
        }
    }
    // The name is a label's value, which has no slash or space, so no key can pass for another scope.
    let scale_set = subject.facts.scale_set().unwrap_or_default();
    let is_pull_request = subject.facts.job.known().is_some_and(Job::is_pull_request);
    let origin = if is_pull_request { "/pull-request" } else { "" };
    Ok(match cache.key.evaluate(subject) {
        Ok(key) if key.is_empty() => Err("its key is empty".to_owned()),
        Ok(key) => Ok(format!("{scale_set}{origin} {key}")),
        Err(error) => Err(format!("its key is not known: {error}")),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        engine::{Admission, Ruling, Verdict, decide},
        model::facts::{Fact, Facts, Runner},
        rules::{RuleSet, load_text},
    };

    const CARGO: &str = "{name: a, caches: [{name: cargo, mountPath: /c, size: 1Gi}]}";

    fn rules(list: &str) -> RuleSet {
        RuleSet::new(&load_text(&format!("rules: [{list}]")).groups, &[])
    }

    fn pod() -> Value {
        json!({
            "metadata": {"name": "r-workflow", "labels": {"runner-pod": "r"}},
            "spec": {"containers": [{"name": "job", "image": "rust"}]},
        })
    }

    fn facts(repository: Option<&str>) -> Facts {
        facts_at("linux", repository, "refs/heads/main")
    }

    fn facts_at(scale_set: &str, repository: Option<&str>, reference: &str) -> Facts {
        let runner =
            json!({"metadata": {"name": "r", "labels": {pod::SCALE_SET_LABEL: scale_set}}});
        let job = repository.map(|repository| Job {
            repository: repository.to_owned(),
            workflow_ref: reference.to_owned(),
            ..Job::default()
        });
        Facts {
            runner: Fact::Known(Arc::new(Runner::of(&runner))),
            job: Fact::or_missing(job, "no job"),
            ..Facts::missing("not needed")
        }
    }

    fn ask<'r>(
        rules: &'r RuleSet,
        pod: &Value,
        facts: &Facts,
        loans: Option<&Loans>,
    ) -> Result<Ruling<'r>, Need> {
        let admission = Admission {
            loans,
            ..Admission::new(pod, "ci", facts)
        };
        decide(rules, admission)
    }

    fn wants(rules: &RuleSet, facts: &Facts) -> Vec<(String, Result<String, String>)> {
        let wants = ask(rules, &pod(), facts, None).unwrap().effects.claims;
        let wants = wants.into_iter();
        wants
            .map(|want| (want.pool.name.clone(), want.key))
            .collect()
    }

    fn with_loan(pod: &Value, facts: &Facts, loan: Result<&str, &str>) -> Value {
        let loan = loan
            .map(|claim| Loan {
                claim: claim.to_owned(),
                is_warm: claim == "used",
            })
            .map_err(str::to_owned);
        let loans = Loans::from([("cargo".to_owned(), loan)]);
        match ask(&rules(CARGO), pod, facts, Some(&loans))
            .unwrap()
            .verdict
        {
            Verdict::Changed(pod) => pod,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn a_cache_whose_mount_a_later_rule_took_gets_no_claim() {
        let both = rules(&format!(
            "{CARGO}, {}",
            CARGO.replace("a,", "b,").replace("cargo", "npm")
        ));
        let expected = [("npm".to_owned(), Ok("linux acme/web".to_owned()))];
        assert_eq!(wants(&both, &facts(Some("acme/web"))), expected);
    }

    #[test]
    fn no_key_shares_a_volume_between_scale_sets_or_with_pull_requests() {
        for own in ["", ", key: fixed", ", key: '${{ job.repository }}'"] {
            let rules = rules(&CARGO.replace("1Gi", &format!("1Gi{own}")));
            let key = |scale_set, reference| {
                let facts = facts_at(scale_set, Some("acme/web"), reference);
                wants(&rules, &facts).remove(0).1.unwrap()
            };
            let main = key("linux", "refs/heads/main");
            assert_eq!(main, key("linux", "refs/tags/v1.0.0"));
            assert_eq!(main, key("linux", "refs/heads/refs/pull/7"));
            assert_ne!(main, key("release", "refs/heads/main"));
            let pull = key("linux", "refs/pull/7/merge");
            assert_ne!(main, pull);
            assert_eq!(pull, key("linux", "refs/pull/8/head"));
            assert!(wants(&rules, &facts(None))[0].1.is_err(), "{own}");
        }
    }

    #[test]
    fn an_expression_can_tell_a_pull_request() {
        let rules = rules(&CARGO.replace("1Gi", "1Gi, key: 'is ${{ job.isPullRequest }}'"));
        for (reference, expected) in [
            ("refs/pull/7/merge", "linux/pull-request is true"),
            ("refs/heads/main", "linux is false"),
        ] {
            let facts = facts_at("linux", Some("acme/web"), reference);
            assert_eq!(wants(&rules, &facts)[0].1.as_deref(), Ok(expected));
        }
    }

    #[test]
    fn an_unknown_key_leaves_an_empty_dir_that_is_no_miss() {
        let reason = "its key is not known: no job";
        let expected = [("cargo".to_owned(), Err(reason.to_owned()))];
        assert_eq!(wants(&rules(CARGO), &facts(None)), expected);
        let pod = with_loan(&pod(), &facts(None), Err(reason));
        assert_eq!(
            pod["spec"]["volumes"],
            json!([{"name": "cache-cargo", "emptyDir": {}}])
        );
        assert!(pod["metadata"]["annotations"][MISSES].is_null());
    }

    #[test]
    fn a_pod_that_a_validation_refuses_asks_for_no_claim() {
        let no_claims = "!object.spec.volumes.exists(v, has(v.persistentVolumeClaim))";
        for expression in ["false", no_claims] {
            let text = format!(
                "rules: [{{name: a, caches: [{{name: a, mountPath: /a, size: 1Gi}}], validations: [{{expression: '{expression}'}}]}}]"
            );
            let rules = RuleSet::new(&load_text(&text).groups, &[]);
            let outcome = ask(&rules, &pod(), &facts(Some("acme/web")), None).unwrap();
            assert!(outcome.refusal().is_some() && outcome.effects.claims.is_empty());
        }
    }

    #[test]
    fn a_miss_is_noted_on_the_pod_until_a_second_call_finds_a_claim() {
        let facts = facts(Some("acme/web"));
        let missed = with_loan(&pod(), &facts, Err("none is free"));
        let digest = Want::digest("linux acme/web");
        assert_eq!(
            missed["metadata"]["annotations"][MISSES],
            format!("cargo={digest}")
        );

        let lent = with_loan(&missed, &facts, Ok("claim"));
        let volume =
            json!({"name": "cache-cargo", "persistentVolumeClaim": {"claimName": "claim"}});
        assert_eq!(lent["spec"]["volumes"], json!([volume]));
        assert!(lent["metadata"]["annotations"][MISSES].is_null());
    }

    #[test]
    fn the_pod_says_what_each_cache_got_and_a_second_call_does_not_make_a_spare_warm() {
        let facts = facts(Some("acme/web"));
        let result = |pod: &Value, loan| {
            with_loan(pod, &facts, loan)["metadata"]["annotations"][RESULTS].take()
        };
        assert_eq!(result(&pod(), Ok("used")), "cargo=warm");
        assert_eq!(result(&pod(), Ok("spare")), "cargo=cold");
        assert_eq!(result(&pod(), Err("none is free")), "cargo=emptyDir");
        let mut cold = with_loan(&pod(), &facts, Ok("spare"));
        cold["spec"]["volumes"] = json!([]);
        assert_eq!(result(&cold, Ok("used")), "cargo=cold");
    }

    #[test]
    fn a_pods_own_group_is_kept() {
        let mut pod = pod();
        pod["spec"]["securityContext"] = json!({"fsGroup": 7});
        let lent = with_loan(&pod, &facts(Some("acme/web")), Ok("claim"));
        let expected = json!({"fsGroup": 7, "fsGroupChangePolicy": "OnRootMismatch"});
        assert_eq!(lent["spec"]["securityContext"], expected);
    }
}
