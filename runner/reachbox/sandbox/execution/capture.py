"""Keeps the head and the tail of an output stream, however much of it there is."""

from reachbox.units import MIB

KEPT = MIB


class Capture:
    def __init__(self, kept: int = KEPT) -> None:
        self._head, self._tail = bytearray(), bytearray()
        self._half = kept // 2
        self._total = 0

    def add(self, data: bytes) -> None:
        self._total += len(data)
        room = self._half - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        del self._tail[: -self._half]

    @property
    def truncated(self) -> bool:
        return self._total > 2 * self._half

    def text(self) -> str:
        left_out = self._total - 2 * self._half
        marker = f"\n[... {left_out:,} bytes left out ...]\n".encode() if self.truncated else b""
        return (self._head + marker + self._tail).decode(errors="replace")
