use std::{net::IpAddr, sync::Arc, time::Duration};

use serde_json::{Value, json};
use tokio::time::{Instant, advance};

use super::{
    inquiry::{Finding, Search, holder_among, is_for_pods},
    memory::Memory,
    pod::{JobPod, Pod},
};
use crate::cluster::store::Trim;

const ADDRESS: &str = "10.0.1.7";

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

fn pod(name: &str, addresses: &[&str], changes: &Value) -> Value {
    let addresses: Vec<_> = addresses.iter().map(|ip| json!({"ip": ip})).collect();
    let mut pod = json!({
        "metadata": {"name": name, "namespace": "ci", "uid": name, "creationTimestamp": "2026-01-01T00:00:00Z"},
        "spec": {"nodeName": "node-a", "terminationGracePeriodSeconds": 30},
        "status": {"phase": "Running", "podIPs": addresses},
    });
    json_patch::merge(&mut pod, changes);
    pod
}

fn workflow(name: &str, addresses: &[&str]) -> Value {
    let label = json!({"metadata": {"labels": {"runner-pod": "runner"}}});
    pod(name, addresses, &label)
}

fn watched(pod: &Value) -> Option<Arc<JobPod>> {
    JobPod::trim(pod).map(Arc::new)
}

fn listed(pod: &Value) -> Arc<Pod> {
    Pod::trim(pod).unwrap().into()
}

fn tunnel() -> Finding {
    Finding::Holder(listed(&pod("tunnel", &[ADDRESS], &json!({}))))
}

fn nobody() -> Finding {
    let suspects = Vec::new();
    Finding::Nobody { suspects }
}

#[tokio::test(start_paused = true)]
async fn a_deleted_pod_keeps_its_address_until_it_must_have_stopped_or_another_pod_has_it() {
    let (mut memory, address) = (Memory::default(), ip(ADDRESS));
    // The watch missed the deletion, and finds another pod of that name.
    let mut successor = workflow("job", &[]);
    successor["metadata"]["uid"] = "another".into();
    memory.note(watched(&workflow("job", &[ADDRESS])), watched(&successor));

    advance(Duration::from_secs(149)).await;
    assert!(memory.conclude(address, Some(nobody())).is_err());
    assert!(memory.conclude(address, Some(tunnel())).is_ok());
    advance(Duration::from_secs(1)).await;
    assert!(memory.conclude(address, Some(nobody())).is_ok());
}

#[test]
fn a_pod_that_has_finished_has_no_address() {
    let (mut memory, mut job) = (Memory::default(), workflow("job", &[ADDRESS]));
    memory.note(None, watched(&job));
    job["status"]["phase"] = "Failed".into();
    memory.note(watched(&job), None);
    assert_eq!(memory.job_at(ip(ADDRESS)), None);
    assert_eq!(holder_among(vec![listed(&job)], ip(ADDRESS)), None);
}

#[tokio::test(start_paused = true)]
async fn a_tunnels_address_is_asked_about_again_only_when_a_job_could_have_it() {
    let (mut memory, address) = (Memory::default(), ip(ADDRESS));
    memory.conclude(address, Some(tunnel())).unwrap();
    advance(Duration::from_secs(10)).await;
    let mut elsewhere = workflow("elsewhere", &[]);
    elsewhere["spec"]["nodeName"] = "node-b".into();
    memory.note(None, watched(&elsewhere));
    assert!(memory.may_connect(address, || true));
    assert!(!memory.may_connect(address, || false));

    memory.note(None, watched(&workflow("job", &[])));
    assert!(!memory.may_connect(address, || true));
    assert!(memory.may_continue(address));
    memory.note(None, watched(&workflow("job", &["10.0.1.8"])));
    assert!(memory.may_connect(address, || true));

    advance(Duration::from_mins(1)).await;
    assert!(!memory.may_connect(address, || true));
    memory.note(None, watched(&workflow("next", &[ADDRESS])));
    assert!(!memory.may_continue(address));
}

#[tokio::test(start_paused = true)]
async fn an_address_of_no_pod_is_never_asked_about_again_while_it_calls() {
    let (mut memory, address) = (Memory::default(), ip(ADDRESS));
    memory.conclude(address, Some(nobody())).unwrap();
    memory.note(None, watched(&workflow("job", &[])));
    for _ in 0..10 {
        advance(Duration::from_mins(50)).await;
        assert!(memory.may_connect(address, || false));
    }
}

#[tokio::test(start_paused = true)]
async fn with_no_answer_the_watches_decide_and_a_job_must_pause() {
    let (mut memory, other) = (Memory::default(), ip("10.0.1.8"));
    memory.note(None, watched(&workflow("job", &[ADDRESS])));
    assert!(memory.conclude(ip(ADDRESS), None).is_err());
    assert!(!memory.may_continue(ip(ADDRESS)));
    assert!(memory.next_inquiry(ip(ADDRESS)) > Instant::now());
    assert!(memory.conclude(other, None).is_ok());
    assert_eq!(memory.next_inquiry(other), Instant::now());
}

#[test]
fn a_job_that_the_watches_have_yet_to_show_is_refused() {
    let finding = Finding::Holder(listed(&workflow("job", &[ADDRESS])));
    let refusal = Memory::default().conclude(ip(ADDRESS), Some(finding));
    assert!(refusal.unwrap_err().ends_with("ci/job"));
}

#[test]
fn of_pods_that_show_one_address_a_nodes_counts_and_then_the_newest() {
    let holder = |pods: &[&Value]| {
        let pods = pods.iter().copied().map(listed).collect();
        holder_among(pods, ip(ADDRESS)).unwrap().key.name.clone()
    };
    let created = |time| json!({"metadata": {"creationTimestamp": time}});
    let job = workflow("job", &[ADDRESS]);
    let old = pod("old", &[ADDRESS], &created("2025-01-01T00:00:00Z"));
    let new = pod("new", &[ADDRESS], &created("2027-01-01T00:00:00Z"));
    let host = pod("host", &[ADDRESS], &json!({"spec": {"hostNetwork": true}}));
    assert_eq!(holder(&[&job, &old]), "job");
    assert_eq!(holder(&[&new, &job]), "new");
    assert_eq!(holder(&[&host, &new, &job]), "host");
}

#[test]
fn a_second_address_is_not_looked_for_by_the_field_selector() {
    let mut memory = Memory::default();
    memory.note(None, watched(&workflow("job", &["fd00::7", ADDRESS])));
    assert_eq!(memory.search_for(ip("fd00::8")), Search::ByAddress);
    let on_its_node = Search::OnNode("node-a".into());
    assert_eq!(memory.search_for(ip(ADDRESS)), on_its_node);
    assert_eq!(memory.search_for(ip("10.0.1.8")), Search::Everywhere);
}

#[test]
fn a_nodes_range_counts_against_a_caller_only_where_its_pods_are_seen_to_use_it() {
    let range = "10.0.1.0/24".parse().unwrap();
    let for_pods = ["10.0.1.0", "10.0.1.1", "10.0.1.2", "10.0.2.2", "fd00::2"]
        .map(|address| is_for_pods(&range, ip(address)));
    assert_eq!(for_pods, [false, false, true, false, false]);

    let is_refused = |neighbours: &[&str]| {
        let mut memory = Memory::default();
        for address in neighbours {
            memory.note(None, watched(&workflow(address, &[address])));
        }
        let suspects = vec![(listed(&workflow("job", &[])), range)];
        let verdict = memory.conclude(ip(ADDRESS), Some(Finding::Nobody { suspects }));
        verdict.is_err()
    };
    assert!(is_refused(&["10.0.1.3"]));
    assert!(!is_refused(&[]));
    assert!(!is_refused(&["10.0.1.3", "10.0.9.3"]));
}
