"""Packs what a layer's image has added, in a container of that image. Its output is as little trusted as a run's."""

import io
from pathlib import Path
from typing import Any, BinaryIO

import docker

from reachbox.errors import Unavailable
from reachbox.installing import environments
from reachbox.sandbox.backends import packages
from reachbox.sandbox.backends.docker import client, image, leftovers
from reachbox.units import GIB, MIB, format_size
from reachbox_guest import layout

_EXPORT = [layout.PYTHON, "-I", "-S", f"{layout.GUEST}/reachbox_guest/pip/export.py"]
_MAX_BUNDLE = 16 * GIB


def make(api: docker.APIClient, layer: str, beneath: str, runtime: str | None) -> Path:
    def run(name: str, arguments: list[str], out: BinaryIO, limit: int) -> None:
        with client.translated("pack the packages"):
            container = client.patient(api).create_container_from_config(_config(name, arguments, runtime))["Id"]
            try:
                output = api.attach(container, stdout=True, stderr=False, stream=True)
                api.start(container)
                for chunk in output:
                    if out.write(chunk) and out.tell() > limit:
                        raise Unavailable(f"its files take more than {format_size(limit)}")
                if api.wait(container)["StatusCode"]:
                    raise Unavailable("its files could not be read from the image")
            finally:
                leftovers.remove(api, container)

    def build(folder: Path) -> None:
        run(beneath, ["list", layout.ENVIRONMENT], known := io.BytesIO(), MIB)
        with (folder / packages.BUNDLE).open("wb") as out:
            run(
                layer,
                ["pack", layout.ENVIRONMENT, *known.getvalue().decode(errors="replace").split()],
                out,
                _MAX_BUNDLE,
            )

    key = [(image.find(api, name) or name).encode() for name in (layer, beneath)]
    return environments.cached("bundle", key, build) / packages.BUNDLE


def _config(name: str, arguments: list[str], runtime: str | None) -> dict[str, Any]:
    return {
        "Image": name,
        "Entrypoint": ["/usr/bin/env", "-i", "timeout", "600", *_EXPORT, *arguments],
        "Cmd": [],
        "User": f"{layout.UID}:{layout.UID}",
        "Labels": {leftovers.LABEL: leftovers.owner()},
        "Healthcheck": {"Test": ["NONE"]},
        "HostConfig": {
            "Runtime": runtime or "",
            "LogConfig": {"Type": "none"},
            "NetworkMode": "none",
            "ReadonlyRootfs": True,
            "Memory": 512 * MIB,
            "PidsLimit": 64,
            "CapDrop": ["ALL"],
            "SecurityOpt": ["no-new-privileges"],
        },
    }
