"""Proves each limit on a backend by running a script into it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from reachbox.config.limits import Limits
from reachbox.config.settings import Settings
from reachbox.errors import ReachboxError, Unavailable
from reachbox.sandbox.blocking import Runner
from reachbox.sandbox.result import Result, Status
from reachbox.units import MIB, format_size

_MEMORY = "held = [b'x' * 2**20 for _ in range({mib})]"
_PIDS = """
import os, signal
count = 0
try:
    while count < {most}:
        os.posix_spawn("/bin/sleep", ["sleep", "600"], {{}})
        count += 1
except OSError:
    pass
count
"""
_CPU = """
import os, time
start = time.monotonic()
for _ in range(2):
    if not os.fork():
        while time.monotonic() < start + 1: pass
        os._exit(0)
os.wait(); os.wait()
"""
_FILL = """
size = 0
try:
    with open("{folder}/fill", "wb", buffering=0) as file:
        while size <= {most}:
            size += file.write(bytes(2**20))
except OSError:
    pass
size
"""
_ROOT = """
import errno, os
def refusal(path):
    try:
        os.mkdir(path)
    except OSError as error:
        return errno.errorcode[error.errno]
{refusal(path) for path in ("/new", "/usr/new", "/etc/new", "/opt/sandbox/new")}
"""
_NETWORK = """
import socket
devices = [name for _, name in socket.if_nameindex() if name.startswith(("lo", "eth", "en", "wl"))]
devices, open("/proc/net/route").readlines()[1:]
"""
_PRIVILEGES = """
import ctypes, os
status = dict(line.split(":", 1) for line in open("/proc/self/status"))
try:
    os.setuid(0)
except OSError:
    pass
os.getuid() != 0, [int(status["CapEff"], 16), int(status["CapBnd"], 16), ctypes.CDLL(None).prctl(39, 0, 0, 0, 0)]
"""
_SECCOMP = """
import ctypes
ctypes.CDLL(None).unshare(0x10000000), ctypes.CDLL(None).ptrace(0, 0, 0, 0)
"""


@dataclass(frozen=True)
class Proof:
    limit: str
    holds: bool
    evidence: str


@dataclass(frozen=True)
class DoctorReport:
    backend: str
    missing: str | None  # why the backend is not available, and the fix
    findings: tuple[Proof, ...] = ()


def examine(backend: str, settings: Settings) -> DoctorReport:
    try:
        if backend != "native":
            require_image(settings)
        with Runner(backend, config=settings, pool=0) as runner:
            runner.run("pass")
            return DoctorReport(backend, None, tuple(_findings(runner)))
    except ReachboxError as error:
        return DoctorReport(backend, str(error).removeprefix(f"{backend}: "))


def require_image(settings: Settings) -> None:
    """A check-up should not start a long build."""
    from reachbox.sandbox.backends.docker import client, image  # Docker's SDK is slow to import

    if not image.find(client.connect(), image.tag(settings.sandbox)):
        raise Unavailable("the sandbox's image is not built; run: reachbox image build")


def _cpus(result: Result) -> float:
    """By the cgroup. gVisor's own account also counts the time for which a process was held back."""
    return round((result.usage.cpu_ms or 0) / max(result.usage.wall_ms, 1), 2)


def _findings(runner: Runner) -> Iterator[Proof]:
    limits = replace(runner.limits, timeout=120)
    memory, tmp, work = int(limits.memory), int(limits.tmp), int(limits.work)

    def prove(limit: str, code: str, holds: Callable[[Result], bool], evidence: str, under: Limits = limits) -> Proof:
        result = runner.run(code, limits=under)
        if holds(result):
            return Proof(limit, True, evidence.format(value=result.value, cpus=_cpus(result)))
        seen = f"{result.status}, {result.value or result.stderr[-200:] or result.usage}"
        return Proof(limit, False, f"it did not hold ({seen}); do not run untrusted code on this backend")

    def fills(folder: str, size: int) -> Proof:
        def holds(result: Result) -> bool:
            stopped = "disk" in result.limits_hit and int(result.value or 0) <= size
            return stopped or (size >= memory - 32 * MIB and result.status == Status.OUT_OF_MEMORY)

        return prove(folder, _FILL.format(folder=folder, most=size), holds, f"writing stopped at {format_size(size)}")

    yield prove(
        "memory",
        _MEMORY.format(mib=memory // MIB + 64),
        lambda result: result.status == Status.OUT_OF_MEMORY,
        f"a script was killed at {format_size(memory)}",
    )
    yield prove(
        "pids",
        _PIDS.format(most=limits.pids + 1),
        lambda result: "pids" in result.limits_hit,
        f"starting processes failed after {{value}}, with a limit of {limits.pids}",
    )
    # Half a CPU, because any machine, however small or busy, could give two busy processes more than that.
    yield prove(
        "cpu",
        _CPU,
        lambda result: 0 < _cpus(result) < 0.65,
        "two busy processes got {cpus} CPUs, with a limit of 0.5",
        replace(limits, cpus=0.5),
    )
    yield prove(
        "time",
        "while True: pass",
        lambda result: result.status == Status.TIMEOUT,
        "an endless loop was stopped",
        replace(limits, timeout=0.3),
    )
    yield fills("/tmp", tmp)
    yield fills("/work", work)
    yield prove("output", "print('x' * 2**21)", lambda result: result.truncated, "a flood was cut to 1m")
    yield prove("root", _ROOT, lambda result: result.value == "{'EROFS'}", "writing to it failed: read-only")
    yield prove("network", _NETWORK, lambda result: result.value == "(['lo'], [])", "only loopback, and no route")
    yield prove("privileges", _PRIVILEGES, lambda result: result.value == "(True, [0, 0, 1])", "becoming root failed")
    yield prove("seccomp", _SECCOMP, lambda result: result.value == "(-1, -1)", "unshare and ptrace were refused")
