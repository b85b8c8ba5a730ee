"""Renders ARC's scale set chart, and does for each job what ARC's controller and listener would."""

import copy
import json
import os
import random
import time
from pathlib import Path

import yaml
from github import GitHub
from images import HOME, RUNNER
from workflow import Job

from cluster import Cluster, background, output

NAMESPACE, GROUP = "arc-runners", "actions.github.com"
CORE, RUNNERS = f"/api/v1/namespaces/{NAMESPACE}", f"/apis/{GROUP}/v1alpha1/namespaces/{NAMESPACE}/ephemeralrunners"


def suffix() -> str:
    return "".join(random.choices("bcdfghjklmnpqrstvwxz2456789", k=5))


def owned_by(thing: dict) -> list[dict]:
    return [
        {
            "apiVersion": thing["apiVersion"],
            "kind": thing["kind"],
            "name": thing["metadata"]["name"],
            "uid": thing["metadata"]["uid"],
            "controller": True,
            "blockOwnerDeletion": True,
        }
    ]


class ScaleSet:
    def __init__(self, cluster: Cluster, peers: Path, mode: str, owner: str, env: list[str]) -> None:
        self.cluster, self.mode, charts = cluster, mode, peers / "src/arc/charts"
        if cluster.call("GET", f"/api/v1/namespaces/{NAMESPACE}")["kind"] == "Status":
            output("kubectl", "create", "-f", charts / "gha-runner-scale-set-controller/crds")
            output("kubectl", "wait", "--for=condition=Established", "crd", "--all")
            output("kubectl", "create", "namespace", NAMESPACE)
        claim = {"accessModes": ["ReadWriteOnce"], "storageClassName": "disk", "resources": {"requests": {"storage": "1Gi"}}}
        runner = {
            "name": "runner",
            "image": RUNNER,
            "command": [f"{HOME}/run.sh"],
            "env": [dict(zip(("name", "value"), pair.split("=", 1), strict=True)) for pair in env],
        }
        values = {
            "githubConfigUrl": f"https://github.example/{owner}",
            "githubConfigSecret": {"github_token": "example"},
            "controllerServiceAccount": {"name": "arc", "namespace": "arc-systems"},
            "template": {"spec": {"containers": [runner]}},
            **({} if mode == "plain" else {"containerMode": {"type": mode, "kubernetesModeWorkVolumeClaim": claim}}),
        }
        text = output("helm", "template", mode, charts / "gha-runner-scale-set", "-n", NAMESPACE, "-f", "-", given=json.dumps(values))
        objects = [thing for thing in yaml.safe_load_all(text) if thing]
        cluster.apply(*objects)
        self.set = next(thing for thing in objects if thing["kind"] == "AutoscalingRunnerSet")
        self.labels = {**self.set["metadata"]["labels"], "app.kubernetes.io/component": "runner", f"{GROUP}/organization": owner}
        self.prefix = f"{mode}-{suffix()}-runner-"

    def create_runner(self, name: str, github: GitHub) -> dict:
        spec = self.set["spec"]["template"]["spec"]
        annotations = {f"{GROUP}/patch-id": "1", f"{GROUP}/runner-group-name": "Default", f"{GROUP}/runner-scale-set-name": self.mode}
        runner = self.cluster.call(
            "POST",
            RUNNERS,
            {
                "apiVersion": f"{GROUP}/v1alpha1",
                "kind": "EphemeralRunner",
                "metadata": {"name": name, "labels": self.labels, "annotations": annotations},
                "spec": {
                    "runnerScaleSetId": 1,
                    "spec": spec,
                    **{key: self.set["spec"][key] for key in ("githubConfigUrl", "githubConfigSecret")},
                },
            },
        )
        self.cluster.call(
            "POST",
            f"{CORE}/secrets",
            {"metadata": {"name": name, "ownerReferences": owned_by(runner)}, "stringData": {"jitToken": github.address}},
        )
        spec = copy.deepcopy(spec)
        spec["containers"][0]["env"] = [
            *(spec["containers"][0].get("env") or []),
            {"name": "ACTIONS_RUNNER_INPUT_JITCONFIG", "valueFrom": {"secretKeyRef": {"name": name, "key": "jitToken"}}},
            {"name": "GITHUB_ACTIONS_RUNNER_EXTRA_USER_AGENT", "value": "actions-runner-controller/0.14.2"},
        ]
        labels = {**self.labels, "actions-ephemeral-runner": "True", "pod-template-hash": suffix()}
        return self.cluster.call(
            "POST",
            f"{CORE}/pods",
            {"metadata": {"name": name, "labels": labels, "annotations": annotations, "ownerReferences": owned_by(runner)}, "spec": spec},
        )

    def follow(self, name: str, moments: dict[str, float]) -> None:
        for change, pod in self.cluster.watch(f"{CORE}/pods", f"metadata.name={name}"):
            moments.setdefault({"ADDED": "created", "DELETED": "deleted"}.get(change) or pod["status"]["phase"].lower(), time.time())
            if change == "DELETED":
                return

    def run(self, job: Job, timeout: float) -> dict:
        name, deadline = self.prefix + suffix(), time.time() + timeout
        github = GitHub(job, name, with_containers=self.mode != "plain")
        moments: dict[str, float] = {}
        background(self.follow, f"{name}-workflow", moments)
        created = time.time()
        pod = self.create_runner(name, github)

        def alive() -> bool:
            return pod["kind"] == "Pod" and pod["status"]["phase"] in ("Pending", "Running") and time.time() < deadline

        while alive() and not github.assigned.wait(0.5):
            pod = self.cluster.call("GET", f"{CORE}/pods/{name}")
        if github.assigned.is_set():
            self.cluster.call(
                "PATCH",
                f"{RUNNERS}/{name}/status",
                {
                    "status": {
                        "phase": "Running",
                        "ready": True,
                        "runnerId": 1,
                        "runnerName": name,
                        "jobId": github.message["jobId"],
                        "jobRequestId": 1,
                        "jobRepositoryName": job.repository,
                        "jobWorkflowRef": job.workflow_ref,
                        "jobDisplayName": job.name,
                        "workflowRunId": github.run_id,
                    }
                },
            )
        while alive():
            time.sleep(0.5)
            pod = self.cluster.call("GET", f"{CORE}/pods/{name}")
        lost = {} if github.completion else {"runner_status": pod.get("message") or pod["status"]}
        if lost and github.assigned.is_set() and pod["kind"] == "Pod":
            lost["runner_log"] = output("kubectl", "logs", "-n", NAMESPACE, name, "-c", "runner", "--tail=60")
        self.cluster.call("DELETE", f"{RUNNERS}/{name}")
        self.cluster.call("DELETE", f"{CORE}/pods/{name}")
        github.shutdown()
        return {
            "job": job.name,
            "mode": self.mode,
            "runner_pod": name,
            "workflow_pod": f"{name}-workflow" if moments else None,
            "workflow_pod_seconds": {key: round(at - github.began, 2) for key, at in moments.copy().items() if key != "pending"},
            "seconds_to_runner": round(github.began - created, 2),
            "load": round(os.getloadavg()[0], 1),
            **github.result(),
            **lost,
        }
