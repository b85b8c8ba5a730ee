//! Which claims a pod may be lent, and in what order.

use std::{cmp::Reverse, collections::HashSet, sync::OnceLock};

use serde_json::Value;

use super::{
    Claim,
    claim::{Holder, Key, Phase},
    inventory::Inventory,
};
use crate::{
    engine::actions::caches,
    model::{
        pod,
        scheduling::{ByReach, Constraints, Node, Place, Reach},
    },
    rules::Pool,
};

/// Karpenter disregards a local volume's node. For a pod that waits for room there, it would add
/// a node that the pod cannot use.
const KARPENTER_LABEL: &str = "karpenter.sh/nodepool";

/// One pod's search for its caches.
pub struct Choice<'a> {
    inventory: &'a Inventory,
    pod: &'a Value,
    constraints: Constraints<'a>,
    holder: &'a Holder,
    /// `None` for a pod that is held to one node.
    pub node_pool: Option<String>,
    mounted: HashSet<&'a str>,
    places: OnceLock<Places<'a>>,
}

/// Where the pod can run, with the volumes that it has so far.
#[derive(Clone)]
struct Places<'a> {
    nodes: Vec<&'a Node>,
    /// No node suits the pod, so it waits for an autoscaler whatever it is lent.
    needs_new_node: bool,
    /// The zones that its volumes leave to such a node; `None` for any.
    zones: Option<Vec<&'a str>>,
}

impl<'a> Places<'a> {
    fn narrow_to(&mut self, reach: &'a Reach) {
        if !reach.is_everywhere() {
            self.nodes.retain(|node| reach.includes(node));
            let mut zones = reach.zones();
            zones.retain(|zone| self.zones.as_ref().is_none_or(|left| left.contains(zone)));
            self.zones = Some(zones);
        }
    }
}

impl<'a> Choice<'a> {
    pub fn new(inventory: &'a Inventory, pod: &'a Value, holder: &'a Holder) -> Self {
        Self {
            inventory,
            pod,
            constraints: Constraints::of(pod),
            holder,
            node_pool: pod::held_to(pod).is_none().then(|| caches::node_pool(pod)),
            mounted: inventory.mounted(),
            places: OnceLock::new(),
        }
    }

    /// The claim that the runner holds already, then its key's from the most recently used, then the spares.
    pub fn candidates(&self, pool: &Pool, key: &Key) -> Vec<&'a Claim> {
        let claims = self.inventory.claims_of(&pool.name).map(AsRef::as_ref);
        let mut claims = self.within_reach(claims.filter(|claim| self.may_take(claim, pool, key)));
        claims.sort_by_key(|claim| {
            (
                claim.holder.is_none(),
                Reverse(claim.last_used),
                &claim.name,
            )
        });
        claims
    }

    pub fn allows(&self, claim: &Claim, pool: &Pool, key: &Key) -> bool {
        self.may_take(claim, pool, key) && !self.within_reach([claim].into_iter()).is_empty()
    }

    fn may_take(&self, claim: &Claim, pool: &Pool, key: &Key) -> bool {
        let is_free = match &claim.holder {
            Some(holder) => holder == self.holder,
            // A pod may be stored after its runner has gone and its claim was freed.
            None => !self.mounted.contains(claim.name.as_str()),
        };
        is_free
            && claim.phase == Phase::Bound
            && claim.suits(pool)
            && (claim.key.is_none() || claim.has_key(&key.digest))
    }

    fn within_reach<'c>(&self, claims: impl Iterator<Item = &'c Claim>) -> Vec<&'c Claim> {
        let reach = |claim: &'c Claim| Some((claim, &self.inventory.volume_of(claim)?.reach));
        let (found, restricted): (Vec<_>, Vec<_>) = claims
            .filter_map(reach)
            .partition(|(_, reach)| reach.is_everywhere());
        let mut found: Vec<_> = found.into_iter().map(|(claim, _)| claim).collect();
        if restricted.is_empty() {
            return found;
        }
        let Places {
            nodes,
            needs_new_node,
            ..
        } = self.places();
        let restricted = restricted.into_iter();
        if *needs_new_node {
            let usable = restricted.filter(|(claim, reach)| self.suits_a_new_node(claim, reach));
            found.extend(usable.map(|(claim, _)| claim));
        } else {
            let avoids_local = self.node_pool.is_some()
                && nodes
                    .iter()
                    .any(|node| node.labels.contains_key(KARPENTER_LABEL));
            let usable = restricted.filter(|(_, reach)| !(avoids_local && reach.is_local()));
            let mut usable: ByReach<'_, _> = usable
                .map(|(claim, reach)| (Place::Reach(reach), claim))
                .collect();
            found.extend(usable.take_all(nodes.iter().copied()));
        }
        found
    }

    /// An autoscaler adds the pod's node in the zone of its volumes.
    fn suits_a_new_node(&self, claim: &Claim, reach: &Reach) -> bool {
        let left = self.places().zones.as_ref();
        let is_allowed = |zone: &&str| {
            self.constraints.allow_zone(zone) && left.is_none_or(|left| left.contains(zone))
        };
        (self.node_pool.as_ref()).is_some_and(|node_pool| claim.has_served(node_pool))
            && reach.zones().iter().any(is_allowed)
    }

    /// The pod's next claim must share a node with this one.
    pub fn add(&mut self, claim: &Claim) {
        if let Some(volume) = self.inventory.volume_of(claim) {
            let mut places = self.places().clone();
            places.narrow_to(&volume.reach);
            self.places = places.into();
        }
    }

    /// The one node that is left to the pod, if so.
    pub fn node(&self) -> Option<&'a str> {
        match self.places().nodes[..] {
            [node] => Some(&node.name),
            _ => None,
        }
    }

    fn places(&self) -> &Places<'a> {
        self.places.get_or_init(|| {
            let nodes = self.inventory.nodes.values().map(AsRef::as_ref);
            let nodes: Vec<_> = nodes.filter(|node| self.constraints.allow(node)).collect();
            let mut places = Places {
                needs_new_node: nodes.is_empty(),
                nodes,
                zones: None,
            };
            let own_claims: HashSet<_> = caches::claims_of(self.pod).collect();
            for volume in self.inventory.volumes.values() {
                let claim = volume.claim_in(&self.inventory.namespace);
                if claim.is_some_and(|claim| own_claims.contains(claim)) {
                    places.narrow_to(&volume.reach);
                }
            }
            places
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::features::caches::fixtures::{World, ZONE, holder, pool};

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
                json!({"nodeSelector": {ZONE: "zone-b"}}),
                &["in-b", "on-b", "shared"],
            ),
            (dataset, &["on-a", "shared"]),
        ] {
            assert_eq!(candidates(&world, &spec), expected, "{spec}");
        }
    }

    #[test]
    fn with_no_node_to_run_on_a_pod_is_lent_a_zonal_claim_that_its_node_pool_can_reach() {
        let gpu = json!({"nodeSelector": {"pool": "gpu"}});
        let node_pool = |spec: &Value| Some(caches::node_pool(&json!({"spec": spec})));
        let mut world = World::new();
        world.claim("warm", "zone-a").used("mine", 20).node_pool = node_pool(&gpu);
        world.claim("unrecorded", "zone-b").used("mine", 10);
        world.claim("made-for-it", "zone-a").node_pool = node_pool(&gpu);
        world
            .claim("of-another-pool", "zone-a")
            .used("mine", 30)
            .node_pool = node_pool(&json!({}));
        world.claim("any-spare", "zone-a");
        world.claim("local", "a").used("mine", 30);
        assert_eq!(
            candidates(&world, &gpu),
            ["warm", "unrecorded", "made-for-it"]
        );
        assert!(
            candidates(
                &world,
                &json!({"nodeSelector": {"pool": "gpu", ZONE: "zone-a"}})
            )
            .is_empty()
        );
        assert!(candidates(&world, &json!({"nodeName": "unseen"})).is_empty());
    }

    #[test]
    fn under_karpenter_a_local_claim_goes_only_to_a_pod_that_is_held_to_its_node() {
        let mut world = World::new();
        world.node("k", &json!({"labels": {KARPENTER_LABEL: "default"}}));
        world.claim("local", "k");
        world.claim("zonal", "zone-k");
        assert_eq!(candidates(&world, &json!({})), ["zonal"]);
        assert_eq!(
            candidates(&world, &json!({"nodeName": "k"})),
            ["local", "zonal"]
        );
    }

    #[test]
    fn the_claims_of_one_pod_share_a_node() {
        let mut world = World::new();
        world.claim("npm", "b").cache = "npm".into();
        world.claim("on-a", "a").used("mine", 10);
        world.claim("on-b", "b");
        let (pod, holder) = (json!({}), holder("me"));
        let mut choice = Choice::new(&world, &pod, &holder);
        choice.add(&world.claims["npm"]);
        let claims = choice.candidates(&pool(), &Key::of("mine"));
        assert_eq!(claims, [&*world.claims["on-b"]]);
    }
}
