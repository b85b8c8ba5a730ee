"""Stands in for GitHub: as much of the Actions service as ARC's controller and listener call, for one scale set."""

import base64
import itertools
import json
import queue
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SCALE_SET = {"id": 1, "name": "linux", "runnerGroupId": 1, "runnerGroupName": "Default"}


class GitHub:
    def __init__(self) -> None:
        self.assigned, self.ids = 0, itertools.count(1)
        self.messages: queue.Queue[dict] = queue.Queue()
        self.runners: dict[str, int] = {}
        self.busy: set[int] = set()
        github = self

        class Handler(BaseHTTPRequestHandler):
            def handle_call(self) -> None:
                body = self.rfile.read(int(self.headers.get("content-length", 0)))
                status, answer = github.answer(self.command, self.path.split("?")[0].rstrip("/"), body)
                self.send_response(status)
                self.send_header("content-type", "application/json")
                self.end_headers()
                self.wfile.write(json.dumps(answer).encode() if answer is not None else b"")

            do_GET = do_POST = do_PATCH = do_DELETE = handle_call

            def log_message(self, *_: object) -> None:
                pass

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()

    def tell(self, kind: str, **fields: object) -> None:
        self.assigned += {"JobAssigned": 1, "JobCompleted": -1}.get(kind, 0)
        self.messages.put({"messageType": kind, **fields})

    def answer(self, method: str, path: str, body: bytes) -> tuple[int, dict | None]:
        last = path.rsplit("/", 1)[-1]
        if method == "DELETE":
            if "/agents/" in path and int(last) in self.busy:
                return 400, {"typeName": "JobStillRunningException", "message": "the runner has a job"}
            if "/agents/" in path:
                self.runners = {name: number for name, number in self.runners.items() if number != int(last)}
            return 204, None
        if last == "registration-token":
            return 201, {"token": "example"}
        if last == "runner-registration":
            parts = ({"alg": "HS256", "typ": "JWT"}, {"exp": int(time.time()) + 86400}, "unsigned")
            return 200, {
                "url": self.url,
                "token": ".".join(base64.urlsafe_b64encode(json.dumps(p).encode()).decode().rstrip("=") for p in parts),
            }
        if last == "generatejitconfig":
            name, number = json.loads(body)["name"], next(self.ids)
            self.runners[name] = number
            return 200, {"runner": {"id": number, "name": name, "runnerScaleSetId": 1}, "encodedJITConfig": "example"}
        if last == "sessions":
            return 200, {
                "sessionId": str(uuid.uuid4()),
                "messageQueueUrl": f"{self.url}/queue",
                "messageQueueAccessToken": "example",
                "statistics": {"totalAssignedJobs": self.assigned},
            }
        if last == "queue":
            return self.next_message()
        if method == "GET" and last in ("runnerscalesets", "agents"):
            return 200, {"count": 0, "value": []}
        return (200, SCALE_SET) if "runnerscalesets" in path else (404, {})

    def next_message(self) -> tuple[int, dict | None]:
        try:
            batch = [self.messages.get(timeout=20)]
        except queue.Empty:
            return 202, None
        time.sleep(0.2)
        batch += [self.messages.get() for _ in range(self.messages.qsize())]
        return 200, {
            "messageId": next(self.ids),
            "messageType": "RunnerScaleSetJobMessages",
            "statistics": {"totalAssignedJobs": self.assigned},
            "body": json.dumps(batch),
        }
