//! Between two mutations the API server decodes the pod and fills in its defaults, which the next
//! mutation can read. These are the defaults of containers. The API server adds the rest afterwards.

use serde_json::{Value, json};

use crate::{
    model::pod::{self, CONTAINER_LISTS},
    patch::schema::{POD, Shape},
    text::json::Json,
};

pub fn as_decoded(pod: &mut Value, before: &Value) {
    drop_empty(pod, &POD);
    let is_untouched =
        |container: &Value| pod::container(before, container["name"].text()) == container;
    for list in CONTAINER_LISTS {
        let containers = pod.make(&["spec"]).items_mut(list).iter_mut();
        containers
            .filter(|container| !is_untouched(container))
            .for_each(fill_container);
    }
}

/// Go's `omitempty` leaves out an empty list or map, but not an empty struct.
fn drop_empty(value: &mut Value, shape: &Shape) {
    match (value, shape) {
        (Value::Array(items), _) => items
            .iter_mut()
            .for_each(|item| drop_empty(item, shape.item())),
        (Value::Object(fields), Shape::Struct(of)) => {
            fields.retain(|name, field| match of.fields.get(name) {
                Some(Shape::Map(_)) => field.entries().next().is_some(),
                Some(shape) => {
                    drop_empty(field, shape);
                    !field.as_array().is_some_and(Vec::is_empty)
                }
                None => true,
            });
        }
        _ => {}
    }
}

fn fill_container(container: &mut Value) {
    let (name, digest) = container["image"]
        .text()
        .split_once('@')
        .unwrap_or((container["image"].text(), ""));
    let tag = name
        .rsplit('/')
        .next()
        .and_then(|last| last.split_once(':'));
    let is_latest = tag.map_or(digest.is_empty(), |(_, tag)| tag == "latest");
    fill(
        container,
        &["imagePullPolicy"],
        json!(if is_latest { "Always" } else { "IfNotPresent" }),
    );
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
