//! Finding the volumes that a node reaches, without trying every volume on every node.

use std::collections::{HashMap, VecDeque};

use super::{Node, Reach};

/// Stands for a node's name, among the keys of its labels.
const NAME: &str = "";

#[derive(Clone, Copy)]
pub enum Place<'a> {
    Reach(&'a Reach),
    Node(&'a str),
    Anywhere,
}

impl Place<'_> {
    pub fn includes(self, node: &Node) -> bool {
        match self {
            Self::Reach(reach) => reach.includes(node),
            Self::Node(name) => name == node.name,
            Self::Anywhere => true,
        }
    }
}

/// Items that each have a place, and can each be taken once. Earlier ones go first.
pub struct ByReach<'a, T> {
    items: Vec<Option<(Place<'a>, T)>>,
    /// By the key and value of a label that a node must have.
    by_label: HashMap<&'a str, HashMap<&'a str, VecDeque<usize>>>,
    others: VecDeque<usize>,
}

impl<T> Default for ByReach<'_, T> {
    fn default() -> Self {
        Self {
            items: Vec::new(),
            by_label: HashMap::new(),
            others: VecDeque::new(),
        }
    }
}

impl<'a, T> FromIterator<(Place<'a>, T)> for ByReach<'a, T> {
    fn from_iter<I: IntoIterator<Item = (Place<'a>, T)>>(items: I) -> Self {
        let mut all = Self::default();
        for (place, item) in items {
            all.push(place, item);
        }
        all
    }
}

impl<'a, T> ByReach<'a, T> {
    pub fn push(&mut self, place: Place<'a>, item: T) {
        let labels = match place {
            Place::Reach(reach) => reach.labels(),
            Place::Node(name) => Some(vec![(NAME, name)]),
            Place::Anywhere => None,
        };
        let at = self.items.len();
        self.items.push(Some((place, item)));
        let Some(labels) = labels else {
            return self.others.push_back(at);
        };
        for (key, value) in labels {
            let by_value = self.by_label.entry(key).or_default();
            by_value.entry(value).or_default().push_back(at);
        }
    }

    pub fn take(&mut self, node: &Node) -> Option<T> {
        self.take_if(node, |_| true)
    }

    pub fn take_if(&mut self, node: &Node, test: impl Fn(&T) -> bool) -> Option<T> {
        let labelled = self
            .by_label
            .iter_mut()
            .filter_map(|(key, by_value)| match *key {
                NAME => by_value.get_mut(node.name.as_str()),
                key => by_value.get_mut(node.labels.get(key)?.as_str()),
            });
        let suits = |(place, item): &(Place<'_>, T)| place.includes(node) && test(item);
        let queues = labelled.chain([&mut self.others]);
        let at = queues
            .filter_map(|queue| first(queue, &self.items, suits))
            .min()?;
        self.items[at].take().map(|(_, item)| item)
    }

    /// One that every node reaches.
    pub fn take_unrestricted(&mut self) -> Option<T> {
        let at = first(&mut self.others, &self.items, |(place, _)| match place {
            Place::Reach(reach) => reach.is_everywhere(),
            _ => true,
        })?;
        self.items[at].take().map(|(_, item)| item)
    }

    /// All that at least one of `nodes` reaches.
    pub fn take_all<'n>(&mut self, nodes: impl Iterator<Item = &'n Node>) -> Vec<T> {
        let mut taken = Vec::new();
        for node in nodes {
            taken.extend(std::iter::from_fn(|| self.take(node)));
        }
        taken
    }

    pub fn into_remaining(self) -> impl Iterator<Item = T> {
        self.items.into_iter().flatten().map(|(_, item)| item)
    }
}

/// Forgets the taken items at the front of the queue, so that no later search passes over them.
fn first<I>(
    queue: &mut VecDeque<usize>,
    items: &[Option<I>],
    suits: impl Fn(&I) -> bool,
) -> Option<usize> {
    while queue.pop_front_if(|at| items[*at].is_none()).is_some() {}
    (queue.iter().copied()).find(|at| items[*at].as_ref().is_some_and(&suits))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const KEYS: [&str; 3] = [
        "kubernetes.io/hostname",
        "topology.kubernetes.io/zone",
        "disk",
    ];

    fn node(values: [usize; 3]) -> Node {
        let labels: Value = KEYS
            .into_iter()
            .zip(values.map(|value| value.to_string()))
            .collect();
        Node::of(&json!({"metadata": {"labels": labels}}))
    }

    fn reach(terms: &[Vec<(&str, &str, usize)>]) -> Reach {
        let requirement = |(key, operator, value): &(&str, &str, usize)| json!({"key": key, "operator": operator, "values": [value.to_string()]});
        let term = |term: &Vec<_>| json!({"matchExpressions": term.iter().map(requirement).collect::<Vec<_>>()});
        let terms: Vec<_> = terms.iter().map(term).collect();
        Reach::of(&json!({"spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": terms}}}}))
    }

    #[test]
    fn it_takes_what_a_search_of_every_volume_would() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut below = |limit| random.usize(..limit);
        let reaches: Vec<_> = (0..300)
            .map(|_| {
                let terms = (0..below(3)).map(|_| {
                    (0..=below(2))
                        .map(|_| (KEYS[below(3)], ["In", "In", "NotIn"][below(3)], below(4)))
                        .collect::<Vec<_>>()
                });
                reach(&terms.collect::<Vec<_>>())
            })
            .collect();
        let mut indexed: ByReach<'_, _> = reaches.iter().map(Place::Reach).zip(0..).collect();
        let mut left: Vec<_> = (0..reaches.len()).collect();
        for _ in 0..400 {
            let node = node([below(4), below(4), below(4)]);
            let found = left.iter().position(|at| reaches[*at].includes(&node));
            assert_eq!(indexed.take(&node), found.map(|at| left.remove(at)));
        }
    }

    #[test]
    fn a_node_is_tried_against_its_own_local_volumes_alone() {
        let local = |name| reach(&[vec![(KEYS[1], "In", 0), (KEYS[0], "In", name)]]);
        let reaches: Vec<_> = (0..1000).map(local).collect();
        let mut indexed: ByReach<'_, _> = reaches.iter().map(Place::Reach).zip(0..).collect();
        assert!(indexed.others.is_empty());
        assert!(
            indexed.by_label[KEYS[0]]
                .values()
                .all(|queue| queue.len() == 1)
        );
        assert_eq!(indexed.take(&node([999, 0, 0])), Some(999));
    }
}
