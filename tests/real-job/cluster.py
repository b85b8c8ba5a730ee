"""The cluster of tests/bin/cluster, with its images, podtailor, and stand-ins for a disk provisioner and kube-proxy."""

import contextlib
import hashlib
import json
import os
import socket
import ssl
import subprocess
import sys
import threading
import time
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path

import images
import yaml

BIN = Path(__file__).resolve().parents[1] / "bin"
NODE = "10.250.0.1"
PATH = "PATH=/usr/local/bin:/usr/bin:/bin"


def background(work: Callable[..., object], *arguments: object) -> None:
    threading.Thread(target=work, args=arguments, daemon=True).start()


def output(*command: object, given: str | None = None) -> str:
    return subprocess.run(list(map(str, command)), input=given, text=True, check=True, stdout=subprocess.PIPE).stdout


def up(state: Path) -> None:
    subprocess.run([BIN / "cluster", "up", state], check=True, stdout=sys.stderr, env={**os.environ, "SNAPSHOTTER": "overlayfs"})


def relay(source: socket.socket, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)


class Cluster:
    """Works only inside the cluster's network namespace."""

    def __init__(self, state: Path) -> None:
        config = yaml.safe_load((state / "kubeconfig").read_text())
        self.state, self.server, self.token = state, config["clusters"][0]["cluster"]["server"], config["users"][0]["user"]["token"]
        self.tls = ssl.create_default_context(cafile=state / "pki/apiserver.crt")
        self.ctr = ["ctr", "-a", str(state / "containerd.sock"), "-n", "k8s.io", "images"]
        self.apply(
            {
                "apiVersion": "storage.k8s.io/v1",
                "kind": "StorageClass",
                "provisioner": "disk.example.com",
                "volumeBindingMode": "WaitForFirstConsumer",
                "metadata": {"name": "disk", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}},
            }
        )
        background(self.provision)
        background(self.route)

    def request(self, method: str, path: str, body: dict | None = None) -> urllib.request.Request:
        headers = {
            "authorization": f"Bearer {self.token}",
            "content-type": "application/merge-patch+json" if method == "PATCH" else "application/json",
        }
        return urllib.request.Request(self.server + path, json.dumps(body).encode() if body else None, headers, method=method)

    def call(self, method: str, path: str, body: dict | None = None) -> dict:
        """The object, or a Status if the request was refused."""
        try:
            return json.load(urllib.request.urlopen(self.request(method, path, body), context=self.tls))
        except urllib.error.HTTPError as refusal:
            return json.load(refusal)

    def watch(self, path: str, selector: str = "") -> Iterator[tuple[str, dict]]:
        for line in urllib.request.urlopen(
            self.request("GET", f"{path}?watch=true&resourceVersion=0&timeoutSeconds=86400&fieldSelector={selector}"), context=self.tls
        ):
            event = json.loads(line)
            assert event["type"] != "ERROR", event
            yield event["type"], event["object"]

    def apply(self, *objects: dict) -> None:
        output("kubectl", "apply", "--server-side", "-f", "-", given=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))

    def provision(self) -> None:
        """Gives each claim a folder, once the scheduler has chosen its node."""
        for _, claim in self.watch("/api/v1/persistentvolumeclaims"):
            folder = self.state / "disks" / claim["metadata"]["uid"]
            if "volume.kubernetes.io/storage-provisioner" in claim["metadata"].get("annotations", {}) and not folder.exists():
                folder.mkdir(parents=True)
                folder.chmod(0o777)
                self.call(
                    "POST",
                    "/api/v1/persistentvolumes",
                    {
                        "metadata": {"name": folder.name},
                        "spec": {
                            "accessModes": claim["spec"]["accessModes"],
                            "capacity": claim["spec"]["resources"]["requests"],
                            "hostPath": {"path": str(folder)},
                            "storageClassName": claim["spec"].get("storageClassName"),
                            "claimRef": {key: claim["metadata"][key] for key in ("namespace", "name", "uid")},
                        },
                    },
                )

    def route(self) -> None:
        """Makes the node answer at each Service's address."""
        for change, service in self.watch("/api/v1/services", "metadata.name!=kubernetes"):
            if change == "ADDED" and (address := service["spec"].get("clusterIP", "None")) != "None":
                output("ip", "address", "replace", f"{address}/32", "dev", "node")
                for port in service["spec"]["ports"]:
                    background(self.forward, socket.create_server((address, port["port"])), service["metadata"], port.get("name"))

    def forward(self, listener: socket.socket, service: dict, port_name: str | None) -> None:
        while True:
            client, _ = listener.accept()
            subsets = self.call("GET", "/api/v1/namespaces/{namespace}/endpoints/{name}".format(**service)).get("subsets", [])
            ready = [
                (a["ip"], p["port"]) for s in subsets for a in s.get("addresses", []) for p in s["ports"] if p.get("name") == port_name
            ]
            try:
                server = socket.create_connection(ready[0])
            except (IndexError, OSError):
                client.close()
                continue
            background(relay, client, server)
            background(relay, server, client)

    def load(self, name: str, layers: list[Path], **config: object) -> None:
        with subprocess.Popen(
            ["tar", "-C", self.state, "-c", *images.archive(self.state, name, layers, **config)], stdout=subprocess.PIPE
        ) as tar:
            subprocess.run(
                [*self.ctr, "import", "--snapshotter", "overlayfs", "-"], stdin=tar.stdout, stdout=subprocess.DEVNULL, check=True
            )

    def load_images(self, peers: Path, names: set[str]) -> None:
        """Unpacks the runner's image once, and makes each of the names mean the small base image."""
        if images.RUNNER not in output(*self.ctr, "list", "-q").split():
            base, runner = images.base_layer(self.state), images.runner_layer(self.state, peers)
            self.load(images.BASE, [base], Env=[PATH], Cmd=["sleep", "999999"])
            self.load(
                images.RUNNER, [base, runner], Env=[PATH, "ACTIONS_RUNNER_PRINT_LOG_TO_STDOUT=1"], User="1001:1001", WorkingDir=images.HOME
            )
            runner.unlink()
            output("sync", "--file-system", self.state)  # or the first job would share the disk with these writes
        if aliases := {images.full_name(name) for name in names} - {images.RUNNER, images.BASE}:
            output(*self.ctr, "tag", "--force", images.BASE, *aliases)

    def podtailor(self, binary: Path, chart: Path, settings: list[str], rules: Path | None) -> None:
        layer, tag = images.Layer(self.state / "podtailor.tar"), "b" + hashlib.sha256(binary.read_bytes()).hexdigest()[:12]
        layer.add("/podtailor", binary)
        self.load(f"docker.io/local/podtailor:{tag}", [layer.close()], User="65532:65532", Entrypoint=["/podtailor"], Cmd=["serve"])
        settings = ["image.repository=local/podtailor", f"image.tag={tag}", "runnerNamespaces={arc-runners}", *settings]
        output(
            "helm",
            "upgrade",
            "--install",
            "podtailor",
            chart,
            "-n",
            "podtailor",
            "--create-namespace",
            "--reset-values",
            "--wait",
            "--timeout=2m",
            *(f"--set={setting}" for setting in settings),
            *([f"--set-file=rules={rules}"] if rules else []),
        )
        time.sleep(2)  # for podtailor to read the rules, and the API server its webhooks
