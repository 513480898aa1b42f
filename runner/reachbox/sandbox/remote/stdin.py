"""A file as a remote run's standard input."""

import contextlib
import threading
from collections.abc import Callable
from typing import BinaryIO

from reachbox.sandbox.remote import frames


def answer(source: BinaryIO, number: int, asked: bytes, send: Callable[[bytes], object]) -> None:
    """Answers WANTS_STDIN, on a thread that nobody waits for, since a pipe may stay open and silent."""

    def read() -> None:
        data = b""
        with contextlib.suppress(OSError, ValueError):
            data = getattr(source, "read1", source.read)(min(int.from_bytes(asked), frames.PAYLOAD)) or b""
        with contextlib.suppress(OSError, RuntimeError):  # the connection or its event loop has closed
            send(frames.frame(frames.STDIN, number, data))

    threading.Thread(target=read, daemon=True).start()
