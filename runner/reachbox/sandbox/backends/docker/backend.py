"""Starts single-use containers on a Docker engine. Code, files and results all travel over the attach stream."""

import asyncio
import contextlib
import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import docker

from reachbox.errors import BadRequest, Unavailable
from reachbox.sandbox import preloads, seccomp
from reachbox.sandbox.backend import Autopsy, Spec
from reachbox.sandbox.backends.docker import client, image, leftovers
from reachbox.sandbox.backends.docker.attach import Attachment
from reachbox.sandbox.backends.docker.tunnels import Tunnels
from reachbox.sandbox.link import Link, one_line
from reachbox.sandbox.packages import Additions
from reachbox.settings import SandboxSettings, Settings
from reachbox.units import MIB
from reachbox_guest import layout

_SECCOMP = f"seccomp={json.dumps(seccomp.docker_profile())}"
_CPU_PERIOD = 100_000
_MEMORY_TO_PRELOAD = {"pandas": 256 * MIB, "plot": 384 * MIB, "science": 512 * MIB}


class DockerBackend:
    name = "docker"

    def __init__(self, settings: SandboxSettings, data: Path | None) -> None:
        self._api = client.connect()
        with client.translated("describe itself"):
            info = self._api.info()
            if info["OSType"] != "linux":
                raise Unavailable("the engine runs Windows containers; switch it to Linux containers")
            if settings.runtime and settings.runtime not in (known := info.get("Runtimes") or {}):
                raise Unavailable(f"the engine has no runtime {settings.runtime!r}; it has {', '.join(sorted(known))}")
            leftovers.sweep(self._api)
        self.cores: int = info["NCPU"]
        self.memory: int = info["MemTotal"]
        self._image = image.ensure(self._api, settings)
        self._runtime, self._data, self._owner = settings.runtime, data, leftovers.owner()
        self._threads = ThreadPoolExecutor(max(8, 4 * self.cores), "reachbox-docker")
        self._layers: dict[tuple[str, ...], str] = {}
        self._closed = False

    @classmethod
    async def open(cls, settings: Settings, data: Path | None) -> "DockerBackend":
        return await asyncio.to_thread(cls, settings.sandbox, data)

    async def start(self, spec: Spec, *, ahead: bool) -> "DockerContainer":
        if self._closed:
            raise Unavailable("the runner has closed")
        # A caller who is waiting gains nothing by a preload: the script imports just what it needs.
        # And here a preload counts against the memory limit, so it may take only a small share of that.
        preloading = ahead and spec.memory >= _MEMORY_TO_PRELOAD.get(spec.preload, 0)
        work = self._threads.submit(self._start, spec, spec.preload if preloading else preloads.BARE)
        identity, attachment = await asyncio.wrap_future(work)
        return DockerContainer(self._api, identity, attachment)

    async def layer(self, packages: tuple[str, ...]) -> str:
        if packages not in self._layers or any(package.endswith(".whl") for package in packages):
            additions = Additions(packages)
            try:
                self._layers[packages] = await asyncio.to_thread(image.add_layer, self._api, self._image, additions)
            except Unavailable as error:
                raise BadRequest(f"cannot add {additions} (wheels only): {str(error).rpartition(';')[0]}") from None
        return self._layers[packages]

    async def close(self) -> None:
        self._closed = True
        try:
            await asyncio.to_thread(self._clean_up)
        except RuntimeError:  # the interpreter is exiting, and starts no more threads
            self._clean_up()

    def _clean_up(self) -> None:
        self._threads.shutdown()
        with contextlib.suppress(Unavailable), client.translated("remove containers"):
            leftovers.remove_all(self._api, self._owner)
        self._api.close()

    def _start(self, spec: Spec, preload: str) -> tuple[str, Attachment]:
        with client.translated("start a container"):
            identity = self._api.create_container_from_config(self._config(spec, preload))["Id"]
            try:
                stream = self._api.attach_socket(identity, {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1})
                attachment = Attachment(stream, partial(leftovers.remove, self._api, identity))
            except BaseException:
                leftovers.remove(self._api, identity)
                raise
            try:
                self._api.start(identity)
            except BaseException:
                attachment.socket.close()
                raise
        return identity, attachment

    def _config(self, spec: Spec, preload: str) -> dict[str, Any]:
        variables = (f"{name}={value}" for name, value in layout.variables(spec.threads).items())
        supervisor = layout.command("docker", json.dumps(vars(spec) | {"preload": preload, "layer": None}))
        user, group = self._user()
        data = {"Type": "bind", "Source": str(self._data), "Target": layout.DATA, "ReadOnly": True}
        files = {"Name": "nofile", "Soft": layout.MAX_OPEN_FILES, "Hard": layout.MAX_OPEN_FILES}
        writable = layout.tmpfs_options(spec.tmp, spec.work, user, group)
        return {
            "Image": spec.layer or self._image,
            "Entrypoint": ["/usr/bin/env", "-i", *variables, *supervisor],  # not even the image's own variables
            "Cmd": [],
            "User": f"{user}:{group}",
            "WorkingDir": layout.WORK,
            "Hostname": layout.USER,
            "Labels": {leftovers.LABEL: self._owner},
            "Healthcheck": {"Test": ["NONE"]},
            # When the runner's end of the stream closes, even by kill -9, the supervisor's stdin does, and it exits.
            **dict.fromkeys(("OpenStdin", "StdinOnce", "AttachStdin", "AttachStdout", "AttachStderr"), True),
            "HostConfig": {
                "AutoRemove": True,
                "Init": False,
                "Runtime": self._runtime or "",
                "LogConfig": {"Type": "none"},
                "NetworkMode": "none",
                "ExtraHosts": [f"{layout.USER}:127.0.0.1"],
                "IpcMode": "private",
                "ReadonlyRootfs": True,
                "Tmpfs": {path: f"rw,exec,nosuid,nodev,{options}" for path, options in writable.items()},
                "Mounts": [data] if self._data else [],
                "Memory": spec.memory,
                "MemorySwap": spec.memory,
                "CpuPeriod": _CPU_PERIOD,
                "CpuQuota": round(spec.cpus * _CPU_PERIOD),
                "PidsLimit": spec.pids,
                "Ulimits": [files, {"Name": "core", "Soft": 0, "Hard": 0}],
                "CapDrop": ["ALL"],
                "SecurityOpt": ["no-new-privileges", _SECCOMP],
                "MaskedPaths": [*layout.MASKED, "/sys/firmware", "/sys/devices/virtual/powercap"],
                "ReadonlyPaths": layout.READ_ONLY,
            },
        }

    def _user(self) -> tuple[int, int]:
        """An ordinary user's private data folder opens only to that user's id."""
        if self._data and hasattr(os, "getuid") and os.getuid() and self._data.stat().st_mode & 0o005 != 0o005:
            return os.getuid(), layout.UID
        return layout.UID, layout.UID


class DockerContainer:
    def __init__(self, api: docker.APIClient, identity: str, attachment: Attachment) -> None:
        self._api, self._identity, self._attachment = api, identity, attachment
        self.link = Link(attachment.socket)
        self._tunnels = Tunnels(self.link)

    def connection(self, label: bytes) -> socket.socket:
        return self._tunnels.open(label)

    def tunnel(self, kind: int, payload: bytes) -> None:
        self._tunnels.handle(kind, payload)

    async def autopsy(self) -> Autopsy:
        return await asyncio.to_thread(self._autopsy)

    def close(self) -> None:
        self._tunnels.close()
        self.link.close()

    def _autopsy(self) -> Autopsy:
        """The container is gone by now, but the engine's event log remembers."""
        leftovers.remove(self._api, self._identity)
        try:
            with client.translated("report on the container"):
                now = datetime.fromisoformat(self._api.info()["SystemTime"]).timestamp()
                filters = {"container": self._identity, "event": "oom"}
                events = self._api.events(since=1, until=f"{now + 0.2:.6f}", filters=filters)  # type: ignore[call-overload]
                return Autopsy(bool(list(events)), one_line(self._attachment.stderr))
        except Unavailable as error:
            return Autopsy(cause=str(error))
