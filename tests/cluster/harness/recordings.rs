//! The objects in `tests/recordings`, as their senders wrote them.

use std::fs;

use serde_json::{Value, json};

use super::project_path;

pub fn read(name: &str) -> Value {
    let path = project_path(&format!("tests/recordings/{name}.json"));
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// The Pod or Job of a recording such as `hooks-0.8.1-workflow`, ready to be created again.
pub fn recording(name: &str) -> Value {
    as_sent(read(name)["request"]["object"].take())
}

/// Takes out what the API server's storage and admission plugins put in, so that they decide
/// again. Schema defaults stay, as they come out the same.
pub fn as_sent(mut object: Value) -> Value {
    let stored = json!({
        "status": null,
        "metadata": {
            "creationTimestamp": null, "generation": null, "managedFields": null,
            "resourceVersion": null, "uid": null, "ownerReferences": null, "finalizers": null,
        },
    });
    json_patch::merge(&mut object, &stored);
    if object["kind"] != "Pod" {
        return object;
    }

    let spec = object["spec"].as_object_mut().unwrap();
    for field in ["priority", "preemptionPolicy", "serviceAccount"] {
        spec.remove(field);
    }
    spec.retain(|field, value| !(field == "serviceAccountName" && value == "default"));
    for (field, value) in spec {
        match field.as_str() {
            "tolerations" => remove_entries(value, "key", "node.kubernetes.io/"),
            "volumes" => remove_entries(value, "name", "kube-api-access-"),
            "containers" | "initContainers" => {
                for container in value.as_array_mut().unwrap() {
                    remove_entries(&mut container["volumeMounts"], "name", "kube-api-access-");
                }
            }
            _ => {}
        }
    }
    object
}

fn remove_entries(list: &mut Value, key: &str, prefix: &str) {
    let entries = list.as_array_mut().unwrap();
    entries.retain(|entry| !entry[key].as_str().unwrap().starts_with(prefix));
}

/// Turns a pod's claims into emptyDirs, so that it can be scheduled with no storage.
pub fn replace_claims(pod: &mut Value) {
    for volume in pod["spec"]["volumes"].as_array_mut().unwrap() {
        if volume["ephemeral"].is_object() || volume["persistentVolumeClaim"].is_object() {
            *volume = json!({"name": volume["name"], "emptyDir": {}});
        }
    }
}
