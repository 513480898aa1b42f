"""PID 1 under Docker. An engine may drop a limit with only a warning, so nothing is taken on trust."""

import json
import os
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from reachbox_guest import gvisor, layout, meters, supervisor, syscalls
from reachbox_guest.channel import Channel
from reachbox_guest.connections import TunnelledConnections
from reachbox_guest.preload import Preload


def main() -> None:
    channel = Channel(os.dup(0), os.dup(1))
    os.dup2(os.open(os.devnull, os.O_RDWR), 0)
    os.dup2(0, 1)

    def build() -> supervisor.Supervisor:
        asked = json.loads(sys.argv[1])
        version, folders = meters.own_cgroup()
        limits: Iterable[tuple[str, bool]]
        gauges: meters.Meters
        if asked["gvisor"]:  # the host proves the limits of its cgroup
            limits, gauges = gvisor.confine(channel, asked["user"], asked["pids"]), gvisor.TaskMeter(asked["pids"])
        else:
            limits, gauges = (
                meters.limit_checks(asked, version, folders),
                meters.Meters.open(version, folders, asked["sampled"]),
            )
        for limit, holds in (*limits, *_process_checks(), *_mount_checks(asked)):
            if not holds:
                raise supervisor.RunRefused(
                    f"the engine did not enforce {limit}, or its runtime hides that; see `docker info`"
                )
        for path, names in asked["mounts"].items():
            confirm_mount(path, names)
        return supervisor.Supervisor(
            channel, TunnelledConnections(channel), gauges, Preload(asked["preload"]), asked["work"]
        )

    supervisor.serve(channel, build)


def _process_checks() -> Iterator[tuple[str, bool]]:
    with open("/proc/self/status") as file:
        status = {name: value.strip() for name, _, value in (line.partition(":") for line in file)}
    with open("/proc/net/route") as file:
        routes = file.readlines()[1:]
    yield "a private pid namespace", os.getpid() == 1
    yield "a non-root user", os.getuid() != 0
    yield "the dropped capabilities", all(not int(status[name], 16) for name in ("CapEff", "CapPrm", "CapBnd"))
    yield "no-new-privileges", syscalls.are_new_privileges_forbidden()
    yield "the seccomp filter", status.get("Seccomp") == "2"
    yield "the absence of a network", not routes


def _mount_checks(asked: dict[str, Any]) -> Iterator[tuple[str, bool]]:
    yield "the read-only root", "ro" in dict(layout.mount_table()).get("/", ())
    for path in layout.WRITABLE:
        info = os.statvfs(path)
        size = asked[{layout.WORK: "work", layout.HOME: "home"}.get(path, "tmp")]
        yield f"the size of {path}", 0 < info.f_blocks * info.f_frsize < size + info.f_frsize
    shown = [f"{os.path.realpath(path)}/" for path in (layout.DATA, *asked["mounts"])]
    for path, options in layout.mount_table():
        if f"{path}/".startswith(tuple(shown)):
            yield f"read-only on {path}", "ro" in options
        elif path not in (*layout.WRITABLE, "/dev/mqueue") and os.path.isdir(path):  # such as a VOLUME of the image's
            yield f"a cap on {path}", not os.access(path, os.W_OK)


def confirm_mount(path: str, names: list[str]) -> None:
    if not os.access(path, os.R_OK):
        raise supervisor.RunRefused(f"its user may not read {path}, of sandbox.mounts; run chmod -R a+rX on that")
    if names and not (os.path.isdir(path) and layout.has_any(path, names)):
        raise supervisor.RunRefused(f"the engine cannot see this machine's {path}; remove it from sandbox.mounts")
