"""A native template: it imports libraries once, then clones a container for each request from the keeper.

It starts already confined, and handles only limits and descriptors: a run's code and files reach the clone directly.
"""

import _signal as signal  # type: ignore[import-not-found]
import _socket
import json
import os
import struct
import sys
from typing import Any, NoReturn

from reachbox_guest import confine, layout, supervisor, syscalls, warmup
from reachbox_guest.channel import Channel
from reachbox_guest.connections import Connections
from reachbox_guest.meters import Meters
from reachbox_guest.preload import Preload

KEEPER = 3  # the descriptor of the socket to the keeper


def main() -> None:
    preload = Preload(sys.argv[1])
    preload.load()
    if sys.argv[1] != layout.BARE:
        preload.warm_up()
        if not _park_threads():
            os.execv(layout.PYTHON, layout.command("template", layout.BARE))  # slower, but safe to clone
        warmup.tidy_memory()
    keeper = _socket.socket(fileno=KEEPER)
    setup = json.loads(keeper.recv(2**16))
    syscalls.numbers.update(setup["numbers"])
    confinement = confine.Confinement(bytes.fromhex(setup["seccomp"]), setup["hierarchies"])
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    preload.freeze()
    keeper.send(b"ready")
    while True:
        message, rights, _, _ = keeper.recvmsg(4096, _socket.CMSG_SPACE(128))
        if not message:
            os._exit(0)  # this is PID 1 of a namespace around its containers, so they end with it
        descriptors = memoryview(rights[0][2]).cast("i").tolist()
        try:
            pid = syscalls.clone(confine.NAMESPACES)
            if not pid:
                _become_container(message, descriptors, confinement, preload)
            descriptors.append(syscalls.pidfd_open(pid))
            keeper.sendmsg([b"cloned"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("i", descriptors[-1]))])
        except OSError as error:
            keeper.send(str(error).encode())
        for descriptor in descriptors:
            os.close(descriptor)


def _park_threads() -> bool:
    """Whether only one thread is left. Thread pools such as OpenBLAS's stop at a fork, and restart when next used."""
    if not (pid := os.fork()):
        os._exit(0)
    os.waitpid(pid, 0)
    return len(os.listdir("/proc/self/task")) == 1


def _become_container(
    message: bytes, descriptors: list[int], confinement: confine.Confinement, preload: Preload
) -> NoReturn:
    host, lifeline, *cgroup = descriptors
    channel = Channel(host, host)

    def build() -> supervisor.Supervisor:
        os.close(KEEPER)
        request: dict[str, Any] = json.loads(message)
        mounter = cgroup.pop() if request["overlay"] else None
        meters = Meters(request["version"], dict(zip(request["meters"], cgroup, strict=False)))
        sizes = request["tmp"], request["work"], request["home"]
        renames = confinement.apply(cgroup[len(request["meters"]) :], *sizes, request["overlay"])
        connections = Connections(channel, lifeline)
        return supervisor.Supervisor(channel, connections, meters, preload, request["work"], mounter, renames)

    supervisor.serve(channel, build)
