//! Volumes and their classes: how a claim gets bound with no pod to consume it.
//!
//! For a `WaitForFirstConsumer` class, the volume controller never matches a static volume, and
//! `selected-node` only starts a provisioner. So a static volume is asked for by its name.

use std::collections::HashSet;

use serde_json::Value;

use super::inventory::Inventory;
use crate::{
    cluster::store::{Source, Trim},
    model::{
        pod,
        quantity::Quantity,
        scheduling::{ByReach, Node, Place, Reach},
    },
    rules::Pool,
    text::json::Json,
};

#[derive(Debug, PartialEq)]
pub struct Volume {
    pub reach: Reach,
    /// The namespace and name of the claim that it is bound to, or kept for.
    claim: Option<(String, String)>,
    class: String,
    size: Quantity,
    /// Unclaimed, and of the modes that our claims ask for.
    is_available: bool,
}

impl Trim for Volume {
    const WATCH: &'static str = "cache-volumes";
    const SOURCE: Source = Source::new("volumes", "v1", "persistentvolumes");

    fn trim(volume: &Value) -> Option<Self> {
        let spec = &volume["spec"];
        let owner = |field: &str| spec["claimRef"][field].as_str().map(str::to_owned);
        Some(Self {
            reach: Reach::of(volume),
            claim: owner("namespace").zip(owner("name")),
            class: spec["storageClassName"].text().to_owned(),
            size: Quantity::of(&spec["capacity"]["storage"])?,
            is_available: volume["status"]["phase"] == "Available"
                && volume["metadata"]["deletionTimestamp"].is_null()
                && spec["claimRef"].is_null()
                && spec["volumeMode"] != "Block"
                && spec["volumeAttributesClassName"].is_null()
                && spec["accessModes"]
                    .items()
                    .contains(&"ReadWriteOnce".into()),
        })
    }
}

impl Volume {
    pub fn claim_in(&self, namespace: &str) -> Option<&str> {
        let (own_namespace, claim) = self.claim.as_ref()?;
        (own_namespace == namespace).then_some(claim)
    }

    /// `None` while it is nobody's.
    pub fn belongs_to(&self, namespace: &str, claim: &str) -> Option<bool> {
        let (own_namespace, own_claim) = self.claim.as_ref()?;
        Some(own_namespace == namespace && own_claim == claim)
    }
}

#[derive(Debug, PartialEq)]
pub struct Class {
    name: String,
    created: String,
    is_default: bool,
    provisions: bool,
    waits_for_node: bool,
}

impl Trim for Class {
    const WATCH: &'static str = "cache-classes";
    const SOURCE: Source = Source::new("classes", "storage.k8s.io/v1", "storageclasses");

    fn trim(class: &Value) -> Option<Self> {
        let metadata = &class["metadata"];
        let says = |key: &str| metadata["annotations"][key] == "true";
        Some(Self {
            name: pod::name(class).to_owned(),
            created: metadata["creationTimestamp"].text().to_owned(),
            is_default: says("storageclass.kubernetes.io/is-default-class")
                || says("storageclass.beta.kubernetes.io/is-default-class"),
            provisions: class["provisioner"] != "kubernetes.io/no-provisioner",
            waits_for_node: class["volumeBindingMode"] == "WaitForFirstConsumer",
        })
    }
}

impl Class {
    /// Whether its provisioner acts only on a claim that selects a node.
    pub fn needs_selected_node(&self) -> bool {
        self.provisions && self.waits_for_node
    }
}

/// Where a new claim's volume is to come from.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    pub class: String,
    /// A static volume.
    pub volume: Option<String>,
    pub node: Option<String>,
    /// The provisioner waits to be told the node.
    pub selects_node: bool,
}

/// What is lacking for a new claim.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Shortage {
    #[error("the rule names no storageClassName, and the cluster has no default")]
    DefaultClass,
    #[error("there is no StorageClass `{0}`")]
    Class(String),
    #[error("the StorageClass `{0}` has no Available volume of this size within reach")]
    Volume(String),
    #[error("its class needs a node, and no runner has one yet")]
    Node,
    #[error("the provisioner has no room on the node {0}")]
    Room(String),
}

/// Where one pool's new claims can come from.
pub struct Supply<'a> {
    pool: &'a Pool,
    inventory: &'a Inventory,
    pub class: &'a str,
    /// The static volumes that would do, with their names, from the smallest up.
    volumes: ByReach<'a, &'a str>,
}

impl<'a> Supply<'a> {
    /// Other claims have asked for the volumes in `asked_for`.
    pub fn new(pool: &'a Pool, inventory: &'a Inventory, asked_for: &HashSet<String>) -> Self {
        // Of several defaults, Kubernetes takes the newest, and of those the first by name.
        let defaults = inventory.classes.values().filter(|class| class.is_default);
        let default = defaults.rev().max_by_key(|class| &class.created);
        let class = (pool.storage_class_name.as_deref())
            .or(default.map(|class| class.name.as_str()))
            .unwrap_or_default();
        let mut volumes: Vec<_> = (inventory.volumes.iter())
            .filter(|(_, volume)| volume.is_available && volume.class == class)
            .filter(|(name, volume)| volume.size >= pool.size && !asked_for.contains(*name))
            .collect();
        volumes.sort_by_key(|(_, volume)| volume.size);
        let volumes = volumes
            .into_iter()
            .map(|(name, volume)| (Place::Reach(&volume.reach), name.as_str()));
        Self {
            pool,
            inventory,
            class,
            volumes: volumes.collect(),
        }
    }

    /// A static volume if there is one, as the scheduler would have it, and else a provisioned one.
    /// With no `node`, any volume that some node reaches will do.
    pub fn take(&mut self, node: Option<&Node>) -> Result<Origin, Shortage> {
        let volume = match node {
            Some(node) => self.volumes.take(node),
            None => self.volumes.take_unrestricted().or_else(|| {
                self.inventory
                    .nodes
                    .values()
                    .find_map(|node| self.volumes.take(node))
            }),
        };
        let mut origin = Origin {
            class: self.class.to_owned(),
            volume: volume.map(str::to_owned),
            node: node.map(|node| node.name.clone()),
            selects_node: false,
        };
        match self.inventory.classes.get(self.class) {
            _ if volume.is_some() => {}
            None if self.pool.storage_class_name.is_none() => return Err(Shortage::DefaultClass),
            None if !self.class.is_empty() => return Err(Shortage::Class(origin.class)),
            Some(class) if class.needs_selected_node() => {
                node.ok_or(Shortage::Node)?;
                origin.selects_node = true;
            }
            Some(class) if class.provisions => {}
            _ => return Err(Shortage::Volume(origin.class)),
        }
        Ok(origin)
    }
}
