"""Turns a job, as a workflow file has it, into the message that GitHub sends to a runner."""

import re
import uuid
from dataclasses import dataclass
from pathlib import Path

import yaml

NO_IMAGES = ("127.0.0.1", 5000)  # a registry that has nothing


def template(value: object) -> object:
    if isinstance(value, dict):
        return {"type": 2, "map": [{"Key": key, "Value": template(item)} for key, item in value.items()]}
    if isinstance(value, list):
        return {"type": 1, "seq": [template(item) for item in value]}
    return str(value).lower() if isinstance(value, bool) else str(value)


def context(value: object) -> object:
    return {"t": 2, "d": [{"k": key, "v": context(item)} for key, item in value.items()]} if isinstance(value, dict) else value


def step_message(number: int, step: dict) -> dict:
    uses, inputs, name = step.get("uses", ""), step.get("with", {}), step.get("id", f"__step_{number}")
    if not uses:
        reference, inputs = {"type": "script"}, {"script": step["run"], **({"shell": step["shell"]} if "shell" in step else {})}
    elif uses.startswith("docker://"):
        reference = {"type": "containerRegistry", "image": uses.removeprefix("docker://")}
    else:
        repository, _, ref = uses.partition("@")
        reference = {"type": "repository", "repositoryType": "GitHub", "name": repository, "ref": ref}
    condition = step.get("if", "true")
    return {
        "type": "action",
        "id": str(uuid.uuid4()),
        "name": name,
        "contextName": name,
        "displayNameToken": step.get("name"),
        "reference": reference,
        "condition": condition if re.search(r"(always|failure|cancelled|success)\(", condition) else f"success() && ({condition})",
        "inputs": template(inputs),
        "environment": template(step.get("env", {})),
    }


@dataclass
class Job:
    file: Path
    repository: str
    ref: str
    event: str

    def __post_init__(self) -> None:
        self.spec: dict = yaml.safe_load(self.file.read_text())
        self.name: str = self.spec.get("name", self.file.stem)
        self.workflow_ref = f"{self.repository}/.github/workflows/ci.yml@{self.ref}"

    def images(self) -> set[str]:
        """The images that the node must have."""
        containers = filter(None, [self.spec.get("container"), *self.spec.get("services", {}).values()])
        names = {c if isinstance(c, str) else c["image"] for c in containers}
        names |= {s["uses"].removeprefix("docker://") for s in self.spec["steps"] if s.get("uses", "").startswith("docker://")}
        names = {name for name in names if not name.startswith(f"{NO_IMAGES[0]}:{NO_IMAGES[1]}/")}
        if untagged := [name for name in names if not re.search(r":(?!latest$)[\w.-]+$", name)]:
            raise SystemExit(f"{self.file}: give {untagged[0]} a tag other than latest, or the kubelet will try to pull it")
        return names

    def message(self, address: str, run_id: int, with_containers: bool) -> dict:
        variables = {
            "system.github.results_endpoint": address,
            "system.github.launch_endpoint": address,
            "system.github.job": self.file.stem,
            "system.github.token": "placeholder-token",
            "system.culture": "en-US",
            "DistributedTask.AllowRunnerContainerHooks": "true",
            "DistributedTask.UploadStepSummary": "true",
        }
        github = {
            "repository": self.repository,
            "repository_owner": self.repository.split("/")[0],
            "ref": self.ref,
            "event_name": self.event,
            "event": {},
            "sha": "1" * 40,
            "actor": "octocat",
            "run_id": str(run_id),
            "run_number": "1",
            "run_attempt": "1",
            "ref_protected": False,
            "workflow": "CI",
            "workflow_ref": self.workflow_ref,
            "server_url": address,
            "api_url": address,
        }
        containers = {"jobContainer": "container", "jobServiceContainers": "services"} if with_containers else {}
        return {
            "messageType": "RunnerJobRequest",
            "jobId": str(uuid.uuid4()),
            "jobName": self.file.stem,
            "jobDisplayName": self.name,
            "requestId": 1,
            "plan": {"planId": str(uuid.uuid4()), "planType": "actions", "version": 12},
            "timeline": {"id": str(uuid.uuid4())},
            "resources": {
                "endpoints": [
                    {
                        "name": "SystemVssConnection",
                        "url": address,
                        "data": {},
                        "authorization": {"scheme": "OAuth", "parameters": {"AccessToken": "placeholder-token"}},
                    }
                ]
            },
            "variables": {name: {"value": value} for name, value in variables.items()},
            "contextData": {"github": context(github)},
            "environmentVariables": [template(self.spec.get("env", {}))],
            "steps": [step_message(*step) for step in enumerate(self.spec["steps"])],
            **{field: template(self.spec[key]) for field, key in containers.items() if key in self.spec},
        }
