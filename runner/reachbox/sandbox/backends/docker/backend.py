"""Starts single-use containers on a Docker engine. Code, files and results all travel over the attach stream."""

import asyncio
import contextlib
import json
import os
import stat
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import docker

from reachbox.config.settings import SandboxSettings
from reachbox.errors import BadRequest, Unavailable
from reachbox.sandbox.backends.base import Autopsy, Spec
from reachbox.sandbox.backends.channel import SupervisorChannel, one_line
from reachbox.sandbox.backends.docker import bundles, client, gvisor, image, leftovers
from reachbox.sandbox.backends.docker.attach import AttachStream
from reachbox.sandbox.backends.docker.dialect import Dialect
from reachbox.sandbox.backends.docker.tunnels import Tunnels
from reachbox.sandbox.backends.packages import Additions
from reachbox.sandbox.host.data import HostPath, Shown
from reachbox.units import MIB
from reachbox_guest import layout
from reachbox_guest.meters import Meters

_CPU_PERIOD = 100_000
_MEMORY_TO_PRELOAD = {"pandas": 256 * MIB, "plot": 384 * MIB, "science": 512 * MIB}


class DockerBackend:
    name = "docker"

    def __init__(self, settings: SandboxSettings, shown: Shown) -> None:
        self._api = client.connect()
        with client.translated("describe itself"):
            info = self._api.info()
            if info["OSType"] != "linux":
                raise Unavailable("the engine runs Windows containers; switch it to Linux containers")
            if settings.runtime and settings.runtime not in (known := info.get("Runtimes") or {}):
                raise Unavailable(f"the engine has no runtime {settings.runtime!r}; it has {', '.join(sorted(known))}")
            leftovers.sweep(self._api)
            self._gvisor = gvisor.is_named(info, settings.runtime)
            self._dialect = Dialect(self._api.version(), under_gvisor=self._gvisor)
        self.cores: int = info["NCPU"]
        self.memory: int = info["MemTotal"]
        self._image = image.ensure(self._api, settings)
        self._runtime, self._shown, self._owner = settings.runtime, shown, leftovers.owner()
        self._threads = ThreadPoolExecutor(max(8, 4 * self.cores), "reachbox-docker")
        self._layers: dict[tuple[str, ...], str] = {}
        self._closed = False

    async def start(self, spec: Spec, *, ahead: bool) -> "DockerContainer":
        if self._closed:
            raise Unavailable("the runner has closed")
        if spec.sampled and self._gvisor:
            raise BadRequest("gVisor shows a run none of its use over time; size or sample it without sandbox.runtime")
        # A caller who is waiting gains nothing by a preload: the script imports just what it needs.
        # And here a preload counts against the memory limit, so it may take only a small share of that.
        preloading = ahead and spec.memory >= _MEMORY_TO_PRELOAD.get(spec.template, 0)
        sources = self._shown.sources()
        work = self._threads.submit(self._start, spec, spec.template if preloading else layout.BARE, sources)
        identity, attachment, gauges = await asyncio.wrap_future(work)
        return DockerContainer(self._api, identity, attachment, partial(self._shown.replaced, sources), gauges)

    async def layer(self, additions: Additions) -> str:
        key = (*additions.requirements, *map(str, additions.wheels))
        if key not in self._layers or additions.wheels:  # a wheel's file may have changed
            self._layers[key] = await asyncio.to_thread(image.add_layer, self._api, self._image, additions)
        return self._layers[key]

    async def bundle(self, layer: str, beneath: str | None) -> Path:
        return await asyncio.to_thread(bundles.make, self._api, layer, beneath or self._image, self._runtime)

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

    def _remove(self, identity: str) -> None:
        if not self._closed:  # closing removes them all, and a later request would leave a connection open
            leftovers.remove(self._api, identity)

    def _start(
        self, spec: Spec, template: str, sources: dict[str, HostPath]
    ) -> tuple[str, AttachStream, Meters | None]:
        with client.translated("start a container"):
            identity = self._api.create_container_from_config(self._config(spec, template, sources))["Id"]
            try:
                stream = self._api.attach_socket(identity, {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1})
                attachment = AttachStream(stream, partial(self._remove, identity))
            except BaseException:
                leftovers.remove(self._api, identity)
                raise
            try:
                self._api.start(identity)
                if path := self._shown.replaced(sources):
                    raise Unavailable(f"{path} was replaced just as the container started")
                gauges = self._prove_from_outside(identity, spec) if self._gvisor else None
            except BaseException:
                attachment.socket.close()
                raise
        return identity, attachment, gauges

    def _prove_from_outside(self, identity: str, spec: Spec) -> Meters:
        return gvisor.prove_limits(identity, self._api.inspect_container(identity)["State"]["Pid"], spec)

    def _config(self, spec: Spec, template: str, sources: dict[str, HostPath]) -> dict[str, Any]:
        variables = (f"{name}={value}" for name, value in layout.variables(spec.threads).items())
        mounts = {inside: _sample(source.path) for inside, source in sources.items() if inside != layout.DATA}
        user, group = _user(sources)
        asked = vars(spec) | {
            "preload": template,
            "layer": None,
            "mounts": mounts,
            "gvisor": self._gvisor,
            "user": user,
        }
        supervisor = layout.command("docker", json.dumps(asked))
        files = {"Name": "nofile", "Soft": layout.MAX_OPEN_FILES, "Hard": layout.MAX_OPEN_FILES}
        writable = layout.tmpfs_options(spec.tmp, spec.work, user, group, home=spec.home)
        config: dict[str, Any] = {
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
                "Mounts": [
                    {"Type": "bind", "Source": source.path, "Target": inside, "ReadOnly": True}
                    for inside, source in sources.items()
                ],
                "Memory": spec.memory,
                "MemorySwap": spec.memory,
                "CpuPeriod": _CPU_PERIOD,
                "CpuQuota": round(spec.cpus * _CPU_PERIOD),
                "PidsLimit": spec.pids,
                "Ulimits": [files, *({"Name": name, "Soft": 0, "Hard": 0} for name in ("core", "rtprio", "nice"))],
                "CapDrop": ["ALL"],
                "SecurityOpt": ["no-new-privileges"],
                "MaskedPaths": [*layout.MASKED, "/sys/firmware", "/sys/devices/virtual/powercap"],
                "ReadonlyPaths": layout.READ_ONLY,
            },
        }
        config["HostConfig"] = self._dialect.adapt(config["HostConfig"])
        return gvisor.adapt(config) if self._gvisor else config


def _user(sources: dict[str, HostPath]) -> tuple[int, int]:
    """An ordinary user's private folder opens only to that user's id."""
    modes = (os.stat(source.path).st_mode for source in sources.values())
    private = any(~mode & (0o005 if stat.S_ISDIR(mode) else 0o004) for mode in modes)
    return (os.getuid() if private and hasattr(os, "getuid") else 0) or layout.UID, layout.UID


def _sample(path: str) -> list[str]:
    return layout.some_names(path) if os.path.isdir(path) else []


class DockerContainer:
    def __init__(
        self,
        api: docker.APIClient,
        identity: str,
        attachment: AttachStream,
        replaced: Callable[[], Path | None],
        gauges: Meters | None = None,  # if the container cannot read its own
    ) -> None:
        self._api, self._identity, self._attachment, self.replaced = api, identity, attachment, replaced
        sock = attachment.socket
        self.channel = gvisor.MeteredChannel(sock, gauges) if gauges else SupervisorChannel(sock)
        self._tunnels = Tunnels(self.channel)
        self.connection, self.tunnel = self._tunnels.open, self._tunnels.handle

    async def autopsy(self) -> Autopsy:
        return await asyncio.to_thread(self._autopsy)

    def close(self) -> None:
        self._tunnels.close()
        self.channel.close()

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
