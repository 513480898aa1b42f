"""PID 1 of a service container that runs containers inside itself, as the worker of compose.yaml does.

It starts as root, with the rights of an outer container. It runs ``reachbox`` with this module's arguments, as the
user `reachbox` and with none of those rights, and starts a keeper for each runner of that user that asks for one.
"""

import contextlib
import os
import pwd
import signal
import socket
import struct
import subprocess
import sys
import threading

from reachbox.errors import Unavailable
from reachbox.sandbox.backends.links import PACKETS
from reachbox.sandbox.backends.native import backend
from reachbox.sandbox.backends.native.libseccomp import Libseccomp
from reachbox.sandbox.backends.nested import own_cgroups
from reachbox_guest import syscalls

_USER = "reachbox"
_PEER = struct.Struct("iII")  # a pid, a user and a group


def main() -> int:
    try:
        if os.getpid() != 1 or os.geteuid():
            raise Unavailable("this must be the first process of a container, and root")
        own_cgroups.take()
        user, listener = pwd.getpwnam(_USER), _listen()
        command = _start_without_rights(user, sys.argv[1:])
    except (Unavailable, OSError) as error:
        sys.exit(f"reachbox: {error}; start the container with the options that the worker has in compose.yaml")

    def forward(number: int, _: object) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(command.pid, number)

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, forward)
    threading.Thread(target=_start_keepers, args=(listener, user.pw_uid), daemon=True).start()
    while (ended := os.wait())[0] != command.pid:
        pass  # a keeper, or an orphan
    code = os.waitstatus_to_exitcode(ended[1])
    return code if code >= 0 else 128 - code


def _listen() -> socket.socket:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(backend.KEEPERS)
    listener = socket.socket(socket.AF_UNIX, PACKETS)
    listener.bind(backend.KEEPERS)
    os.chmod(backend.KEEPERS, 0o666)  # each caller's user is checked instead, since chown would take a capability
    listener.listen()
    return listener


def _start_without_rights(user: pwd.struct_passwd, arguments: list[str]) -> subprocess.Popen[bytes]:
    """Leaving root drops every capability. A run's own seccomp filter takes away the keeper's system calls."""
    allowed = syscalls.SeccompFilter(Libseccomp().compile())
    syscalls.forbid_new_privileges()
    return subprocess.Popen(
        [os.path.join(os.path.dirname(sys.executable), "reachbox"), *arguments],
        user=user.pw_uid,
        group=user.pw_gid,
        extra_groups=[group for group in os.getgroups() if group],
        env=os.environ | {"HOME": user.pw_dir},
        preexec_fn=allowed.load,
    )


def _start_keepers(listener: socket.socket, user: int) -> None:
    while True:
        with contextlib.suppress(OSError), listener.accept()[0] as runner:  # which sees its socket close, and says so
            pid, caller, _ = _PEER.unpack(runner.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _PEER.size))
            if caller != user:
                runner.send(f"only the user {_USER} may run containers here; add --user {_USER}".encode())
                continue
            command = backend.keeper_command(pid, in_own_scope=False)
            as_stdin = os.POSIX_SPAWN_DUP2, runner.fileno(), 0
            os.posix_spawn(command[0], command, {"LC_ALL": "C.UTF-8"}, file_actions=[as_stdin], setsid=True)


if __name__ == "__main__":
    sys.exit(main())
