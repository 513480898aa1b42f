"""The outer container's first process. It starts the two that need no rights, and then becomes the keeper.

When it ends, the kernel kills all that is left in the container.
"""

import contextlib
import fcntl
import os
import resource
import socket
import sys
import traceback
from collections.abc import Callable

from reachbox.errors import Unavailable
from reachbox.sandbox.backends.native import keeper, rootfs
from reachbox.sandbox.backends.native.mounter.process import close_all_but
from reachbox.sandbox.backends.nested import folders, frames, layers, own_cgroups
from reachbox.sandbox.backends.nested.bpf import FilterAssembler
from reachbox.sandbox.backends.nested.relay import SocketRelay
from reachbox_guest import layout, syscalls

# Neither is a run's user, nor the other's.
_RELAY, _UNPACKER = layout.UID - 1, layout.UID - 2


def main(shown: dict[str, list[str]], runner: int) -> None:
    """``shown``: the data folder and each path of ``sandbox.mounts``, with some of the host's names in it."""
    try:
        assembler = FilterAssembler()
        own_cgroups.take()
        _make_folders()
    except (Unavailable, OSError) as error:
        sys.exit(str(error))
    syscalls.numbers.update({name: assembler.number(name) for name in syscalls.UNWRAPPED})
    for path, names in shown.items():
        if os.waitpid(_fork(_confirm, path, names, runner), 0)[1]:
            sys.exit(1)
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    incoming, outgoing = os.dup(0), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDWR), 0)
    os.dup2(0, 1)

    (control, to_keeper), (bundles, to_unpacker) = (socket.socketpair(type=socket.SOCK_SEQPACKET) for _ in range(2))
    with to_keeper, to_unpacker:
        relay = _fork(_relay, incoming, outgoing, to_keeper, to_unpacker)
    os.close(incoming)
    os.close(outgoing)
    with bundles:
        _fork(_unpack, bundles)
    with control:
        keeper.run(control, relay, in_own_scope=False, compiler=FilterAssembler)
    os.waitpid(relay, 0)  # it passes on why the keeper refused


def _make_folders() -> None:
    os.umask(0o022)
    os.chmod(folders.VOLUME, 0o777)
    os.seteuid(_UNPACKER)
    os.mkdir(folders.LAYERS)
    os.seteuid(0)
    syscalls.set_dumpable(True)  # as it was, or the keeper could not open the namespaces of its own children
    os.chmod(folders.VOLUME, 0o755)
    os.makedirs("/tmp", exist_ok=True)  # where a template puts its root together; an image need not have it
    os.mkdir(folders.STORE)
    os.mkdir(folders.IMAGE)
    # The engine's own files are not in this. They would tell a run of its machine's hosts and name servers.
    syscalls.mount("/", folders.IMAGE, "", syscalls.MS_BIND)
    for name, text in (("hosts", layout.HOSTS), ("hostname", f"{layout.USER}\n"), ("resolv.conf", "")):
        with open(f"{folders.IMAGE}/etc/{name}", "w") as file:
            file.write(text)


def _confirm(path: str, names: list[str], runner: int) -> None:
    """Look at it as a run would. A remote engine mounts a folder of its own machine that has the same path."""
    from reachbox_guest import docker, supervisor  # slow to import, and most runners show runs nothing

    syscalls.unshare(syscalls.CLONE_NEWNS)
    syscalls.attach_tree(rootfs.named_copy(path, path, [], runner=runner), path)
    _leave_root(layout.UID)
    if path == layout.DATA:
        if not os.access(path, os.R_OK):
            sys.exit("its user may not read the data folder; run chmod -R a+rX on that, or use --file")
        return
    try:
        docker.confirm_mount(path, names)
    except supervisor.RunRefused as error:
        sys.exit(str(error))


def _relay(incoming: int, outgoing: int, to_keeper: socket.socket, to_unpacker: socket.socket) -> None:
    for descriptor in (incoming, outgoing):
        with contextlib.suppress(OSError):  # it may be no pipe
            fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, 2**20)
    close_all_but(incoming, outgoing, to_keeper.fileno(), to_unpacker.fileno())
    _leave_root(_RELAY)
    SocketRelay(incoming, outgoing, {frames.KEEPER: to_keeper, frames.LAYERS: to_unpacker}).serve()


def _unpack(bundles: socket.socket) -> None:
    close_all_but(bundles.fileno())
    _leave_root(_UNPACKER)
    layers.serve(bundles)


def _fork(action: Callable[..., None], *arguments: object) -> int:
    if pid := os.fork():
        return pid
    try:
        action(*arguments)
        os._exit(0)
    except (SystemExit, OSError) as refusal:
        print(refusal, file=sys.stderr, flush=True)
    except BaseException:
        traceback.print_exc()
    os._exit(1)


def _leave_root(user: int) -> None:
    """Every capability goes with it."""
    os.setgroups([])
    os.setresgid(user, user, user)
    os.setresuid(user, user, user)
    syscalls.forbid_new_privileges()
