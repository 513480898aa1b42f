"""Containers under gVisor, whose kernel shows them no cgroup. So the host proves their limits and reads their usage.

The cgroup holds all of gVisor: its kernel, its file server, and the host processes in which a script's code runs.
"""

import contextlib
import socket
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec

from reachbox.errors import Unavailable
from reachbox.sandbox.backends import seccomp
from reachbox.sandbox.backends.base import Spec
from reachbox.sandbox.backends.channel import Done, SupervisorChannel
from reachbox_guest import meters

_SIGNALLING = ("kill", "tkill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo")
_RENAMED = ("pselect",)  # gVisor's own name for pselect6
_COUNTERS = ("cpu_ns", "oom_kills")


def is_named(info: dict[str, Any], runtime: str | None) -> bool:
    """Whether ``runtime``, or else the engine's default one, is gVisor by its name or its program's."""
    name = runtime or info.get("DefaultRuntime") or ""
    known = (info.get("Runtimes") or {}).get(name) or {}
    return any(
        "runsc" in word for word in (name, PurePosixPath(known.get("path", "")).name, known.get("runtimeType", ""))
    )


def profile() -> dict[str, object]:
    """gVisor turns every error of a filter into EPERM, so ENOSYS must come from asking for a tracer.

    And unlike Linux it delivers any signal to PID 1, so that `pkill python` would end the supervisor.
    """
    usual: dict[str, Any] = seccomp.docker_profile(chooses_default_error=False)
    first = {"index": 0, "value": 0xFFFFFFFF, "valueTwo": 1, "op": "SCMP_CMP_MASKED_EQ"}
    spare_supervisor = {"names": _SIGNALLING, "action": "SCMP_ACT_ERRNO", "args": [first]}
    rules = [rule for rule in usual["syscalls"] if rule.get("errnoRet") != seccomp.ENOSYS]
    return usual | {"syscalls": [spare_supervisor, {"names": _RENAMED, "action": "SCMP_ACT_ALLOW"}, *rules]}


def adapt(config: dict[str, Any]) -> dict[str, Any]:
    """PID 1 starts as gVisor's root, with just enough to stop being that. `reachbox_guest.gvisor` says why."""
    host = config["HostConfig"]
    host = host | {"CapAdd": ["SETUID", "SETGID", "SETPCAP"], "PidsLimit": _host_pids(host["PidsLimit"])}
    return config | {"User": "0:0", "HostConfig": host}


def _host_pids(pids: int) -> int:
    """The cgroup's limit. gVisor needs several host threads for each of a script's, and crashes if it is refused one.

    A script's own limit is therefore RLIMIT_NPROC, which gVisor counts for one container alone.
    """
    return min(256 + 32 * pids, 2**22)


def prove_limits(identity: str, pid: int, spec: Spec) -> meters.Meters:
    """The meters of a started container's cgroup, if that holds every limit. ``pid`` is what the engine says."""
    try:
        command, cgroup = (Path(f"/proc/{pid}/{name}").read_bytes() for name in ("cmdline", "cgroup"))
    except OSError:
        command = cgroup = b""
    if identity.encode() not in command + cgroup:
        raise Unavailable(
            "the limits of gVisor cannot be proved, since this process does not see the engine's containers; "
            "run Reachbox on the engine's own machine, outside any container"
        )
    if not command.startswith(b"runsc-sandbox\0"):
        raise Unavailable("the runtime has the name of gVisor, but is another program; see `docker info`")
    from reachbox.sandbox.backends.native import cgroups  # only Linux can import it

    version, folders = cgroups.version(), cgroups.folders_in(cgroup.decode())
    asked = vars(spec) | {"pids": _host_pids(spec.pids)}
    own = "a cgroup for each container", all(identity in folder for folder in folders.values())
    for limit, holds in (own, *meters.limit_checks(asked, version, folders)):
        if not holds:
            raise Unavailable(f"the engine did not enforce {limit}; see `docker info`, and the arguments of runsc")
    return meters.Meters.open(version, folders)


class MeteredChannel(SupervisorChannel):
    """Adds the cgroup's figures to a supervisor's reports. Its count of pids is of host threads, and is left out."""

    def __init__(self, sock: socket.socket, gauges: meters.Meters) -> None:
        super().__init__(sock)
        self._meters = gauges
        self._before: dict[str, int | None] = {}

    def begin_run(self) -> None:
        self._before = {meter: self.read(meter) for meter in _COUNTERS}

    def outcome(self, payload: bytes) -> Done:
        spent = {
            meter: now - before
            for meter, before in self._before.items()
            if before is not None and (now := self.read(meter)) is not None
        }
        return msgspec.structs.replace(super().outcome(payload), **spent, peak_memory=self.read("peak_memory"))

    def read(self, meter: str) -> int | None:
        with contextlib.suppress(OSError):  # the cgroup has gone with its container
            return self._meters.read(meter)
        return None

    def close(self) -> None:
        self._meters.close()
        super().close()
