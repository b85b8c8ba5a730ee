//! Tolerations are appended, except that one with other seconds takes the old one's place:
//! were both to stay, the shorter would go on deciding.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::text::json::Json;

/// The taints that the API server makes every pod tolerate for a while.
const DEFAULT_KEYS: [&str; 2] = [
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/unreachable",
];
const DEFAULT_SECONDS: i64 = 300;

/// Which existing tolerations may give way.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Overwrite {
    Seconds,
    OnlyDefaults,
}

/// What a toleration tolerates.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Taint<'a> {
    key: &'a str,
    any_value: bool,
    value: &'a str,
    effect: &'a str,
}

impl<'a> Taint<'a> {
    fn of(toleration: &'a Value) -> Self {
        let field = |name| toleration[name].text();
        Self {
            key: field("key"),
            any_value: field("operator") == "Exists",
            value: field("value"),
            effect: field("effect"),
        }
    }

    /// The API server's default that this one is meant to replace, however it is spelt.
    fn default(self) -> Option<Self> {
        (DEFAULT_KEYS.contains(&self.key) && matches!(self.effect, "" | "NoExecute")).then_some(
            Self {
                key: self.key,
                any_value: true,
                value: "",
                effect: "NoExecute",
            },
        )
    }
}

fn whole(toleration: &Value) -> (Taint<'_>, Option<i64>) {
    (
        Taint::of(toleration),
        toleration["tolerationSeconds"].as_i64(),
    )
}

pub fn add(items: &mut Vec<Value>, new: Vec<Value>, overwrite: Overwrite) {
    let wanted: BTreeSet<_> = new.iter().map(whole).collect();
    let keys: BTreeSet<_> = wanted.iter().map(|(taint, _)| taint.key).collect();
    let (mut present, mut others) = (BTreeSet::new(), BTreeMap::new());
    for (index, item) in items
        .iter()
        .enumerate()
        .filter(|(_, item)| keys.contains(item["key"].text()))
    {
        let item = whole(item);
        if wanted.contains(&item) {
            present.insert(item);
        } else {
            others.insert(item.0, index);
        }
    }
    let mut end = items.len()..;
    let places: Vec<Option<usize>> = (new.iter())
        .map(|toleration| {
            if !present.insert(whole(toleration)) {
                return None;
            }
            let taint = Taint::of(toleration);
            match others
                .remove(&taint)
                .or_else(|| others.remove(&taint.default()?))
            {
                Some(index) => {
                    (overwrite == Overwrite::Seconds || is_default(&items[index])).then_some(index)
                }
                None => end.next(),
            }
        })
        .collect();
    for (toleration, place) in new.into_iter().zip(places) {
        match place {
            Some(index) if index < items.len() => items[index] = toleration,
            Some(_) => items.push(toleration),
            None => {}
        }
    }
}

fn is_default(toleration: &Value) -> bool {
    let (taint, seconds) = whole(toleration);
    taint.default() == Some(taint) && seconds == Some(DEFAULT_SECONDS)
}
