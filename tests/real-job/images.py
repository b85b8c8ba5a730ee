"""Packs programs that are already on the machine into images. Nothing is fetched or compiled."""

import hashlib
import io
import json
import random
import re
import shutil
import subprocess
import tarfile
from pathlib import Path, PurePosixPath

RUNNER = "ghcr.io/actions/actions-runner:2.324.0"
BASE = "docker.io/local/base:1"
HOME = "/home/runner"
NODES = ["node20", "node20_alpine", "node24", "node24_alpine"]
FILLER_FILES, FILLER_BYTES = 9000, 11_500  # with four copies of node, about 500 MB
# The hooks spend their time in these programs, so they are the machine's own and not busybox's.
TOOLS = ["sh", "bash", "mv", "cp", "tar", "find", "stat", "chmod"]
WORKER_LIBRARIES = ["libicu*.so.??", "libssl.so.3", "libcrypto.so.3", "libz.so.1", "libstdc++.so.6", "libgcc_s.so.1"]

# Stands in for Runner.Listener: it waits for one job, and pipes it to the worker, which exits with 100 plus the job's result.
RUN_SH = """#!/bin/sh
address=$ACTIONS_RUNNER_INPUT_JITCONFIG
unset ACTIONS_RUNNER_INPUT_JITCONFIG
cd /home/runner
wget -qO .runner "${address}settings" && wget -qO .job "${address}job" || exit 1
cat .job | bin/Runner.Worker spawnclient 3 4 3<&0 4>&1
[ $(($? / 10)) = 10 ]
"""


def program(name: str) -> Path:
    if not (found := shutil.which(name)):
        raise SystemExit(f"{name} must be on PATH")
    return Path(found)


class Layer:
    """A tar file. Whatever is under the runner's home belongs to the runner."""

    def __init__(self, path: Path) -> None:
        self.path, self.tar, self.names = path, tarfile.TarFile(path, "w", format=tarfile.GNU_FORMAT), {"/"}

    def add(self, name: str, content: bytes | Path = b"", mode: int = 0o755, kind: bytes = tarfile.REGTYPE, target: str = "") -> None:
        if name in self.names:
            return
        self.add(str(PurePosixPath(name).parent), kind=tarfile.DIRTYPE)
        self.names.add(name)
        data = content.read_bytes() if isinstance(content, Path) else content
        entry = tarfile.TarInfo(name[1:])
        entry.size, entry.mode, entry.type, entry.linkname = len(data), mode, kind, target
        entry.uid, entry.gid = (1001, 123) if name.startswith(HOME) else (0, 0)
        self.tar.addfile(entry, io.BytesIO(data))

    def close(self) -> Path:
        self.tar.close()
        return self.path


def base_layer(folder: Path) -> Path:
    """A shell, the usual commands, and the libraries that node needs."""
    layer = Layer(folder / "base.tar")
    layer.add("/tmp", kind=tarfile.DIRTYPE, mode=0o1777)
    layer.add("/etc/passwd", f"root:x:0:0::/root:/bin/sh\nrunner:x:1001:1001::{HOME}:/bin/bash\n".encode(), 0o644)
    layer.add("/etc/os-release", b"ID=debian\n", 0o644)
    for tool in [*TOOLS, "busybox"]:
        layer.add(f"/bin/{tool}", program(tool))
    for library in re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", *map(program, [*TOOLS, "node"])], text=True)):
        layer.add(library, Path(library))
        if library.endswith("/libc.so.6"):  # the worker needs one more part of the C library
            layer.add(library.replace("libc.so.6", "librt.so.1"), Path(library).with_name("librt.so.1"))
    for applet in subprocess.check_output(["busybox", "--list"], text=True).split():
        layer.add(f"/bin/{applet}", kind=tarfile.SYMTYPE, target="busybox")
    layer.add("/usr/bin/env", kind=tarfile.SYMTYPE, target="/bin/busybox")
    return layer.close()


def runner_layer(folder: Path, peers: Path) -> Path:
    layer, libraries, chance = Layer(folder / "runner.tar"), peers / "runner/lib", random.Random(0)
    for file in sorted((libraries / "actions-runner/bin").rglob("*")):
        if file.is_file():
            layer.add(f"{HOME}/{file.relative_to(libraries / 'actions-runner')}", file)
    for pattern in WORKER_LIBRARIES:
        for file in libraries.glob(pattern):
            layer.add(f"{HOME}/bin/netcoredeps/{file.name}", file)
    layer.add(f"{HOME}/run.sh", RUN_SH.encode())
    layer.add(f"{HOME}/k8s/index.js", peers / "hooks/0.7.0/index.js", 0o644)
    layer.add(f"{HOME}/k8s-novolume/index.js", peers / "hooks/0.8.1/index.js", 0o644)
    for node in NODES:
        layer.add(f"{HOME}/externals/{node}/bin/node", program("node"))
        for number in range(FILLER_FILES // len(NODES)):
            layer.add(f"{HOME}/externals/{node}/lib/node_modules/m{number // 5}/{number}.js", chance.randbytes(FILLER_BYTES), 0o644)
    layer.add("/opt/marker/note.txt", b"This file is only in the runner's image.\n", 0o644)
    return layer.close()


def archive(folder: Path, name: str, layers: list[Path], **config: object) -> list[str]:
    """Writes what `docker save` would put beside the layers, and returns the names of all the image's files."""
    digests = []
    for layer in layers:
        with layer.open("rb") as file:
            digests.append("sha256:" + hashlib.file_digest(file, "sha256").hexdigest())
    names = [layer.name for layer in layers]
    (folder / "config.json").write_text(
        json.dumps({"architecture": "amd64", "os": "linux", "config": config, "rootfs": {"type": "layers", "diff_ids": digests}})
    )
    (folder / "manifest.json").write_text(json.dumps([{"Config": "config.json", "RepoTags": [name], "Layers": names}]))
    return ["manifest.json", "config.json", *names]


def full_name(image: str) -> str:
    """The name under which containerd looks for an image."""
    first, slash, _ = image.partition("/")
    if not slash:
        return f"docker.io/library/{image}"
    return image if re.search(r"[.:]|^localhost$", first) else f"docker.io/{image}"
