//! Between two mutations the API server decodes the pod and fills in its defaults, which the next
//! mutation can read. These are the defaults of containers. The API server adds the rest afterwards.

use serde_json::{Value, json};

use crate::{
    model::{
        image::Image,
        pod::{self, CONTAINER_LISTS},
        quantity::Notation,
    },
    patch::schema::{POD, Shape},
    text::json::Json,
};

pub fn as_decoded(pod: &mut Value, before: &Value) {
    encode(pod, &POD);
    let is_untouched =
        |container: &Value| pod::container(before, container["name"].text()) == container;
    for list in CONTAINER_LISTS {
        let containers = pod.make(&["spec"]).items_mut(list).iter_mut();
        containers
            .filter(|container| !is_untouched(container))
            .for_each(fill_container);
    }
}

/// Go writes a quantity in its canonical form. It leaves out an empty list or map, but not an empty struct.
fn encode(value: &mut Value, shape: &Shape) {
    match (value, shape) {
        (Value::Array(items), _) => items.iter_mut().for_each(|item| encode(item, shape.item())),
        (Value::Object(entries), Shape::Map(of)) => {
            entries.values_mut().for_each(|entry| encode(entry, of));
        }
        (Value::Object(fields), Shape::Struct(of)) => {
            fields.retain(|name, field| {
                let Some(shape) = of.fields.get(name) else {
                    return true;
                };
                encode(field, shape);
                match shape {
                    Shape::Map(_) => field.entries().next().is_some(),
                    _ => !field.as_array().is_some_and(Vec::is_empty),
                }
            });
        }
        (amount, Shape::Quantity) => {
            let text = amount
                .as_str()
                .map_or_else(|| amount.to_string(), str::to_owned);
            if let Ok(quantity) = text.parse() {
                *amount = Notation::of(&text).write(quantity).into();
            }
        }
        _ => {}
    }
}

fn fill_container(container: &mut Value) {
    let pull_policy = Image::parse(container["image"].text()).default_pull_policy();
    fill(container, &["imagePullPolicy"], json!(pull_policy));
    fill(
        container,
        &["terminationMessagePath"],
        json!("/dev/termination-log"),
    );
    fill(container, &["terminationMessagePolicy"], json!("File"));
    fill(container, &["resources"], json!({}));
    for (resource, limit) in container["resources"]["limits"].clone().entries() {
        fill(
            container,
            &["resources", "requests", resource],
            limit.clone(),
        );
    }
    for port in container.items_mut("ports") {
        fill(port, &["protocol"], json!("TCP"));
    }
}

fn fill(value: &mut Value, keys: &[&str], default: Value) {
    let slot = value.make(keys);
    if slot.is_null() {
        *slot = default;
    }
}
