"""Gets preloaded libraries ready for a script: small, typical uses of each, and then a tidy memory.

Neither leaves any state behind that a script could see. Each use imports its own library, which a
template may not have.
"""

import gc
import io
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
_ROWS = "".join(f"2026-01-{day:02},{'abc'[day % 3]},{day},{day / 7:.2f}\n" for day in range(1, 29))
_TABLE = f"day,kind,count,share\n{_ROWS}"
_HUGE = 2**21
_FULL_ENOUGH = 0.9  # a block that is mostly untouched would only waste memory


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


def arrays() -> None:
    import numpy

    numbers = numpy.arange(12.0).reshape(3, 4)
    str((numbers * 2 + 1).mean(axis=0).round(2))


def tables() -> None:
    import pandas

    table = pandas.read_csv(io.BytesIO(_TABLE.encode()))
    table["value"] = table["count"] * table.share
    totals = table[table.value > 1].groupby("kind").value.sum().round(2).sort_values()
    str(totals.to_dict()), str(totals), str(table.head())
    table.groupby(table.kind).agg({"count": "mean"}).reset_index().to_csv(io.StringIO())


def charts() -> None:
    import pandas
    from matplotlib import pyplot

    try:
        axes = pandas.Series([1, 2], index=["a", "b"]).plot.bar(title="Warm-up")
        axes.plot([0, 1], [1, 2])
        axes.figure.savefig(io.BytesIO(), format="png")
    finally:
        pyplot.close("all")
        # A script's first plot must import matplotlib, and load whichever backend the script has chosen.
        pandas.plotting._core._backends.clear()
        pyplot._backend_mod = None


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
