//! Which claims a pod may be lent, and in what order.

use std::{cmp::Reverse, collections::HashSet, sync::OnceLock};

use serde_json::Value;

use super::{
    Claim,
    claim::{Holder, Key, Phase},
    inventory::Inventory,
    pods,
    topology::{Node, Reach},
};
use crate::rules::Pool;

/// One pod's search for its caches.
pub struct Choice<'a> {
    inventory: &'a Inventory,
    pod: &'a Value,
    holder: &'a Holder,
    mounted: HashSet<&'a str>,
    /// Where the pod can run with the volumes that it has so far.
    nodes: OnceLock<Vec<&'a Node>>,
}

impl<'a> Choice<'a> {
    pub fn new(inventory: &'a Inventory, pod: &'a Value, holder: &'a Holder) -> Self {
        Self {
            inventory,
            pod,
            holder,
            mounted: inventory.mounted(),
            nodes: OnceLock::new(),
        }
    }

    /// The claim that the runner holds already, then its key's from the most recently used, then the spares.
    pub fn candidates(&self, pool: &Pool, key: &Key) -> Vec<&'a Claim> {
        let claims = self.inventory.claims_of(&pool.name).map(AsRef::as_ref);
        let mut claims: Vec<_> = claims
            .filter(|claim| self.allows(claim, pool, key))
            .collect();
        claims.sort_by_key(|claim| (claim.holder.is_none(), Reverse(claim.last_used)));
        claims
    }

    pub fn allows(&self, claim: &Claim, pool: &Pool, key: &Key) -> bool {
        let is_free = match &claim.holder {
            Some(holder) => holder == self.holder,
            // A pod may be stored after its runner has gone and its claim was freed.
            None => !self.mounted.contains(claim.name.as_str()),
        };
        let is_in_reach = |reach: &Reach| {
            reach.is_everywhere() || self.nodes().iter().any(|node| reach.includes(node))
        };
        is_free
            && claim.phase == Phase::Bound
            && claim.suits(pool)
            && (claim.key.is_none() || claim.has_key(&key.digest))
            && (self.inventory.volume_of(claim)).is_some_and(|volume| is_in_reach(&volume.reach))
    }

    /// The pod's next claim must share a node with this one.
    pub fn settle_on(&mut self, claim: &Claim) {
        if let Some(volume) = self.inventory.volume_of(claim)
            && !volume.reach.is_everywhere()
        {
            let nodes = self.nodes().iter().copied();
            let nodes: Vec<_> = nodes.filter(|node| volume.reach.includes(node)).collect();
            self.nodes = nodes.into();
        }
    }

    /// The one node that is left to the pod, if so.
    pub fn node(&self) -> Option<&'a str> {
        match self.nodes() {
            [node] => Some(&node.name),
            _ => None,
        }
    }

    fn nodes(&self) -> &[&'a Node] {
        self.nodes.get_or_init(|| {
            let Inventory {
                namespace, volumes, ..
            } = self.inventory;
            let own_volumes: Vec<_> = pods::claims_of(self.pod)
                .filter_map(|claim| {
                    let mut volumes = volumes.values();
                    volumes.find(|volume| volume.belongs_to(namespace, claim) == Some(true))
                })
                .collect();
            let nodes = self.inventory.nodes.values().map(AsRef::as_ref);
            nodes
                .filter(|node: &&Node| node.accepts(self.pod))
                .filter(|node| own_volumes.iter().all(|volume| volume.reach.includes(node)))
                .collect()
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::controllers::caches::fixtures::{World, holder, pool};

    fn candidates(world: &World, spec: &Value) -> Vec<String> {
        let (pod, holder) = (json!({"spec": spec}), holder("me"));
        let claims = Choice::new(world, &pod, &holder).candidates(&pool(), &Key::of("mine"));
        claims.iter().map(|claim| claim.name.clone()).collect()
    }

    #[test]
    fn its_own_claim_comes_first_then_the_warmest_then_a_spare() {
        let mut world = World::new();
        world.claim("a-spare", "a");
        world.claim("older", "a").used("mine", 10);
        world.claim("newer", "a").used("mine", 20);
        world.claim("own", "a").used("mine", 5).held_by("me");
        let expected = ["own", "newer", "older", "a-spare"];
        assert_eq!(candidates(&world, &json!({})), expected);
    }

    #[test]
    fn only_a_free_bound_claim_of_the_pool_and_key_is_lent() {
        let mut world = World::new();
        world.claim("of-another-key", "a").used("theirs", 10);
        world.claim("held", "a").used("mine", 10).held_by("other");
        world.claim("pending", "a").phase = Phase::Pending;
        world.claim("lost", "a").phase = Phase::Lost;
        world.claim("terminating", "a").phase = Phase::Terminating;
        world.claim("of-another-cache", "a").cache = "npm".into();
        world.claim("of-another-class", "a").class = "slow".into();
        world.claim("too-small", "a").size = "1Mi".parse().unwrap();
        world.claim("volume-unseen", "a").volume = Some("unseen".into());
        world.claim("mounted", "a");
        world.mount("mounted");
        world.claim("good", "a");
        assert_eq!(candidates(&world, &json!({})), ["good"]);
    }

    #[test]
    fn a_volume_must_reach_a_node_that_the_pod_can_run_on() {
        let mut world = World::new();
        world.claim("on-a", "a");
        world.claim("on-b", "b");
        world.claim("in-b", "zone-b");
        world.claim("shared", "anywhere");
        world.volume("data", "a", Some("dataset"));
        let dataset = json!({"volumes": [{"persistentVolumeClaim": {"claimName": "dataset"}}]});
        for (spec, expected) in [
            (json!({}), &["in-b", "on-a", "on-b", "shared"][..]),
            (json!({"nodeName": "a"}), &["on-a", "shared"]),
            (json!({"nodeName": "unseen"}), &["shared"]),
            (
                json!({"nodeSelector": {"zone": "zone-b"}}),
                &["in-b", "on-b", "shared"],
            ),
            (dataset, &["on-a", "shared"]),
        ] {
            assert_eq!(candidates(&world, &spec), expected, "{spec}");
        }
    }

    #[test]
    fn the_claims_of_one_pod_share_a_node() {
        let mut world = World::new();
        world.claim("npm", "b").cache = "npm".into();
        world.claim("on-a", "a").used("mine", 10);
        world.claim("on-b", "b");
        let (pod, holder) = (json!({}), holder("me"));
        let mut choice = Choice::new(&world, &pod, &holder);
        choice.settle_on(&world.claims["npm"]);
        let claims = choice.candidates(&pool(), &Key::of("mine"));
        assert_eq!(claims, [&*world.claims["on-b"]]);
    }
}
