"""Stands in for GitHub for one job: hands it out, serves its actions, and keeps what the worker uploads."""

import io
import json
import random
import struct
import tarfile
import threading
import time
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from workflow import NO_IMAGES, Job

from cluster import NODE, background


def moment(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def respond(self) -> None:
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        answer = self.server.answer(self.path.partition("?")[0], body) if isinstance(self.server, GitHub) else None
        data = answer if isinstance(answer, bytes) else json.dumps(answer).encode()
        self.send_response(404 if answer is None else 200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data * (self.command != "HEAD"))

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = respond

    def log_message(self, *_: object) -> None:
        pass


def serve_empty_registry() -> None:
    background(ThreadingHTTPServer(NO_IMAGES, Handler).serve_forever)


class GitHub(ThreadingHTTPServer):
    def __init__(self, job: Job, runner: str, with_containers: bool) -> None:
        super().__init__((NODE, 0), Handler)
        self.job, self.runner, self.address, self.run_id = (
            job,
            runner,
            f"http://{NODE}:{self.server_port}/",
            random.randrange(10**10, 2 * 10**10),
        )
        self.message = job.message(self.address, self.run_id, with_containers)
        self.assigned, self.began = threading.Event(), 0.0
        self.uploads = {"GetJobLogsSignedBlobURL": b"", "GetStepSummarySignedBlobURL": b""}
        self.completion: dict = {}
        background(self.serve_forever)

    def handle_error(self, *_: object) -> None:
        """A runner that ends resets its connections, which is no fault."""

    def answer(self, path: str, body: bytes) -> bytes | dict | None:
        last = path.rpartition("/")[2]
        if path == "/settings":
            return {
                "agentId": 1,
                "agentName": self.runner,
                "poolId": 1,
                "poolName": "Default",
                "ephemeral": True,
                "serverUrl": self.address,
                "gitHubUrl": self.address,
                "workFolder": "_work",
            }
        if path == "/job":
            text, self.began = json.dumps(self.message).encode("utf-16-le"), time.time()
            self.assigned.set()
            return struct.pack("<ii", 1, len(text)) + text  # the kind of message, and its length
        if path.endswith("/runnerresolve/actions"):
            return {
                "actions": {
                    f"{a['action']}@{a['version']}": {
                        "name": a["action"],
                        "resolved_name": a["action"],
                        "version": a["version"],
                        "resolved_sha": "2" * 40,
                        "tar_url": f"{self.address}tarball/{a['action']}",
                    }
                    for a in json.loads(body)["actions"]
                }
            }
        if path.startswith("/tarball/"):
            if not (folder := self.job.file.parent / "actions" / last).is_dir():
                return None
            with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as tar:
                tar.add(folder, last)
            return packed.getvalue()
        if path.startswith("/blob/") and last in self.uploads:
            self.uploads[last] += body
        if last == "completejob":
            self.completion = json.loads(body)
        blob = f"{self.address}blob/{last}?signed=1"
        return {
            "ok": True,
            "logs_url": blob,
            "summary_url": blob,
            "soft_size_limit": 10**8,
            "blob_storage_type": "BLOB_STORAGE_TYPE_UNSPECIFIED",
        }

    def result(self) -> dict:
        steps = sorted(self.completion.get("stepResults", []), key=lambda step: moment(step["started_at"]))
        authors = {step["id"] for step in self.message["steps"]}
        first = [moment(step["started_at"]) for step in steps if step["external_id"] in authors and step["conclusion"] != "skipped"]
        notes = [(step["name"], note) for step in steps for note in step.get("annotations", [])] + [
            (None, note) for note in self.completion.get("annotations", [])
        ]
        log, summary = (upload.decode(errors="replace").replace("\ufeff", "") for upload in self.uploads.values())
        return {
            "conclusion": self.completion.get("conclusion", "lost"),
            "seconds_to_first_step": round(first[0] - self.began, 2) if first else None,
            "steps": [
                {"name": s["name"], "conclusion": s["conclusion"], "seconds": round(moment(s["completed_at"]) - moment(s["started_at"]), 2)}
                for s in steps
            ],
            "annotations": [{"step": step, "level": note["level"], "message": note["message"]} for step, note in notes],
            "summary": summary,
            "log": log,
        }
