"""Builds the sandbox's image, and images that add wheels to it. A tag is a digest of what went in."""

import io
import json
import sys
import tarfile
from collections import deque
from typing import Any

import docker

from reachbox import environments
from reachbox.errors import Unavailable
from reachbox.sandbox import packages
from reachbox.sandbox.backends.docker.client import translated
from reachbox.settings import SandboxSettings
from reachbox_guest import layout

NAME = "reachbox-sandbox"


def tag(settings: SandboxSettings) -> str:
    """The image that these settings run."""
    return settings.image or f"{NAME}:{environments.digest(_context(settings).values())}"


def find(api: docker.APIClient, name: str) -> str | None:
    with translated("look for the image"):
        try:
            return str(api.inspect_image(name)["Id"])
        except docker.errors.ImageNotFound:
            return None


def ensure(api: docker.APIClient, settings: SandboxSettings) -> str:
    name = tag(settings)
    if find(api, name):
        return name
    if settings.image:
        raise Unavailable(f"the engine has no image {name!r}; pull it, or run: reachbox image build --tag {name}")
    with environments.exclusive("image"):
        if not find(api, name):
            environments.announce("building the sandbox's image")
            build(api, settings, name, progress=sys.stderr.isatty())
    return name


def build(api: docker.APIClient, settings: SandboxSettings, name: str, *, progress: bool) -> None:
    arguments = {"BASE": settings.base_image} if settings.base_image else {}
    _build(api, _context(settings), name, arguments, progress)


def add_layer(api: docker.APIClient, base: str, additions: packages.Additions) -> str:
    identity = find(api, base) or base
    name = f"{NAME}:with-{environments.digest([identity.encode(), *additions.key()])}"
    with environments.exclusive("image"):
        if not find(api, name):
            environments.announce(f"adding {additions}")
            wheels = {f"wheels/{wheel.name}": wheel.read_bytes() for wheel in additions.wheels}
            install = [
                *("/usr/bin/env", "PATH=/usr/local/bin:/usr/bin:/bin", "python3", "-m", "pip"),
                *("--python", layout.PYTHON, "install", "--no-cache-dir", "--only-binary", ":all:"),
                *additions.requirements,
                *(f"/opt/{wheel}" for wheel in wheels),
            ]
            steps = [f"FROM {identity}", "USER root", *["COPY wheels /opt/wheels"] * bool(wheels)]
            steps += [f"RUN {json.dumps(install)}", f"USER {layout.UID}:{layout.UID}"]
            _build(api, {"Dockerfile": "\n".join(steps).encode(), **wheels}, name, {}, progress=False)
    return name


def _context(settings: SandboxSettings) -> dict[str, bytes]:
    return {
        "Dockerfile": environments.shipped("Dockerfile.sandbox").read_bytes(),
        "images/requirements.lock": packages.requirements_file(settings).read_bytes(),
        **{f"images/reachbox_guest/{name}": source for name, source in packages.guest_files().items()},
    }


def _build(
    api: docker.APIClient, files: dict[str, bytes], name: str, arguments: dict[str, str], progress: bool
) -> None:
    context = io.BytesIO()
    with tarfile.open(fileobj=context, mode="w") as archive:
        for path, data in files.items():
            entry = tarfile.TarInfo(path)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    context.seek(0)
    last: deque[str] = deque(maxlen=3)
    with translated("build the image"):
        # On the host's network, pip reaches whatever the host does, even where the engine has no bridge.
        options: dict[str, Any] = {"network_mode": "host", "rm": True, "forcerm": True, "decode": True}
        for event in api.build(fileobj=context, custom_context=True, tag=name, buildargs=arguments, **options):
            if "error" in event:
                cause = " ".join(" ".join((*last, event["error"][:300])).split())
                raise Unavailable(
                    f"the image did not build: {cause}; to name another base: reachbox image build --base"
                )
            if text := event.get("stream", ""):
                last.append(text.replace("\x1b[91m", "").replace("\x1b[0m", "")[-300:])
                if progress:
                    print(text, end="", file=sys.stderr, flush=True)
