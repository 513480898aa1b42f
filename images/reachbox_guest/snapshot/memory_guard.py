"""Makes a large pickle raise ``MemoryError``, where the kernel would kill the interpreter with all its variables.

The limit that does so also counts memory that is only reserved, as libraries do when they start. So it is set only
while a large value is being pickled.
"""

import resource

from reachbox_guest import meters

LARGE = 2**21  # bytes of pickles, and as many more between two looks at the free memory
_FRAME = 2**15  # a shorter piece is the end of a pickle
_SPARE = 24 * 2**20  # for the supervisor, and for sending the state


class MemoryGuard:
    def __init__(self, pieces: list[bytes]) -> None:
        self._pieces, self._size, self._next_look = pieces, 0, LARGE
        self._usual: tuple[int, int] | None = None

    def write(self, piece: bytes) -> None:
        self._pieces.append(piece)
        if type(piece) is bytes and len(piece) >= _FRAME:
            self._size += len(piece)
            if self._size >= (self._next_look if self._usual else LARGE):
                self.engage()

    def engage(self) -> None:
        self._next_look = self._size + LARGE
        soft, hard = self._usual = self._usual or resource.getrlimit(resource.RLIMIT_DATA)
        if used := _data_size():
            most = used + max(meters.free_memory() - _SPARE, 0)
            resource.setrlimit(
                resource.RLIMIT_DATA, (most if soft == resource.RLIM_INFINITY else min(most, soft), hard)
            )

    def release(self) -> None:
        if self._usual:
            resource.setrlimit(resource.RLIMIT_DATA, self._usual)
            self._usual = None


def _data_size() -> int:
    with open("/proc/self/status", "rb", buffering=0) as file:
        return sum(1024 * int(line.split()[1]) for line in file.read().splitlines() if line.startswith(b"VmData:"))
