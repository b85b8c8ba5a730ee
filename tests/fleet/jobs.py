"""Stands in for the runner program and the container hooks of 0.7: a runner takes a job and makes its workflow pod."""

import threading
import time
from dataclasses import dataclass

from github import GitHub
from kube import pod_path
from nodes import Nodes

SET_UP, PATIENCE = 2, 120  # seconds: from taking a job to the hook, and until the hook gives up, which really takes 600


@dataclass
class Job:
    number: int
    arrives: float
    lasts: float
    queued: float | None = None
    runner: dict | None = None
    started: float | None = None
    outcome: str | None = None
    had_facts: bool = False


class Runners:
    def __init__(self, nodes: Nodes, github: GitHub, jobs: list[Job]) -> None:
        self.nodes, self.api, self.github, self.jobs = nodes, nodes.api, github, jobs
        self.used: set[str] = set()

    def idle(self) -> list[dict]:
        return [
            pod
            for name, pod in list(self.nodes.pods.items())
            if name in self.github.runners
            and pod["status"]["phase"] == "Running"
            and pod["metadata"]["uid"] not in self.used
            and "deletionTimestamp" not in pod["metadata"]
        ]

    def tick(self, elapsed: float) -> None:
        for job in self.jobs:
            if job.queued is None and job.arrives <= elapsed:
                job.queued = time.time()
                self.github.tell("JobAssigned", runnerRequestId=job.number)
        for job, runner in zip([job for job in self.jobs if job.queued and not job.runner], self.idle(), strict=False):
            job.runner = runner
            self.used.add(runner["metadata"]["uid"])
            threading.Thread(target=self.take, args=(job, runner), daemon=True).start()

    def take(self, job: Job, runner: dict) -> None:
        name = runner["metadata"]["name"]
        facts = {
            "runnerId": self.github.runners.get(name, 0),
            "runnerName": name,
            "runnerRequestId": job.number,
            "jobId": str(job.number),
            "ownerName": "acme",
            "repositoryName": "app",
            "workflowRunId": job.number,
            "jobDisplayName": "build",
            "jobWorkflowRef": "acme/app/.github/workflows/ci.yml@refs/heads/main",
        }
        self.github.busy.add(facts["runnerId"])
        self.github.tell("JobStarted", **facts)
        time.sleep(SET_UP)
        outcome = self.work(job, runner)
        self.api.call("DELETE", pod_path(runner) + "-workflow")
        time.sleep(1)
        self.github.busy.discard(facts["runnerId"])
        self.github.tell("JobCompleted", result="succeeded", **facts)
        if self.alive(runner):
            self.nodes.report(self.nodes.pods[name], "Succeeded", {"terminated": {"exitCode": 0, "reason": "Completed"}})
        job.outcome = outcome

    def alive(self, pod: dict) -> bool:
        meta = self.nodes.pods.get(pod["metadata"]["name"], {}).get("metadata", {})
        return meta.get("uid") == pod["metadata"]["uid"] and "deletionTimestamp" not in meta

    def work(self, job: Job, runner: dict) -> str:
        meta, spec = runner["metadata"], runner["spec"]
        namespace = f"/api/v1/namespaces/{meta['namespace']}"
        status, grant = self.api.call(
            "POST",
            f"{namespace}/serviceaccounts/{spec['serviceAccountName']}/token",
            {"spec": {"boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": meta["name"], "uid": meta["uid"]}}},
        )
        if status != 201:
            return "runner evicted"
        status, pod = self.api.call(
            "POST",
            f"{namespace}/pods",
            token=grant["status"]["token"],
            body={
                "metadata": {"name": f"{meta['name']}-workflow", "labels": {"runner-pod": meta["name"]}},
                "spec": {
                    "nodeName": spec["nodeName"],
                    "restartPolicy": "Never",
                    "volumes": [{"name": "work", "persistentVolumeClaim": {"claimName": f"{meta['name']}-work"}}],
                    "containers": [{"name": "job", "image": "node:22", "volumeMounts": [{"name": "work", "mountPath": "/__w"}]}],
                },
            },
        )
        if status != 201:
            return "refused"
        job.had_facts = pod["metadata"]["labels"].get("repository") == "app"
        created = time.time()
        while not job.started or time.time() < job.started + job.lasts:
            time.sleep(0.2)
            state = self.nodes.pods.get(pod["metadata"]["name"], pod)["status"]
            if not self.alive(runner) or (time.time() > created + 2 and not self.alive(pod)):
                return "evicted"
            if state["phase"] == "Failed":
                return state["reason"]
            if state["phase"] == "Running":
                job.started = job.started or time.time()
            elif time.time() > created + PATIENCE:
                return "never placed"
        return "finished"
