"""Stands in for the kubelets and a disk provisioner. Nodes boot, and pods start, resize and stop; nothing runs."""

import time

from kube import Api, now, pod_path, quantity, requested

BOOT, START, RESIZE, STOP, DISK = 20, 2, 0.3, 0.5, 4  # seconds
ZONE = "topology.kubernetes.io/zone"


class Nodes:
    def __init__(self, api: Api) -> None:
        self.api, self.nodes, self.pods, self.claims = api, api.watch("nodes"), api.watch("pods"), api.watch("persistentvolumeclaims")
        self.first_seen: dict[tuple, float] = {}
        self.done: set[tuple] = set()
        self.admitted: set[str] = set()

    def due(self, seconds: float, thing: dict, *what: object) -> bool:
        """True once, `seconds` after it was first asked."""
        key = (thing["metadata"]["uid"], *what)
        if key in self.done or time.time() - self.first_seen.setdefault(key, time.time()) < seconds:
            return False
        self.done.add(key)
        return True

    def tick(self) -> None:
        for node in list(self.nodes.values()):
            self.boot(node)
        for claim in list(self.claims.values()):
            self.provision(claim)
        for pod in list(self.pods.values()):
            if "nodeName" in pod["spec"]:
                self.run(pod)

    def boot(self, node: dict) -> None:
        name = node["metadata"]["name"]
        path = f"/api/v1/nodes/{name}"
        if self.due(0, node, "label"):
            self.api.call("PATCH", path, {"metadata": {"labels": {"kubernetes.io/hostname": name}}})
        if self.due(0 if name.startswith("system") else BOOT, node, "boot"):
            ready = {"type": "Ready", "status": "True", "lastHeartbeatTime": now(), "lastTransitionTime": now()}
            self.api.call("PATCH", path + "/status", {"status": {"conditions": [ready], "capacity": node["status"]["allocatable"]}})
        taints = node["spec"].get("taints", [])
        kept = [taint for taint in taints if taint["key"] != "node.kubernetes.io/not-ready"]
        if kept != taints and (node["metadata"]["uid"], "boot") in self.done:
            self.api.call("PATCH", path, {"metadata": {"resourceVersion": node["metadata"]["resourceVersion"]}, "spec": {"taints": kept}})

    def provision(self, claim: dict) -> None:
        meta = claim["metadata"]
        node = self.nodes.get(meta.get("annotations", {}).get("volume.kubernetes.io/selected-node"))
        if node and self.due(DISK, claim):
            zone = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": [node["metadata"]["labels"][ZONE]]}]}
            self.api.call(
                "POST",
                "/api/v1/persistentvolumes",
                {
                    "metadata": {"name": f"pv-{meta['uid']}"},
                    "spec": {
                        "accessModes": claim["spec"]["accessModes"],
                        "capacity": claim["spec"]["resources"]["requests"],
                        "storageClassName": "disk",
                        "claimRef": {key: meta[key] for key in ("name", "namespace", "uid")},
                        "csi": {"driver": "disk.example.com", "volumeHandle": meta["uid"]},
                        "nodeAffinity": {"required": {"nodeSelectorTerms": [zone]}},
                    },
                },
            )

    def run(self, pod: dict) -> None:
        path, phase = pod_path(pod), pod["status"]["phase"]
        if "deletionTimestamp" in pod["metadata"] or pod["spec"]["nodeName"] not in self.nodes:
            if self.due(STOP, pod, "stop"):
                self.api.call("DELETE", path, {"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}})
            return
        if self.due(0, pod, "admit"):
            if lacking := self.lacking(pod):
                self.api.call("PATCH", path + "/status", {"status": {"phase": "Failed", "reason": f"OutOf{lacking}"}})
            else:
                self.admitted.add(pod["metadata"]["uid"])
        if pod["metadata"]["uid"] in self.admitted and phase in ("Pending", "Running"):
            sizes = str([c["resources"] for c in pod["spec"]["containers"]])
            if self.due(START if phase == "Pending" else RESIZE, pod, sizes):
                self.report(pod, "Running", {"running": {"startedAt": now()}})

    def lacking(self, pod: dict) -> str | None:
        node = pod["spec"]["nodeName"]
        others = [
            p
            for p in list(self.pods.values())
            if p["spec"].get("nodeName") == node
            and p["metadata"]["uid"] in self.admitted
            and p["status"]["phase"] in ("Pending", "Running")
        ]
        room = self.nodes[node]["status"]["allocatable"]
        return next((r for r in ("cpu", "memory") if sum(requested(p, r) for p in [pod, *others]) > quantity(room[r]) + 1e-6), None)

    def report(self, pod: dict, phase: str, state: dict) -> None:
        running = phase == "Running"
        self.api.call(
            "PATCH",
            pod_path(pod) + "/status",
            {
                "status": {
                    "phase": phase,
                    "startTime": pod["status"].get("startTime", now()),
                    "observedGeneration": pod["metadata"]["generation"],
                    "conditions": [{"type": "Ready", "status": str(running), "lastTransitionTime": now()}],
                    "containerStatuses": [
                        {
                            "name": c["name"],
                            "image": c["image"],
                            "imageID": "",
                            "ready": running,
                            "restartCount": 0,
                            "state": state,
                            "resources": c["resources"],
                            "allocatedResources": c["resources"].get("requests", {}),
                        }
                        for c in pod["spec"]["containers"]
                    ],
                }
            },
        )
