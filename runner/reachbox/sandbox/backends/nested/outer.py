"""One outer container, from the runner's side."""

import asyncio
import contextlib
import io
import json
import os
import zipfile
from binascii import crc32
from pathlib import Path
from typing import Any

from reachbox.concurrency.tasks import Background, clean_up_on_a_thread
from reachbox.concurrency.timeouts import while_awake
from reachbox.errors import Unavailable
from reachbox.sandbox.backends import packages
from reachbox.sandbox.backends.base import OTHER_VERSION
from reachbox.sandbox.backends.channel import one_line
from reachbox.sandbox.backends.docker import attach, client, leftovers
from reachbox.sandbox.backends.docker.dialect import Dialect
from reachbox.sandbox.backends.docker.host import MASKED, DockerHost, binds, samples
from reachbox.sandbox.backends.links import STREAM, Link
from reachbox.sandbox.backends.nested import folders, layers, rights
from reachbox.sandbox.backends.nested.multiplexer import Multiplexer
from reachbox.sandbox.host.data import HostPath
from reachbox_guest import layout, wire

_SECONDS_TO_START = 120
# What the keeper may import. It has only the standard library beside this.
_SOURCE = ("*.py", "sandbox/__init__.py", "sandbox/backends/**/*.py")


class OuterContainer:
    def __init__(self, host: DockerHost, sources: dict[str, HostPath]) -> None:
        self._host, self.sources = host, sources
        self._owner = leftovers.owner()
        self._output = attach.EngineOutput()
        self.stream = Multiplexer(self._output.stdout)
        self.control: Link = self.stream.keeper
        self._layers: dict[str, asyncio.Task[None]] = {}
        self._sending = Background()
        self.identity, self._attached = "", False

    @classmethod
    async def start(cls, host: DockerHost, sources: dict[str, HostPath], apparmor: str) -> "OuterContainer":
        outer = cls(host, sources)
        try:
            await outer._start(apparmor)
        except BaseException:
            await outer.stop()
            raise
        return outer

    async def add_layer(self, name: str, bundle: Path) -> None:
        """Once, however many containers wait for it."""
        sending = self._layers.get(name)
        if not sending or (sending.done() and sending.exception()):
            sending = self._layers[name] = self._sending.start(self._send_layer(name, bundle))
        await asyncio.shield(sending)

    def has_layer(self, name: str) -> bool:
        sending = self._layers.get(name)
        return bool(sending and sending.done() and not sending.exception())

    async def stop(self) -> None:
        if self._attached:
            self.stream.abort()
            await self.stream.lost.wait()
            self.stream.pumps.cancel()
            await self.stream.pumps.finish()
            await self._sending.finish()
        await clean_up_on_a_thread(lambda: self._host.remove_all(self._owner))

    async def _start(self, apparmor: str) -> None:
        api, loop = self._host.api, asyncio.get_running_loop()
        source = await asyncio.to_thread(_source, self.sources)
        with client.translated("start the outer container"):
            config = self._config(len(source), apparmor)
            self.identity = (await asyncio.to_thread(api.create_container_from_config, config))["Id"]
            sock = attach.framed_socket(await asyncio.to_thread(attach.open_stream, api, self.identity))
            transport, _ = await loop.create_connection(lambda: self.stream, sock=sock)
            self._attached = True
            await asyncio.to_thread(api.start, self.identity)
        transport.write(source)
        answer = b""
        with contextlib.suppress(TimeoutError):
            async with while_awake(_SECONDS_TO_START):
                answer = await self.control.receive()
        if answer != b"ready":
            cause = one_line(self._output.stderr) or "it gave no answer"
            raise Unavailable(one_line(answer) or f"the outer container did not start: {cause}")

    async def _send_layer(self, name: str, bundle: Path) -> None:
        outcome = b""
        with contextlib.suppress(ConnectionError):
            (link,) = await self.stream.layers.send_with(name.encode(), STREAM)
            with contextlib.closing(link), bundle.open("rb") as file:
                with contextlib.suppress(ConnectionError):  # it has refused, and says why
                    while data := await asyncio.to_thread(file.read, 4 * wire.CHUNK):
                        await link.send(data)
                link.finish()
                outcome = await link.receive()
        if outcome != layers.DONE:
            raise Unavailable(f"cannot add the packages: {one_line(outcome) or 'the outer container was lost'}")

    def _config(self, source_size: int, apparmor: str) -> dict[str, Any]:
        boot = Path(__file__).with_name("boot.py").read_text("utf-8")
        command = [layout.PYTHON, "-I", "-S", "-B", "-c", boot, f"{folders.VOLUME}/keeper.zip", str(source_size)]
        host = {
            "AutoRemove": True,
            "Init": False,
            "LogConfig": {"Type": "none"},
            "NetworkMode": "none",
            "IpcMode": "private",
            "CgroupnsMode": "private",
            "Tmpfs": {},
            "Mounts": [{"Type": "volume", "Target": folders.VOLUME}, *binds(self.sources)],
            "PidsLimit": -1,  # each run has its own limits, and together they may use what the machine has
            "CapDrop": ["ALL"],
            "CapAdd": rights.CAPABILITIES,
            "SecurityOpt": ["no-new-privileges", "label=disable", *[f"apparmor={apparmor}"] * bool(apparmor)],
            "MaskedPaths": MASKED,
        }
        return {
            "Image": self._host.image,
            "Entrypoint": ["/usr/bin/env", "-i", "LC_ALL=C.UTF-8", *command, layout.GUEST],
            "Cmd": [],
            "User": "0:0",
            "WorkingDir": "/",
            "Hostname": layout.USER,
            "Labels": {leftovers.LABEL: self._owner},
            "Healthcheck": {"Test": ["NONE"]},
            **attach.UNTIL_DETACHED,
            "HostConfig": Dialect(self._host.version, also_allowed=rights.SYSTEM_CALLS).adapt(host),
        }


def own_user() -> int:
    """On Windows, one that owns nothing."""
    return os.geteuid() if hasattr(os, "geteuid") else -1


def _source(sources: dict[str, HostPath]) -> bytes:
    root, packed = Path(__file__).parents[3], io.BytesIO()
    settings = {
        "guest": {name: crc32(source) for name, source in packages.guest_files().items()},
        "runner": own_user(),
        "if_outdated": OTHER_VERSION,
        "shown": {**dict.fromkeys(sources, ()), **samples(sources)},
    }
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("settings.json", json.dumps(settings))
        for path in (path for pattern in _SOURCE for path in root.glob(pattern)):
            archive.writestr(path.relative_to(root.parent).as_posix(), path.read_bytes())
    return packed.getvalue()
