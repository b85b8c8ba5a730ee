//! The gentle merge of `inherit`: it fills in what is absent, and overwrites only the API server's defaults.

use std::collections::HashSet;

use serde_json::Value;

use super::{Alternatives, Error, affinity, counts_as_absent, tolerations, union};
use crate::{
    model::image::Image,
    patch::schema::{ListMerge, Shape},
    text::json::Json,
};

/// Fills the field `name` of `target`, whose shape is `shape`, from `value`.
pub fn fill_field(
    target: &mut Value,
    shape: &Shape,
    name: &str,
    value: &Value,
) -> Result<(), Error> {
    let is_empty_list = value.as_array().is_some_and(Vec::is_empty);
    if value.is_null()
        || is_empty_list
        || Alternatives::of(shape).has_rival(target.make_map(), name)
    {
        return Ok(());
    }
    if is_default(name, target) {
        target.unset(name);
    }
    fill(
        target.make(&[name]),
        shape.field(name).unwrap_or(&Shape::Any),
        name,
        value,
    )
}

fn fill(slot: &mut Value, shape: &Shape, name: &str, value: &Value) -> Result<(), Error> {
    match (&mut *slot, value) {
        (Value::Null, _) => *slot = value.clone(),
        (Value::Object(_), Value::Object(fields)) => {
            for (name, value) in fields {
                fill_field(slot, shape, name, value)?;
            }
        }
        (Value::Array(items), Value::Array(new)) => match ListMerge::of(name, shape) {
            ListMerge::Replace => {}
            ListMerge::Tolerations => {
                tolerations::add(items, new.clone(), tolerations::Overwrite::OnlyDefaults);
            }
            ListMerge::NodeTerms => affinity::and(items, new)?,
            merge => match merge.key() {
                Some(key) => {
                    let present: HashSet<Value> =
                        items.iter().map(|item| item[key].clone()).collect();
                    items.extend(
                        new.iter()
                            .filter(|entry| !present.contains(&entry[key]))
                            .cloned(),
                    );
                }
                None => union::add(items, new.clone())?,
            },
        },
        _ => {}
    }
    Ok(())
}

/// Whether the field `name` of a pod's spec, or of a container, holds what the API server puts there.
fn is_default(name: &str, owner: &Value) -> bool {
    let value = &owner[name];
    match name {
        "dnsPolicy" => value == "ClusterFirst",
        "enableServiceLinks" => value == true,
        "preemptionPolicy" => value == "PreemptLowerPriority",
        "schedulerName" => value == "default-scheduler",
        "terminationGracePeriodSeconds" => value == 30,
        "terminationMessagePath" => value == "/dev/termination-log",
        "terminationMessagePolicy" => value == "File",
        "imagePullPolicy" => value == Image::parse(owner["image"].text()).default_pull_policy(),
        _ => counts_as_absent(name, value),
    }
}
