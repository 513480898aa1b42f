"""The runner's side of the native backend: it starts a keeper, and asks that for containers."""

import asyncio
import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from reachbox.config.limits import Limits
from reachbox.config.settings import Settings
from reachbox.errors import Unavailable
from reachbox.sandbox.backends.base import Autopsy, Spec, wait_until_ready
from reachbox.sandbox.backends.channel import Broken, SupervisorChannel, one_line
from reachbox.sandbox.backends.native import cgroups, environment
from reachbox.sandbox.backends.packages import Additions
from reachbox.sandbox.host.data import Shown
from reachbox_guest import layout

# Forks share their template's hash seed and address layout, so a template is replaced after this much use.
TEMPLATE_SECONDS, TEMPLATE_CLONES = 600, 5000

_IMPORT_PATH = {str(Path(__file__).parents[4]), str(Path(layout.__file__).parents[1])}  # reachbox and its guest
_KEEPER = (
    "import os, sys; sys.path += sys.argv[3:]; from reachbox.sandbox.backends.native.keeper import main; "
    "sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(1)); main()"
)


class NativeBackend:
    name = "native"

    def __init__(self, keeper: "_KeeperClient", sandbox_environment: Path, view: bytes, shown: Shown) -> None:
        self._keeper, self._environment, self._view, self._shown = keeper, sandbox_environment, view, shown
        self._asking = asyncio.Lock()
        self._closed = False
        self.cores, self.memory = _capacity()

    @classmethod
    async def open(cls, settings: Settings, shown: Shown) -> "NativeBackend":
        keeper = await _KeeperClient.start()  # first, so that a host that cannot run it downloads nothing
        try:
            packages, guest = await asyncio.to_thread(environment.prepare, settings)
            life = {"template_life": (TEMPLATE_SECONDS, TEMPLATE_CLONES)}
            view = json.dumps(environment.view(packages, guest, shown.protected) | life).encode()
            await keeper.send(view)
            backend = cls(keeper, packages, view, shown)
            if not (proof := packages / ".starts").exists():
                await backend._prove_start(settings)
                with contextlib.suppress(OSError):  # the cache may be read-only
                    proof.touch()
        except BaseException:
            await keeper.stop()
            raise
        return backend

    async def start(self, spec: Spec, *, ahead: bool) -> "NativeContainer":
        async with self._asking:
            if self._closed:
                raise Unavailable("the runner has closed")
            sources = self._shown.sources()
            (channel, far_channel), (lifeline, far_lifeline) = socket.socketpair(), _packets()
            container = NativeContainer(SupervisorChannel(channel), lifeline, partial(self._shown.replaced, sources))
            try:
                with far_channel, far_lifeline:
                    wanted = json.dumps(vars(spec) | {"sources": sources}).encode()
                    request = wanted, far_channel.fileno(), far_lifeline.fileno()
                    try:
                        await self._keeper.send(*request)
                    except ConnectionError:
                        await self._replace_keeper()
                        await self._keeper.send(*request)
            except BaseException:
                container.close()
                raise
        return container

    async def layer(self, additions: Additions) -> str:
        return str(await asyncio.to_thread(environment.add_layer, self._environment, additions))

    async def bundle(self, layer: str, beneath: str | None) -> Path:
        return await asyncio.to_thread(environment.bundle, Path(layer), Path(beneath or self._environment))

    async def close(self) -> None:
        async with self._asking:
            self._closed = True
            await self._keeper.stop()

    async def _prove_start(self, settings: Settings) -> None:
        """Once for an environment, so that ``auto`` passes over a host or a Python on which no container starts."""
        limits = Limits(cpus=min(settings.sandbox.limits.cpus, 1))
        container = await self.start(Spec.of(limits, layout.BARE), ahead=False)
        try:
            await wait_until_ready(container)
        except Unavailable as error:
            if "template died" not in str(error) and layout.PYTHON not in str(error):
                raise
            raise Unavailable(
                f"{error}; if {environment.interpreter()} needs more of the host, "
                "as a Python from Nix or Homebrew does, name that in sandbox.mounts"
            ) from None
        finally:
            container.close()

    async def _replace_keeper(self) -> None:
        successor = await _KeeperClient.start()
        await self._keeper.stop()
        self._keeper = successor
        await successor.send(self._view)


class NativeContainer:
    def __init__(
        self, channel: SupervisorChannel, lifeline: socket.socket, replaced: Callable[[], Path | None]
    ) -> None:
        self.channel, self._lifeline, self.replaced = channel, lifeline, replaced
        lifeline.setblocking(False)

    def connection(self, label: bytes) -> socket.socket | None:
        """The supervisor has put the connection's own descriptor on the lifeline."""
        try:
            _, rights, _, _ = self._lifeline.recvmsg(1, socket.CMSG_LEN(4), socket.MSG_CMSG_CLOEXEC)
            descriptor = int.from_bytes(rights[0][2], sys.byteorder)
        except (OSError, IndexError):
            return None
        try:
            return socket.socket(fileno=descriptor)
        except OSError:
            os.close(descriptor)
            raise Broken("it passed a descriptor that is no socket") from None

    def tunnel(self, kind: int, payload: bytes) -> None:
        raise Broken(f"it sent an unexpected frame (kind {kind})")

    async def autopsy(self) -> Autopsy:
        with contextlib.suppress(OSError):  # TimeoutError is one too
            self._lifeline.shutdown(socket.SHUT_WR)
            async with asyncio.timeout(10):
                while message := await asyncio.get_running_loop().sock_recv(self._lifeline, 4096):
                    if message.startswith(b"!"):
                        return Autopsy(True) if message == b"!out of memory" else Autopsy(cause=one_line(message[1:]))
        return Autopsy()

    def close(self) -> None:
        self.channel.close()
        _hang_up(self._lifeline)


class _KeeperClient:
    def __init__(self, process: subprocess.Popen[bytes], control: socket.socket) -> None:
        self._process, self._control = process, control

    @classmethod
    async def start(cls) -> "_KeeperClient":
        try:
            return await cls._start(_scope_command())
        except _NoScope as refusal:  # a cgroup may be delegated all the same, as in a service with Delegate=yes
            try:
                return await cls._start([])
            except Unavailable as error:
                raise Unavailable(f"{error} (systemd-run said: {refusal})") from None

    @classmethod
    async def _start(cls, scope: list[str]) -> "_KeeperClient":
        command = [environment.interpreter(), "-I", "-S", "-c", _KEEPER, str(os.getpid()), "scope" * bool(scope)]
        ours, theirs = _packets()
        ours.setblocking(False)
        with theirs:
            # In a session of its own, so that Ctrl-C reaches the runner alone, which then ends runs in good order.
            process = subprocess.Popen(
                [*scope, *command, *_IMPORT_PATH],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE if scope else None,
                cwd="/",
                env=_bus_variables(),
                start_new_session=True,
            )
        keeper = cls(process, ours)
        with process.stderr or contextlib.nullcontext():
            if (answer := await asyncio.get_running_loop().sock_recv(ours, 4096)) == b"ready":
                return keeper
            await keeper.stop()
            if process.stderr and not answer:
                raise _NoScope(one_line(process.stderr.read()))
        raise Unavailable(one_line(answer) or "its keeper process did not start")

    async def send(self, message: bytes, *descriptors: int) -> None:
        while True:
            try:
                socket.send_fds(self._control, [message], descriptors) if descriptors else self._control.send(message)
            except BlockingIOError:
                await asyncio.sleep(0.001)
            else:
                return

    async def stop(self) -> None:
        _hang_up(self._control)
        while self._process.poll() is None:
            await asyncio.sleep(0.001)


class _NoScope(Unavailable):
    pass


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


def _packets() -> tuple[socket.socket, socket.socket]:
    return socket.socketpair(type=socket.SOCK_SEQPACKET)


def _hang_up(sock: socket.socket) -> None:
    """Closing alone is not enough while a forked child of this process holds a copy."""
    with contextlib.suppress(OSError):
        sock.shutdown(socket.SHUT_RDWR)
    sock.close()
