"""Starts single-use containers on a Docker engine. Code, files and results all travel over the attach stream."""

import asyncio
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

from reachbox.concurrency.tasks import clean_up_on_a_thread
from reachbox.errors import BadRequest, Unavailable
from reachbox.sandbox.backends.base import Autopsy, Spec
from reachbox.sandbox.backends.channel import SupervisorChannel, one_line
from reachbox.sandbox.backends.docker import attach, client, gvisor, leftovers
from reachbox.sandbox.backends.docker.attach import AttachStream
from reachbox.sandbox.backends.docker.dialect import Dialect
from reachbox.sandbox.backends.docker.host import MASKED, DockerHost, binds, samples
from reachbox.sandbox.backends.docker.tunnels import Tunnels
from reachbox.sandbox.backends.packages import Additions
from reachbox.sandbox.host.data import HostPath, Shown
from reachbox_guest import layout
from reachbox_guest.meters import Meters

_CPU_PERIOD = 100_000


class DockerBackend:
    name = "docker"

    def __init__(self, host: DockerHost, shown: Shown) -> None:
        self._host, self._api, self.cores, self.memory = host, host.api, host.cores, host.memory
        self._gvisor = gvisor.is_named(host.info, host.runtime)
        self._dialect = Dialect(host.version, under_gvisor=self._gvisor)
        self._shown, self._owner = shown, leftovers.owner()
        self._threads = ThreadPoolExecutor(max(8, 4 * self.cores), "reachbox-docker")
        self._closed = False

    async def start(self, spec: Spec, *, ahead: bool) -> "DockerContainer":
        if self._closed:
            raise Unavailable("the runner has closed")
        if spec.sampled and self._gvisor:
            raise BadRequest("gVisor shows a run none of its use over time; size or sample it without sandbox.runtime")
        # A caller who is waiting gains nothing by a preload: the script imports just what it needs.
        sources = self._shown.sources()
        work = self._threads.submit(self._start, spec, spec.template if ahead else layout.BARE, sources)
        identity, attachment, gauges = await asyncio.wrap_future(work)
        return DockerContainer(self._api, identity, attachment, partial(self._shown.replaced, sources), gauges)

    async def layer(self, additions: Additions) -> str:
        return await self._host.layer(additions)

    async def bundle(self, layer: str, beneath: str | None) -> Path:
        return await self._host.bundle(layer, beneath)

    async def close(self) -> None:
        self._closed = True
        await clean_up_on_a_thread(self._clean_up)

    def _clean_up(self) -> None:
        self._threads.shutdown()
        self._host.remove_all(self._owner)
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
                stream = attach.open_stream(self._api, identity)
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
        user, group = _user(sources)
        asked = vars(spec) | {
            "preload": template,
            "layer": None,
            "mounts": samples(sources),
            "gvisor": self._gvisor,
            "user": user,
        }
        supervisor = layout.command("docker", json.dumps(asked))
        files = {"Name": "nofile", "Soft": layout.MAX_OPEN_FILES, "Hard": layout.MAX_OPEN_FILES}
        writable = layout.tmpfs_options(spec.tmp, spec.work, user, group, home=spec.home)
        config: dict[str, Any] = {
            "Image": spec.layer or self._host.image,
            "Entrypoint": ["/usr/bin/env", "-i", *variables, *supervisor],  # not even the image's own variables
            "Cmd": [],
            "User": f"{user}:{group}",
            "WorkingDir": layout.WORK,
            "Hostname": layout.USER,
            "Labels": {leftovers.LABEL: self._owner},
            "Healthcheck": {"Test": ["NONE"]},
            **attach.UNTIL_DETACHED,
            "HostConfig": {
                "AutoRemove": True,
                "Init": False,
                "Runtime": self._host.runtime or "",
                "LogConfig": {"Type": "none"},
                "NetworkMode": "none",
                "ExtraHosts": [f"{layout.USER}:127.0.0.1"],
                "IpcMode": "private",
                "ReadonlyRootfs": True,
                "Tmpfs": {path: f"rw,exec,nosuid,nodev,{options}" for path, options in writable.items()},
                "Mounts": binds(sources),
                "Memory": spec.memory,
                "MemorySwap": spec.memory,
                "CpuPeriod": _CPU_PERIOD,
                "CpuQuota": round(spec.cpus * _CPU_PERIOD),
                "PidsLimit": spec.pids,
                "Ulimits": [files, *({"Name": name, "Soft": 0, "Hard": 0} for name in ("core", "rtprio", "nice"))],
                "CapDrop": ["ALL"],
                "SecurityOpt": ["no-new-privileges"],
                "MaskedPaths": MASKED,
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

    async def favour(self) -> None:
        """The engine takes longer to change a container than most runs last."""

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
