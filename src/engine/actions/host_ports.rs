//! `hostPorts: isolate`: lets pods with the same host port share a node.
//!
//! The hooks give a service's port a `hostPort`, and report only such ports in `job.services.*.ports`.
//! The scheduler sees no conflict between two host ports that are bound to different addresses.

use std::net::Ipv4Addr;

use serde_json::Value;

use crate::{
    model::{digest::Digest, pod},
    text::json::Json,
};

/// Binds each host port that has no address of its own to a loopback address made from the pod's name.
pub fn isolate(pod: &mut Value, namespace: &str) {
    // Such a pod listens on the node's own addresses, so its conflicts are real.
    if pod["spec"]["hostNetwork"] == true {
        return;
    }
    let address = address(namespace, pod::name(pod));
    pod::for_each_container(pod, |container| {
        for port in container.items_mut("ports") {
            let is_host_port = port["hostPort"].as_u64().is_some_and(|number| number > 0);
            if is_host_port && matches!(port["hostIP"].text(), "" | "0.0.0.0") {
                *port.make(&["hostIP"]) = address.to_string().into();
            }
        }
    });
}

/// One of 16 million. It is never in 127.0.0.0/16, where the node's own services listen, nor the broadcast address.
fn address(namespace: &str, name: &str) -> Ipv4Addr {
    let bytes = Digest::of(&format!("{namespace}/{name}")).0.to_be_bytes();
    Ipv4Addr::new(127, bytes[0].clamp(1, 254), bytes[1], bytes[2])
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn isolated(namespace: &str, name: &str, host_network: bool) -> Value {
        let mut pod = json!({"metadata": {"name": name}, "spec": {"hostNetwork": host_network, "containers": [{"ports": [
            {"containerPort": 6379, "hostPort": 6379},
            {"containerPort": 80, "hostPort": 80, "hostIP": "0.0.0.0"},
            {"containerPort": 81, "hostPort": 81, "hostIP": "10.0.0.1"},
            {"containerPort": 82},
        ]}]}});
        isolate(&mut pod, namespace);
        let ports = pod["spec"]["containers"][0]["ports"].items().iter();
        ports.map(|port| port["hostIP"].clone()).collect()
    }

    #[test]
    fn only_host_ports_on_every_address_get_the_pods_own() {
        let own = "127.139.136.201";
        assert_eq!(
            isolated("ci", "a-workflow", false),
            json!([own, own, "10.0.0.1", null])
        );
        assert_ne!(isolated("ci", "b-workflow", false)[0], own);
        assert_ne!(isolated("other", "a-workflow", false)[0], own);
    }

    #[test]
    fn a_pod_on_the_nodes_network_keeps_its_ports() {
        assert_eq!(
            isolated("ci", "a-workflow", true),
            json!([null, "0.0.0.0", "10.0.0.1", null])
        );
    }
}
