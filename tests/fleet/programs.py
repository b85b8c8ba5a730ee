"""Starts the real programs: a control plane, ARC, an autoscaler and podtailor."""

import base64
import json
import os
import subprocess
import time
from pathlib import Path

import yaml
from kube import Api
from nodes import ZONE

TESTS = Path(__file__).resolve().parents[1]
PROTECT = {"karpenter.sh/do-not-disrupt": "true"}


def core(kind: str, name: str, namespace: str | None = None, **rest: object) -> dict:
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name, **({"namespace": namespace} if namespace else {})}, **rest}


def node(name: str, cpu: int, **labels: str) -> dict:
    room = {"cpu": f"{cpu * 1000 - 100}m", "memory": f"{cpu * 4}Gi", "pods": "110"}
    labels = {"kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64", ZONE: "test-zone-a", **labels}
    return {
        **core("Node", name),
        "metadata": {"name": name, "labels": labels},
        "spec": {},
        "status": {"capacity": room, "allocatable": room},
    }


class Programs:
    def __init__(self, peers: Path, logs: Path) -> None:
        self.peers, self.logs, self.kubeconfig = peers, logs, logs / "kubeconfig"
        self.started: list[subprocess.Popen] = []
        subprocess.run([TESTS / "bin/control-plane", "up", logs, "scheduler", "controller-manager"], check=True, stdout=subprocess.DEVNULL)
        os.environ["KUBECONFIG"] = str(self.kubeconfig)
        self.api = Api(self.kubeconfig)
        self.apply(*(core("Namespace", name) for name in ("podtailor", "arc-systems", "arc-runners")))

    def stop(self) -> None:
        for process in self.started:
            process.kill()
        subprocess.run([TESTS / "bin/control-plane", "down", self.logs], check=False)

    def check(self) -> None:
        for process in self.started:
            if process.poll() is not None:
                raise SystemExit(f"{process.args!r} has ended: see its log in {self.logs}")

    def start(self, name: str, *command: object, **env: str) -> None:
        with (self.logs / f"{name}.log").open("w") as log:
            self.started.append(subprocess.Popen(list(map(str, command)), env={**os.environ, **env}, stdout=log, stderr=subprocess.STDOUT))

    def kubectl(self, *words: object, given: str | None = None) -> str:
        return subprocess.run(["kubectl", *map(str, words)], input=given, text=True, check=True, stdout=subprocess.PIPE).stdout

    def apply(self, *objects: dict) -> None:
        self.kubectl("apply", "--server-side", "-f", "-", given=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))

    def define(self, folder: str) -> None:
        self.kubectl("apply", "--server-side", "-f", self.peers / folder)
        self.kubectl("wait", "--for=condition=Established", "crd", "--all")

    def render(self, release: str, chart: Path, namespace: str, values: dict) -> list[dict]:
        text = subprocess.check_output(
            ["helm", "template", release, chart, "-n", namespace, "--no-hooks", "-f", "-"], input=json.dumps(values), text=True
        )
        return [thing for thing in yaml.safe_load_all(text) if thing]

    def arc(self, github: str, cpu: str, memory: str, annotations: dict, min_runners: int) -> None:
        self.define("src/arc/charts/gha-runner-scale-set-controller/crds")
        system = node("system", 1)
        system["status"]["allocatable"] = {**system["status"]["allocatable"], "cpu": "100m"}  # room for the listener alone
        self.apply(
            system,
            {
                **core("StorageClass", "disk"),
                "apiVersion": "storage.k8s.io/v1",
                "provisioner": "disk.example.com",
                "volumeBindingMode": "WaitForFirstConsumer",
            },
        )
        chart = self.peers / "src/arc/charts/gha-runner-scale-set"
        self.start(
            "arc",
            self.peers / "bin/arc",
            "--auto-scaling-runner-set-only",
            "--metrics-addr=0",
            "--listener-metrics-addr=0",
            "--port=0",
            "--log-level=info",
            CONTROLLER_MANAGER_POD_NAMESPACE="arc-systems",
            CONTROLLER_MANAGER_CONTAINER_IMAGE="listener",
        )
        objects = self.render(
            "linux",
            chart,
            "arc-runners",
            {
                "githubConfigUrl": f"{github}/acme",
                "githubConfigSecret": {"github_token": "example"},
                "minRunners": min_runners,
                "controllerServiceAccount": {"name": "arc", "namespace": "arc-systems"},
                "containerMode": {
                    "type": "kubernetes",
                    "kubernetesModeWorkVolumeClaim": {
                        "accessModes": ["ReadWriteOnce"],
                        "storageClassName": "disk",
                        "resources": {"requests": {"storage": "1Gi"}},
                    },
                },
                "template": {
                    "metadata": {"labels": {"team": "ci"}, "annotations": annotations},
                    "spec": {
                        "containers": [{"name": "runner", "image": "runner", "resources": {"requests": {"cpu": cpu, "memory": memory}}}]
                    },
                },
            },
        )
        for thing in objects:  # ARC deletes a scale set of another version than its own, which is "NA" where none was stamped in
            thing["metadata"]["labels"]["app.kubernetes.io/version"] = "NA"
        self.apply(*objects)

    def listener(self) -> None:
        """The listener reads its credentials only where a pod would, so this process has a mount namespace of its own."""
        for _ in range(120):
            secrets = self.api.call("GET", "/api/v1/namespaces/arc-systems/secrets")[1]["items"]
            if configs := [s["data"]["config.json"] for s in secrets if "config.json" in s.get("data", {})]:
                break
            time.sleep(0.5)
        else:
            raise SystemExit(f"ARC made no listener: see {self.logs}/arc.log")
        latest = self.kubectl("get", "ephemeralrunnersets", "-n", "arc-runners", "-o", "jsonpath={.items[0].metadata.name}")
        (self.logs / "listener.json").write_text(
            json.dumps({**json.loads(base64.b64decode(configs[0])), "ephemeral_runner_set_name": latest})
        )
        subprocess.run(["mount", "-t", "tmpfs", "tmpfs", "/var/run"], check=True)
        account = Path("/var/run/secrets/kubernetes.io/serviceaccount")
        account.mkdir(parents=True)
        (account / "token").write_text(self.api.token)
        (account / "ca.crt").write_bytes((self.logs / "pki/apiserver.crt").read_bytes())
        self.start(
            "listener",
            self.peers / "bin/ghalistener",
            LISTENER_CONFIG_PATH=str(self.logs / "listener.json"),
            KUBERNETES_SERVICE_HOST="127.0.0.1",
            KUBERNETES_SERVICE_PORT=str(self.api.port),
        )

    def karpenter(self, cpu: int) -> None:
        self.define("src/karpenter/pkg/apis/crds")
        self.define("src/karpenter/kwok/apis/crds")
        wanted = {
            "node.kubernetes.io/instance-type": f"s-{cpu}x-amd64-linux",
            "kubernetes.io/os": "linux",
            "karpenter.sh/capacity-type": "on-demand",
            ZONE: "test-zone-a",
        }
        self.apply(
            {**core("KWOKNodeClass", "default"), "apiVersion": "karpenter.kwok.sh/v1alpha1"},
            {
                **core("NodePool", "ci"),
                "apiVersion": "karpenter.sh/v1",
                "spec": {
                    "disruption": {
                        "consolidationPolicy": "WhenEmptyOrUnderutilized",
                        "consolidateAfter": "30s",
                        "budgets": [{"nodes": "100%"}],
                    },
                    "template": {
                        "spec": {
                            "nodeClassRef": {"group": "karpenter.kwok.sh", "kind": "KWOKNodeClass", "name": "default"},
                            "requirements": [{"key": key, "operator": "In", "values": [value]} for key, value in wanted.items()],
                        }
                    },
                },
            },
        )
        self.start("karpenter", self.peers / "bin/karpenter", "--disable-leader-election", SYSTEM_NAMESPACE="kube-system")

    def cluster_autoscaler(self, cpu: int) -> None:
        config = {
            "apiVersion": "v1alpha1",
            "readNodesFrom": "configmap",
            "nodegroups": {"fromNodeLabelKey": "pool"},
            "nodes": {"skipTaint": True},
            "configmap": {"name": "kwok-provider-templates"},
        }
        template = node("ci", cpu, pool="ci")
        template["metadata"]["annotations"] = {"cluster-autoscaler.kwok.nodegroup/max-count": "200"}
        templates = {"apiVersion": "v1", "kind": "List", "items": [template]}
        self.apply(
            core("ConfigMap", "kwok-provider-config", "default", data={"config": yaml.dump(config)}),
            core("ConfigMap", "kwok-provider-templates", "default", data={"templates": yaml.dump(templates)}),
        )
        self.start(
            "cluster-autoscaler",
            self.peers / "bin/cluster-autoscaler",
            "--cloud-provider=kwok",
            f"--kubeconfig={self.kubeconfig}",
            "--leader-elect=false",
            "--address=127.0.0.1:8085",
            "--scale-down-unneeded-time=30s",
            "--scale-down-delay-after-add=30s",
            "--unremovable-node-recheck-timeout=10s",
            "--v=1",
            KWOK_PROVIDER_MODE="local",
            POD_NAMESPACE="default",
        )

    def fixed(self, cpu: int) -> None:
        self.apply(*(node(f"node-{number}", cpu) for number in range(3)))

    def podtailor(self, binary: Path, chart: Path, rules: list[dict]) -> None:
        """The chart's objects, flags and grants, with its one pod replaced by a process."""
        objects = self.render("podtailor", chart, "podtailor", {"headroom": {"enabled": True}, "runnerNamespaces": ["arc-runners"]})
        webhooks = [o for o in objects if o["kind"] == "MutatingWebhookConfiguration"]
        others = [o for o in objects if o["kind"] not in ("Deployment", "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")]
        self.apply(*sorted(others, key=lambda o: o["kind"] != "Namespace"))
        self.rules(rules)
        key, certificate, own = self.logs / "tls.key", self.logs / "tls.crt", self.logs / "podtailor.kubeconfig"
        subprocess.run(
            [
                "openssl",
                *["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=podtailor", "-addext", "subjectAltName=IP:127.0.0.1"],
                "-keyout",
                key,
                "-out",
                certificate,
            ],
            check=True,
            capture_output=True,
        )
        own.write_text(
            self.kubeconfig.read_text().replace(self.api.token, self.kubectl("create", "token", "podtailor", "-n", "podtailor").strip())
        )
        self.start(
            "podtailor",
            binary,
            "serve",
            "--listen=127.0.0.1:8443",
            "--admin-listen=127.0.0.1:8444",
            f"--tls-cert={certificate}",
            f"--tls-key={key}",
            "--namespace=podtailor",
            "--headroom",
            "--runner-namespace=arc-runners",
            KUBECONFIG=str(own),
        )
        for hook in webhooks[0]["webhooks"]:
            hook["clientConfig"] = {
                "url": "https://127.0.0.1:8443" + hook["clientConfig"]["service"]["path"],
                "caBundle": base64.b64encode(certificate.read_bytes()).decode(),
            }
        self.apply(*webhooks)

    def rules(self, rules: list[dict]) -> None:
        config = core("ConfigMap", "rules", "podtailor", data={"rules.yaml": yaml.dump({"rules": rules})})
        config["metadata"]["labels"] = {"podtailor.dev/rules": "true"}
        self.apply(config)
