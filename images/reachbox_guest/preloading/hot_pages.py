"""Finds the pages of memory that a piece of work touches, and lets a fork fault them in before it has a script.

A fork shares its template's memory, and copies each page the first time that it writes to it, as even reading a Python
object does. Those faults can take longer than a short script. Faulting a page in changes nothing that is in it.
"""

import os
import re
import signal
from array import array
from collections.abc import Callable, Iterator

from reachbox_guest import syscalls

_PAGE = os.sysconf("SC_PAGE_SIZE")
_ONE_IN = 17
SAMPLE_BYTES = _ONE_IN * _PAGE  # what a page of a sample stands for
_SECONDS = 20
_BATCH = 3 * 128
# The last byte of a page's entry in /proc/self/pagemap says if it is present (128), of a file (32), and unshared (1).
_COPIED, _OF_A_FILE = re.compile(rb"\x81+"), re.compile(rb"[\xa0\xa1]+")


class HotPages:
    def __init__(self, packed: bytes) -> None:
        self._calls = array("Q", packed)  # of madvise: an address, a length and the advice, over and over

    def sample(self, advice: int) -> list[int]:
        """Of the pages that are copied, or else mapped: those that are in any other list's sample if they are in it."""
        calls = zip(self._calls[::3], self._calls[1::3], self._calls[2::3], strict=True)
        spans = ((start // _PAGE, (start + length) // _PAGE) for start, length, its in calls if its == advice)
        return [page for first, end in spans for page in range(first + -first % _ONE_IN, end, _ONE_IN)]

    @classmethod
    def of(cls, work: Callable[[], object]) -> "HotPages":
        """Does ``work`` in a throwaway fork. If that fails, there are none."""
        ours, theirs = os.pipe()
        if not (pid := os.fork()):
            try:
                signal.alarm(_SECONDS)
                os.nice(5)
                regions = _regions()  # what the work maps is not there to be faulted in
                work()
                with open(theirs, "wb") as pipe:
                    pipe.write(array("Q", _touched(regions)))
                os._exit(0)
            finally:
                os._exit(1)
        os.close(theirs)
        with open(ours, "rb") as pipe:
            packed = pipe.read()
        return cls(b"" if os.waitpid(pid, 0)[1] else packed)

    def fault_in(self, until: Callable[[], bool]) -> None:
        """The kernel declines a range that this process lacks, and before Linux 5.14 it declines all."""
        calls = self._calls
        for start in range(0, len(calls), _BATCH):
            if until():
                return
            for at in range(start, min(start + _BATCH, len(calls)), 3):
                syscalls.advise(calls[at], calls[at + 1], calls[at + 2])


def _regions() -> list[tuple[int, int]]:
    with open("/proc/self/maps") as file:
        spans = [words[0].split("-") for words in map(str.split, file) if words[1][0] + words[1][3] == "rp"]
    return [(int(start, 16), int(end, 16)) for start, end in spans if int(end, 16) - int(start, 16) <= 2**30]


def _touched(regions: list[tuple[int, int]]) -> Iterator[int]:
    pagemap = os.open("/proc/self/pagemap", os.O_RDONLY)
    for start, end in regions:
        states = os.pread(pagemap, (end - start) // _PAGE * 8, start // _PAGE * 8)[7::8]
        for pattern, advice in ((_COPIED, syscalls.MADV_POPULATE_WRITE), (_OF_A_FILE, syscalls.MADV_POPULATE_READ)):
            for run in pattern.finditer(states):
                yield from (start + run.start() * _PAGE, (run.end() - run.start()) * _PAGE, advice)
