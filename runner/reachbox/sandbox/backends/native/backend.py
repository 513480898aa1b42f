"""The runner's side of the native backend: it starts a keeper, and asks that for containers."""

import asyncio
import contextlib
import os
import shutil
import socket
import subprocess
from pathlib import Path
from typing import Any

from reachbox.config.settings import Settings, state_dir
from reachbox.errors import Unavailable
from reachbox.sandbox.backends.channel import one_line
from reachbox.sandbox.backends.links import PACKETS, Link, SocketLink
from reachbox.sandbox.backends.native import cgroups, environment
from reachbox.sandbox.backends.native.client import KeeperBackend, keeper_settings
from reachbox.sandbox.backends.packages import Additions
from reachbox.sandbox.host.data import Shown
from reachbox_guest import layout

KEEPERS = "/run/reachbox-keepers"  # a socket, in a container whose first process starts the keepers

_IMPORT_PATH = {str(Path(__file__).parents[4]), str(Path(layout.__file__).parents[1])}  # reachbox and its guest
_KEEPER = (
    "import os, sys; sys.path += sys.argv[3:]; from reachbox.sandbox.backends.native.keeper import main; "
    "sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(1)); main()"
)


class NativeBackend(KeeperBackend["_KeeperClient"]):
    name = "native"

    def __init__(self, keeper: "_KeeperClient", sandbox_environment: Path, view: dict[str, Any], shown: Shown) -> None:
        super().__init__(keeper, view, shown)
        self._environment = sandbox_environment
        self.cores, self.memory = _capacity()

    @classmethod
    async def open(cls, settings: Settings, shown: Shown) -> "NativeBackend":
        keeper = await _KeeperClient.start()  # first, so that a host that cannot run it downloads nothing
        try:
            packages, guest = await asyncio.to_thread(environment.prepare, settings)
            view = environment.view(packages, guest, shown.protected) | keeper_settings(settings)
            view["store"] = str(state_dir() / "mounted")  # for the mounter
            backend = cls(keeper, packages, view, shown)
            await backend._send_view()
            if not (proof := packages / ".starts").exists():
                await backend._prove_start(settings)
                with contextlib.suppress(OSError):  # the cache may be read-only
                    proof.touch()
        except BaseException:
            await keeper.stop()
            raise
        return backend

    async def layer(self, additions: Additions) -> str:
        return str(await asyncio.to_thread(environment.add_layer, self._environment, additions))

    async def bundle(self, layer: str, beneath: str | None) -> Path:
        return await asyncio.to_thread(environment.bundle, Path(layer), Path(beneath or self._environment))

    async def _start_keeper(self) -> "_KeeperClient":
        return await _KeeperClient.start()

    async def _prove_start(self, settings: Settings) -> None:
        """Once for an environment."""
        try:
            await super()._prove_start(settings)
        except Unavailable as error:
            if "template died" not in str(error) and layout.PYTHON not in str(error):
                raise
            raise Unavailable(
                f"{error}; if {environment.interpreter()} needs more of the host, "
                "as a Python from Nix or Homebrew does, name that in sandbox.mounts"
            ) from None


class _KeeperClient:
    def __init__(self, process: subprocess.Popen[bytes] | None, control: Link) -> None:
        self._process, self.control = process, control

    @classmethod
    async def start(cls) -> "_KeeperClient":
        if os.path.exists(KEEPERS):
            return await cls._connect()
        try:
            return await cls._start(_scope_command())
        except _NoScope as refusal:  # a cgroup may be delegated all the same, as in a service with Delegate=yes
            try:
                return await cls._start([])
            except Unavailable as error:
                raise Unavailable(f"{error} (systemd-run said: {refusal})") from None

    @classmethod
    async def _start(cls, scope: list[str]) -> "_KeeperClient":
        ours, theirs = socket.socketpair(type=PACKETS)
        with theirs:
            # In a session of its own, so that Ctrl-C reaches the runner alone, which then ends runs in good order.
            process = subprocess.Popen(
                [*scope, *keeper_command(os.getpid(), in_own_scope=bool(scope))],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE if scope else None,
                cwd="/",
                env=_bus_variables(),
                start_new_session=True,
            )
        keeper = cls(process, SocketLink(ours))
        with process.stderr or contextlib.nullcontext():
            if (answer := await keeper.control.receive()) == b"ready":
                return keeper
            await keeper.stop()
            if process.stderr and not answer:
                raise _NoScope(one_line(process.stderr.read()))
        raise Unavailable(one_line(answer) or "its keeper process did not start")

    @classmethod
    async def _connect(cls) -> "_KeeperClient":
        with contextlib.closing(sock := socket.socket(socket.AF_UNIX, PACKETS)):
            if error := sock.connect_ex(KEEPERS):
                raise Unavailable(f"cannot ask for a keeper at {KEEPERS}: {os.strerror(error)}")
            keeper = cls(None, SocketLink(sock.dup()))
        if (answer := await keeper.control.receive()) == b"ready":
            return keeper
        await keeper.stop()
        raise Unavailable(one_line(answer) or "its keeper process did not start")

    async def stop(self) -> None:
        if not self._process:  # it is not this process's child, so its end shows only on the socket
            with contextlib.suppress(OSError):
                self.control.finish()
                while await self.control.receive():
                    pass
        self.control.close()
        while self._process and self._process.poll() is None:
            await asyncio.sleep(0.001)


class _NoScope(Unavailable):
    pass


def keeper_command(runner_pid: int, *, in_own_scope: bool) -> list[str]:
    """The keeper takes its socket as standard input."""
    arguments = str(runner_pid), "scope" * in_own_scope, *_IMPORT_PATH
    return [environment.interpreter(), "-I", "-S", "-c", _KEEPER, *arguments]


def _scope_command() -> list[str]:
    """On cgroup v2, systemd owns the tree. It lends the keeper a branch, and removes that when the keeper ends."""
    if cgroups.version() == 1 or not os.path.isdir("/run/systemd/system") or not (tool := shutil.which("systemd-run")):
        return []
    whose = ["--user"] if os.geteuid() else []
    return [tool, *whose, "--scope", "--quiet", "--collect", "--property=Delegate=yes", "--"]


def _bus_variables() -> dict[str, str]:
    """The keeper gets none of the host's environment, only what finds the user's systemd."""
    found = {name: os.environ[name] for name in ("DBUS_SESSION_BUS_ADDRESS", "LD_LIBRARY_PATH") if name in os.environ}
    return {"XDG_RUNTIME_DIR": f"/run/user/{os.geteuid()}", "LC_ALL": "C.UTF-8", **found}


def _capacity() -> tuple[int, int]:
    """Cores and bytes of memory: the machine's, or less where this process is itself in a container."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    folder = Path(cgroups.own_folders()["memory"])
    for cgroup in (folder, *folder.parents):
        with contextlib.suppress(OSError, ValueError):
            name = "memory.max" if cgroups.version() == 2 else "memory.limit_in_bytes"
            memory = min(memory, int((cgroup / name).read_text()))
    return len(os.sched_getaffinity(0)), memory
