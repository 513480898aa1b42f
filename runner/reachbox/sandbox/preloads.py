"""Chooses what a container should have imported before it gets a script. A wrong guess costs time, nothing else."""

import re

from reachbox.sandbox.request import Request
from reachbox.units import KIB

BARE = "bare"
ALL = ("science", "plot", "pandas", "standard", BARE)  # as in reachbox_guest.preload, fattest first

_IMPORTS = re.compile(rb"(?:^|[;:])[ \t]{0,80}(?:import[ \t]+([\w., \t]+)|from[ \t]+(\w+))", re.MULTILINE)
_DRAWS = re.compile(rb"\.(?:plot|hist|boxplot)\b")
_ALWAYS_LOADED = {b"sys", b"os", b"time", b"io", b"itertools"}
_SCANNED = 64 * KIB


def choose(request: Request) -> str:
    if request.lang != "python" or request.packages:
        return BARE
    own_modules = [data for name, data in request.files.items() if name.endswith(".py")][:16]
    source = b"\n".join(code[:_SCANNED] for code in (request.code, *own_modules))
    if b"import" not in source:
        return BARE
    imported = {
        word
        for several, one in _IMPORTS.findall(source)
        for item in (several or one).split(b",")
        for word in item.replace(b".", b" ").split()[:1]
    }
    if imported & {b"scipy", b"seaborn", b"sklearn"}:
        return "science"
    if b"matplotlib" in imported or (b"pandas" in imported and _DRAWS.search(source)):
        return "plot"
    if imported & {b"pandas", b"numpy"}:
        return "pandas"
    return "standard" if imported - _ALWAYS_LOADED else BARE
