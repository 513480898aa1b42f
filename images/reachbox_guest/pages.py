"""Tidies a template's memory once it has loaded. Both steps are hints, which the kernel may decline."""

from collections.abc import Iterator

from reachbox_guest import syscalls

_HUGE = 2**21
_FULL_ENOUGH = 0.9  # a block that is mostly untouched would only waste memory


def tidy() -> None:
    for start, end, permissions, name, has_own_pages in [*_regions()]:
        if permissions == "rw-p" and name in ("", "[heap]"):
            _collapse(start, end)
        elif permissions in ("r-xp", "r--p") and name.startswith("/") and not has_own_pages:
            # Library code that importing touched. A fork does not inherit these mappings, so they would only pin cache.
            syscalls.advise(start, end - start, syscalls.MADV_DONTNEED)


def _collapse(start: int, end: int) -> None:
    """On huge pages, a heap is far less work to fork and to free."""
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
