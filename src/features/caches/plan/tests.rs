use serde_json::json;

use super::*;
use crate::features::caches::fixtures::{World, pool, time};

/// Soon after the misses of the fixtures.
const SOON: i64 = 200;
const WEEK: i64 = 7 * 24 * 3600;

fn plan_for(world: &World, pool: Option<Pool>, second: i64, has_broken_rules: bool) -> Vec<String> {
    plan_avoiding(world, pool, second, has_broken_rules, &HashSet::new())
}

fn plan_avoiding(
    world: &World,
    pool: Option<Pool>,
    second: i64,
    has_broken_rules: bool,
    without_room: &HashSet<(String, String)>,
) -> Vec<String> {
    let mut pools = Pools::default();
    if let Some(pool) = pool {
        pools.define(&Arc::new(pool), &"rule".into());
    }
    let plan = plan(&Situation {
        inventory: world,
        pools: &pools,
        has_broken_rules,
        asked_for: &world
            .claims
            .values()
            .filter_map(|claim| claim.volume.clone())
            .collect(),
        without_room,
        now: time(second),
    });
    let mut steps = Vec::new();
    for (claim, cool_down) in plan.holder_gone {
        steps.push(format!("check {} for {cool_down:?}", claim.name));
    }
    for (claim, _) in plan.extend {
        steps.push(format!("extend {}", claim.name));
    }
    for (claim, reason) in plan.delete {
        steps.push(format!("delete {}: {reason:?}", claim.name));
    }
    for Order {
        origin, made_for, ..
    } in plan.create
    {
        let source = match (origin.volume, origin.node) {
            (Some(volume), _) => format!("from {volume}"),
            (_, Some(node)) if origin.selects_node => format!("on {node}"),
            _ => format!("of {}", origin.class),
        };
        let purpose = made_for.map_or("a spare".into(), |pod| pod.uid.clone());
        steps.push(format!("create {source} for {purpose}"));
    }
    steps.extend(plan.shortages.iter().map(|(_, why)| format!("{why:?}")));
    steps
}

fn steps(world: &World, pool: Pool) -> Vec<String> {
    plan_for(world, Some(pool), SOON, false)
}

fn with_spares(spare: usize) -> Pool {
    Pool { spare, ..pool() }
}

fn full() -> World {
    let mut world = World::new();
    world.claim("recent", "a").used("one", 30);
    world.claim("stale", "a").used("two", 20);
    world.claim("busy", "a").used("three", 10).held_by("r");
    world.runner("r", "a");
    world
}

const NOTHING: [&str; 0] = [];

#[test]
fn a_held_claim_is_looked_into_once_its_runner_and_its_pod_are_out_of_sight() {
    let mut world = World::new();
    for name in ["running", "mounted", "gone", "reborn"] {
        world.claim(name, "a").used("key", 0).held_by(name);
    }
    world.runner("running", "a");
    world.mount("mounted");
    world.runner("reborn", "a").pod.uid = "another".into();
    let expected = ["check gone for 30s", "check reborn for 30s"];
    assert_eq!(steps(&world, pool()), expected);
}

#[test]
fn a_held_or_mounted_claim_is_never_deleted() {
    let mut world = World::new();
    world.claim("held", "gone").used("key", 0).held_by("r");
    world.runner("r", "a");
    world.claim("mounted", "gone").used("key", 0);
    world.mount("mounted");
    assert_eq!(plan_for(&world, None, 9 * WEEK, false), NOTHING);
}

#[test]
fn each_miss_grows_the_pool_once_on_its_own_node_up_to_the_bound() {
    let mut world = World::new();
    world.claim("made", "a").pending_on("a").made_for = Some("p1".into());
    for (pod, node) in [("p1", "a"), ("p2", "a"), ("p3", "b"), ("p4", "b")] {
        world.miss(pod, "key", node);
    }
    world.miss("p0", "key", "a").pod.node = None;
    let expected = ["create on a for p2", "create on b for p3"];
    assert_eq!(steps(&world, pool()), expected);
}

#[test]
fn a_miss_that_a_free_claim_would_now_serve_changes_nothing() {
    let mut world = full();
    world.miss("p", "two", "a");
    assert_eq!(steps(&world, pool()), NOTHING);
}

#[test]
fn a_full_pool_gives_up_its_longest_idle_free_claim_and_waits_until_it_is_gone() {
    let mut world = full();
    world.miss("p1", "new", "a");
    world.miss("p2", "newer", "a");
    assert_eq!(steps(&world, pool()), ["delete stale: Replaced"]);
    world.claim("stale", "a").phase = Phase::Terminating;
    assert_eq!(steps(&world, pool()), NOTHING);
}

#[test]
fn a_claim_that_no_longer_suits_the_rule_is_replaced_first() {
    let mut world = full();
    world.claim("recent", "a").used("one", 30).class = "slow".into();
    world.miss("p", "one", "a");
    assert_eq!(steps(&world, pool()), ["delete recent: Replaced"]);
}

#[test]
fn nothing_is_replaced_for_a_spare_or_for_a_miss_from_before_it_came_free() {
    let mut world = full();
    world.miss("p", "new", "a").pod.created = time(15);
    assert_eq!(steps(&world, with_spares(1)), NOTHING);
}

#[test]
fn failing_storage_costs_no_warm_claim() {
    let mut world = full();
    world.miss("p", "new", "a");
    world.class(
        "fast",
        &json!({"provisioner": "kubernetes.io/no-provisioner"}),
    );
    assert_eq!(steps(&world, pool()), [r#"Volume("fast")"#]);
    world.class("fast", &json!({}));
    world.claim("recent", "b").pending_on("b");
    assert_eq!(steps(&world, pool()), NOTHING);
}

#[test]
fn a_lower_bound_is_not_enforced_while_rules_are_broken() {
    let mut world = full();
    world.miss("p", "new", "a");
    let small = || Pool {
        max_volumes: 1,
        ..pool()
    };
    assert_eq!(plan_for(&world, Some(small()), SOON, true), NOTHING);
    assert_eq!(steps(&world, small()), ["delete stale: Replaced"]);
}

#[test]
fn a_spare_waits_for_a_node_and_then_follows_the_last_use() {
    let mut world = World::new();
    assert_eq!(steps(&world, with_spares(1)), NOTHING);
    world.runner("r", "a");
    assert_eq!(steps(&world, with_spares(1)), ["create on a for a spare"]);
    world.claim("used", "b").used("key", 10).node = Some("b".into());
    assert_eq!(steps(&world, with_spares(1)), ["create on b for a spare"]);
    world.claim("spare", "b").pending_on("b");
    assert_eq!(steps(&world, with_spares(1)), NOTHING);
}

#[test]
fn a_static_volume_is_asked_for_by_name_and_only_once() {
    let mut world = World::new();
    world.class(
        "fast",
        &json!({"provisioner": "kubernetes.io/no-provisioner"}),
    );
    for (name, node) in [("a1", "a"), ("b1", "b"), ("b2", "b"), ("0", "gone")] {
        world.volume(name, node, None);
    }
    world.claim("asking", "b").pending_on("b").volume = Some("b1".into());
    for pod in ["p1", "p2", "p3"] {
        world.miss(pod, "key", "b");
    }
    let expected = [
        "create from b2 for p2",
        "create from a1 for a spare",
        r#"Volume("fast")"#,
    ];
    assert_eq!(steps(&world, with_spares(3)), expected);
}

#[test]
fn a_pool_with_no_class_takes_the_newest_default() {
    let unnamed = || Pool {
        storage_class_name: None,
        ..with_spares(1)
    };
    let mut world = World::new();
    assert_eq!(steps(&world, unnamed()), ["DefaultClass"]);
    for (name, year) in [("new", 2021), ("old", 2020)] {
        let metadata = json!({
            "creationTimestamp": format!("{year}-01-01T00:00:00Z"),
            "annotations": {"storageclass.kubernetes.io/is-default-class": "true"},
        });
        world.class(
            name,
            &json!({"metadata": metadata, "volumeBindingMode": "Immediate"}),
        );
    }
    assert_eq!(steps(&world, unnamed()), ["create of new for a spare"]);
}

#[test]
fn idle_claims_go_after_max_idle_except_the_spares_that_the_rule_asks_for() {
    let mut world = World::new();
    world.claim("used", "a").used("key", 0);
    world.claim("extra", "a");
    world.claim("spare", "a").created = time(1);
    let at = |second| plan_for(&world, Some(with_spares(1)), second, false);
    assert_eq!(at(WEEK - 1), NOTHING);
    assert_eq!(at(WEEK + 1), ["delete extra: Idle", "delete used: Idle"]);
}

#[test]
fn without_its_rule_a_claim_goes_by_the_periods_that_it_records() {
    let mut world = World::new();
    world.claim("used", "a").used("key", 0).max_idle *= 2;
    world.claim("held", "a").held_by("r").cool_down *= 2;
    let at = |second| plan_for(&world, None, second, true);
    assert_eq!(at(2 * WEEK - 1), ["check held for 60s"]);
    assert_eq!(at(2 * WEEK), ["check held for 60s", "delete used: Idle"]);
}

#[test]
fn a_longer_max_idle_is_recorded_at_once_and_a_shorter_one_deletes_nothing_early() {
    let mut world = World::new();
    world.claim("brief", "a").used("key", 0).max_idle = Duration::from_secs(1);
    world.claim("lasting", "a").used("key", 0).max_idle *= 2;
    assert_eq!(
        plan_for(&world, Some(pool()), WEEK, false),
        ["extend brief"]
    );
}

#[test]
fn a_claim_goes_with_its_node_but_outlasts_an_empty_zone() {
    let mut world = World::new();
    world.claim("local", "gone").used("key", 0);
    world.claim("pending", "a").pending_on("gone");
    world.claim("zonal", "zone-empty").node = Some("gone".into());
    world.claim("shared", "anywhere").node = Some("gone".into());
    let expected = ["delete local: NodeGone", "delete pending: NodeGone"];
    assert_eq!(steps(&world, pool()), expected);
}

#[test]
fn a_claim_that_cannot_be_bound_makes_way() {
    let mut world = World::new();
    world.claim("lost", "a").phase = Phase::Lost;
    world.claim("outbid", "a").phase = Phase::Pending;
    world.volume("outbid", "a", Some("theirs"));
    world.claim("slow", "a").pending_on("a");
    let at_once = ["delete lost: VolumeGone", "delete outbid: VolumeGone"];
    assert_eq!(steps(&world, pool()), at_once);
    let later = plan_for(&world, Some(pool()), 600, false);
    assert_eq!(later[2..], ["delete slow: NeverBound"]);
}

#[test]
fn a_claim_that_its_provisioner_handed_back_goes_at_once_and_its_node_is_avoided() {
    let mut world = World::new();
    world
        .claim("refused", "a")
        .pending_on("a")
        .has_selected_node = false;
    assert_eq!(steps(&world, pool()), ["delete refused: NoRoom"]);

    let mut world = World::new();
    world.miss("p", "key", "a");
    world.runner("r1", "a");
    world.runner("r2", "b");
    let full = [("fast".into(), "a".into())].into();
    let steps = plan_avoiding(&world, Some(with_spares(1)), SOON, false, &full);
    assert_eq!(steps, ["create on b for a spare", r#"Room("a")"#]);
}

#[test]
fn a_key_whose_claim_is_only_busy_takes_no_other_keys_claim_that_was_used_lately() {
    let mut world = full();
    world.miss("p", "three", "a");
    assert_eq!(steps(&world, pool()), NOTHING);
    assert_eq!(
        plan_for(&world, Some(pool()), 700, false),
        ["delete stale: Replaced"]
    );
}

#[test]
fn a_job_that_waited_for_a_new_node_gets_a_claim_that_the_next_such_job_can_have() {
    let mut world = World::new();
    world.node("new", &json!({"creationTimestamp": time(150).to_string()}));
    world.miss("p", "key", "new");
    world.claim("spare", "zone-new");
    assert_eq!(steps(&world, pool()), ["create on new for p"]);
    world.claim("spare", "zone-new").node_pool = Some("pool".into());
    assert_eq!(steps(&world, pool()), NOTHING);
}
