"""A native template: it clones a container for each request from the keeper, or forks a template that loads more.

It starts already confined, and handles only limits and descriptors: a run's code and files reach the clone directly.
"""

import _signal as signal  # type: ignore[import-not-found]
import _socket
import json
import os
import struct
from typing import Any, NoReturn

from reachbox_guest import confine, layout, supervisor, syscalls
from reachbox_guest.channel import Channel
from reachbox_guest.connections import Connections
from reachbox_guest.meters import Meters
from reachbox_guest.preload import Preload

KEEPER = 3  # the descriptor of the socket to the keeper
_LONGEST = 2**16


def main() -> None:
    preload = Preload()
    preload.compare_with_layer()
    keeper = _socket.socket(fileno=KEEPER)
    setup = json.loads(keeper.recv(_LONGEST))
    syscalls.numbers.update(setup["numbers"])
    confinement = confine.Confinement(bytes.fromhex(setup["seccomp"]), setup["hierarchies"])
    while True:
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        preload.freeze()
        keeper.send(b"ready")
        steps = _serve(keeper, confinement, preload)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        preload.grow(steps)


def _serve(keeper: _socket.socket, confinement: confine.Confinement, preload: Preload) -> str:
    """It returns only in a fork that is to become a fuller template: with its steps, and with a socket of its own."""
    while True:
        message, rights, _, _ = keeper.recvmsg(_LONGEST, _socket.CMSG_SPACE(128), _socket.MSG_CMSG_CLOEXEC)
        if not message:
            os._exit(0)  # a root is PID 1 of a namespace around the other templates and all containers
        descriptors = memoryview(rights[0][2]).cast("i").tolist()
        try:
            if not message.startswith(layout.GROW):
                _clone(keeper, message, descriptors, confinement, preload)
            elif not os.fork():
                os.dup2(descriptors[0], KEEPER, inheritable=False)
                return message.removeprefix(layout.GROW).decode()
        except OSError as error:
            if not message.startswith(layout.GROW):  # there, the keeper sees the new socket close
                keeper.send(str(error).encode())
        finally:
            for descriptor in descriptors:
                os.close(descriptor)


def _clone(
    keeper: _socket.socket, message: bytes, descriptors: list[int], confinement: confine.Confinement, preload: Preload
) -> None:
    if not (pid := syscalls.clone(confine.NAMESPACES)):
        _become_container(message, descriptors, confinement, preload)
    descriptors.append(syscalls.pidfd_open(pid))
    keeper.sendmsg([b"cloned"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("i", descriptors[-1]))])


def _become_container(
    message: bytes, descriptors: list[int], confinement: confine.Confinement, preload: Preload
) -> NoReturn:
    host, lifeline, *cgroup = descriptors
    channel = Channel(host, host)

    def build() -> supervisor.Supervisor:
        os.close(KEEPER)
        request: dict[str, Any] = json.loads(message)
        states = cgroup.pop() if request["mapped"] else None
        mounter = cgroup.pop() if request["overlay"] else None
        meters = Meters(request["version"], dict(zip(request["meters"], cgroup, strict=False)))
        sizes = request["tmp"], request["work"], request["home"]
        entrances = cgroup[len(request["meters"]) :]
        renames = confinement.apply(entrances, *sizes, request["overlay"], request["user_home"])
        connections = Connections(channel, lifeline)
        return supervisor.Supervisor(
            channel, connections, meters, preload, request["work"], mounter, renames, states, request["user_home"]
        )

    supervisor.serve(channel, build)
