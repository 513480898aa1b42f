"""Between the runner and its proxy.

Orders go to the proxy's standard input, pickled, and may bring a socket along:

    ("start", ca_pem, runner_pid)   ("policy", Policy)   ("accept", door, Terms)   ("close", door)

Reports come from its standard output as lines of JSON, since they carry what a script wrote:

    ["ready", pid]   ["record", door, {...}]   ["spent", door, {...}]   ["ended", door]   ["closed", door]
"""

import pickle
import socket
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from reachbox_proxy.policy import Rule

Order = tuple[Any, ...]


@dataclass(frozen=True)
class Terms:
    """What the proxy must know of a run."""

    run_id: str
    subject: str
    rules: tuple[Rule, ...] = ()  # its own, after the allowlist's
    spent: dict[str, int] = field(default_factory=dict)  # of its budget, under a proxy that has since died


if sys.platform == "win32":
    from typing import IO

    def send(pipe: IO[bytes], pid: int, order: Order, sock: socket.socket | None) -> None:
        pickle.dump((order, sock and sock.share(pid)), pipe)
        pipe.flush()

    def receive() -> Iterator[tuple[Order, socket.socket | None]]:
        while True:  # until EOFError
            order, shared = pickle.load(sys.stdin.buffer)
            yield order, shared and socket.fromshare(shared)

else:

    def send(channel: socket.socket, order: Order, sock: socket.socket | None) -> None:
        data = pickle.dumps(order)
        socket.send_fds(channel, [len(data).to_bytes(4)], [sock.fileno()] if sock else [])
        channel.sendall(data)

    def receive() -> Iterator[tuple[Order, socket.socket | None]]:
        channel = socket.socket(fileno=sys.stdin.fileno())
        while True:
            size, descriptors, _, _ = socket.recv_fds(channel, 4, 1)
            if not size:
                return
            order = pickle.loads(channel.recv(int.from_bytes(size), socket.MSG_WAITALL))
            yield order, socket.socket(fileno=descriptors[0]) if descriptors else None
