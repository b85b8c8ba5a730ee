"""A small Kubernetes client, with watched copies of a kind."""

import http.client
import json
import re
import ssl
import threading
import time
from pathlib import Path

UNITS = {"m": 1e-3, "": 1, "k": 1e3, "M": 1e6, "G": 1e9, "Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40}


def quantity(text: str) -> float:
    [(number, unit)] = re.findall(r"([\d.]+)(\w*)", str(text))
    return float(number) * UNITS[unit]


def requested(pod: dict, resource: str) -> float:
    return sum(quantity(c.get("resources", {}).get("requests", {}).get(resource, 0)) for c in pod["spec"]["containers"])


def now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


def pod_path(pod: dict) -> str:
    return "/api/v1/namespaces/{namespace}/pods/{name}".format(**pod["metadata"])


class Api:
    def __init__(self, kubeconfig: Path) -> None:
        text = kubeconfig.read_text()
        self.port, self.token = int(re.findall(r"127.0.0.1:(\d+)", text)[0]), re.findall(r'token: "(\w+)"', text)[0]
        self.tls, self.kept = ssl._create_unverified_context(), threading.local()

    def open(self, method: str, path: str, body: dict | None = None, token: str | None = None) -> http.client.HTTPResponse:
        if time.time() > getattr(self.kept, "until", 0):  # the API server closes an idle connection after 90 s
            self.kept.connection, self.kept.until = http.client.HTTPSConnection("127.0.0.1", self.port, context=self.tls), time.time() + 60
        kind = "application/strategic-merge-patch+json" if method == "PATCH" else "application/json"
        self.kept.connection.request(
            method, path, body and json.dumps(body), {"authorization": f"Bearer {token or self.token}", "content-type": kind}
        )
        return self.kept.connection.getresponse()

    def call(self, method: str, path: str, body: dict | None = None, token: str | None = None) -> tuple[int, dict]:
        response = self.open(method, path, body, token)
        return response.status, json.loads(response.read())

    def watch(self, resource: str) -> dict[str, dict]:
        """The objects of a core kind by name, kept current."""
        objects: dict[str, dict] = {}

        def follow() -> None:
            for line in self.open("GET", f"/api/v1/{resource}?watch=true&resourceVersion=0&timeoutSeconds=86400"):
                event = json.loads(line)
                assert event["type"] != "ERROR", event
                name = event["object"]["metadata"]["name"]
                if event["type"] == "DELETED":
                    objects.pop(name, None)
                else:
                    objects[name] = event["object"]

        threading.Thread(target=follow, daemon=True).start()
        return objects
