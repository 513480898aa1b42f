"""Gets an interpreter ready for a script: a run of the plainest kind, and a tidy memory. No script can tell."""

import gc
import os
import sys
from collections.abc import Iterator

from reachbox_guest import buffers, exit, notebook, syscalls

_PLAIN = b"""
import os, struct
def double(n):
    return 2 * n
with open(os.devnull, "w") as sink:
    print(f"{double(1)}", [letter for letter in "ab"], {"a": 1.5}, file=sink)
print(end="")
"""
_POOL, _POOL_HEADER, _MOST_HOLES = 2**14, 48, 200_000  # of Python's allocator for small objects
_PAGE, _HUGE = os.sysconf("SC_PAGE_SIZE"), 2**21
_RESERVE = 3 * _HUGE
_FULL_ENOUGH = 0.9  # a block that is mostly untouched would only waste memory

_kept: list[bytes] = []


def plain() -> None:
    os.environ["WARM_UP"] = os.listdir("/")[0]
    del os.environ["WARM_UP"]
    previous = sys.modules["__main__"]
    notebook.MainModule().run_source(_PLAIN, "<warm-up>")
    sys.modules["__main__"] = previous
    buffers.flush_files(gc.get_objects())
    buffers.flush_streams()
    exit.warm_up()
    gc.collect()


def reserve_memory() -> None:
    """Leave both allocators some memory that is in place already, for a script's first objects and buffers."""
    if not _kept:
        _kept.extend([bytes(400) for _ in range(5000)][::1000])  # an arena goes when its last object does
        syscalls.free(syscalls.malloc(_RESERVE + _HUGE))  # the C library then takes such sizes from its heap
        block = syscalls.malloc(_RESERVE)
        start = -(-block // _HUGE) * _HUGE
        syscalls.advise(start, (block + _RESERVE - start) // _HUGE * _HUGE, syscalls.MADV_HUGEPAGE)
        syscalls.advise(block // _PAGE * _PAGE, _RESERVE, syscalls.MADV_POPULATE_WRITE)
        syscalls.free(block)


def fill_holes() -> None:
    """Loading leaves small gaps all over the heap. Every few objects that went in them would cost a page fault."""
    allocate = syscalls.allocate_object
    for size in range(16, 513, 16):
        in_a_row = last = 0
        for _ in range(_MOST_HOLES):
            in_a_row = in_a_row + 1 if (address := allocate(size)) == last + size else 0
            last = address
            if (in_a_row + 2) * size + _POOL_HEADER > _POOL:  # a whole pool was empty, so no other has a gap
                break


def tidy_memory() -> None:
    """For a template. Both steps are hints, which the kernel may decline."""
    for start, end, permissions, name, has_own_pages in [*_regions()]:
        if permissions == "rw-p" and name in ("", "[heap]"):
            _collapse(start, end)
        elif permissions in ("r-xp", "r--p") and name.startswith("/") and not has_own_pages:
            # Library code that importing touched. A fork does not inherit these mappings, so they would only pin cache:
            # 46 MiB of the pandas template's 103.
            syscalls.advise(start, end - start, syscalls.MADV_DONTNEED)


def _collapse(start: int, end: int) -> None:
    """On huge pages, a heap is less work to fork and to free: with pandas, about 0.5 ms of a 3.3 ms clone."""
    for block in range(-(-start // _HUGE) * _HUGE, end - _HUGE + 1, _HUGE):
        if syscalls.resident_share(block, _HUGE) >= _FULL_ENOUGH:
            syscalls.advise(block, _HUGE, syscalls.MADV_COLLAPSE)


def _regions() -> Iterator[tuple[int, int, str, str, bool]]:
    with open("/proc/self/smaps") as file:
        for words in map(str.split, file):
            if not words[0].endswith(":"):
                span, permissions, name = words[0], words[1], " ".join(words[5:])
            elif words[0] == "Anonymous:":
                start, end = (int(address, 16) for address in span.split("-"))
                yield start, end, permissions, name, words[1] != "0"
