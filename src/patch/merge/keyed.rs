//! Lists that merge by a key: an entry changes the items with its key, or goes at the end.

use std::collections::HashMap;

use serde_json::Value;

use super::{Context, Entry, Error, Patch, STEPS_PER_ITEM};
use crate::{model::budget, text::json::Json};

/// Up to this many entries, scanning the list for each is cheaper than indexing it.
const FEW: usize = 8;

pub fn merge(
    entries: &[Entry],
    key: &str,
    qualifier: Option<&str>,
    is_env: bool,
    items: &mut Vec<Value>,
    context: Context<'_>,
) -> Result<(), Error> {
    budget::spend(STEPS_PER_ITEM * entries.len().min(FEW) * items.len())?;
    let mut index = (entries.len() > FEW).then(|| positions(items, key));
    for entry in entries {
        let resolved;
        let patch = match &entry.patch {
            Patch::Computed(computed) => {
                resolved = computed.resolve(context)?;
                &resolved
            }
            patch => patch,
        };
        let field = |name| {
            patch
                .at(&[name])
                .map_or(Ok(Value::Null), |patch| patch.build(context))
        };
        let (wanted, wanted_too) = (
            field(key)?,
            qualifier.map(field).transpose()?.unwrap_or_default(),
        );
        if wanted.is_null() {
            match patch {
                Patch::Delete => continue,
                _ => {
                    return Err(Error::Unfit {
                        field: key.to_owned(),
                        cause: "an entry of this list needs it".to_owned(),
                    });
                }
            }
        }
        let mut found = match &index {
            Some(index) => index.get(&wanted).cloned().unwrap_or_default(),
            None => (0..items.len())
                .filter(|&at| items[at][key] == wanted)
                .collect(),
        };
        found.retain(|&at| {
            !items[at].is_null()
                && qualifier.is_none_or(|name| agrees(&items[at][name], &wanted_too))
        });
        let _inside = context.enter_entry(&wanted);
        budget::spend(STEPS_PER_ITEM * found.len())?;
        if let [first, ..] = found[..]
            && !entry.delete
            && is_env
            && patch.overwrites("value")
        {
            let value = field("value")?;
            if !value.is_null() && is_order_significant(&wanted, &value, &items[first..])? {
                // As under the hooks, the new value goes last, and the old one stays for `$(NAME)` to read.
                found.drain(..found.len() - 1);
                found.retain(|&last| items[last]["value"] == value);
            }
        }
        if found.is_empty() && entry.delete {
            context.note_write();
        } else if found.is_empty() {
            found.push(items.len());
            if let Some(index) = &mut index {
                index.entry(wanted).or_default().push(items.len());
            }
            items.push(Value::Null);
        }
        // Every match, since a pod may set a variable twice and the last one wins.
        for at in found {
            if entry.delete { &Patch::Delete } else { patch }
                .merge_into(&mut items[at], context)?;
        }
    }
    items.retain(|item| !item.is_null());
    Ok(())
}

/// The kubelet fills in `$(NAME)` from earlier variables only. `rest` starts at the variable that `value` is for.
fn is_order_significant(name: &Value, value: &Value, rest: &[Value]) -> Result<bool, Error> {
    let reference = format!("$({})", name.text());
    let values = || rest.iter().map(|variable| variable["value"].text());
    budget::spend(values().map(|text| STEPS_PER_ITEM + text.len() / 8).sum())?;
    Ok(value.text().contains("$(") || values().any(|text| text.contains(&reference)))
}

fn positions(items: &[Value], key: &str) -> HashMap<Value, Vec<usize>> {
    let mut positions = HashMap::<_, Vec<_>>::new();
    for (at, item) in items.iter().enumerate() {
        positions.entry(item[key].clone()).or_default().push(at);
    }
    positions
}

/// A port with no protocol is TCP, so 53/UDP is another entry than 53.
fn agrees(found: &Value, wanted: &Value) -> bool {
    wanted.is_null() || found == wanted || (found.is_null() && wanted == "TCP")
}
