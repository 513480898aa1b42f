"""Chooses what a container should have imported before it gets a script. A wrong guess costs time, nothing else."""

import re

from reachbox.sandbox.request import RunRequest
from reachbox.units import KIB
from reachbox_guest.layout import BARE

_IMPORTS = re.compile(rb"(?:^|[;:]|%time)[ \t]{0,80}(?:import[ \t]+([\w., \t]+)|from[ \t]+(\w+))", re.MULTILINE)
_DRAWS = re.compile(rb"\.(?:plot|hist|boxplot)\b")
_NOTEBOOK = re.compile(rb"(?:^|=)[ \t]{0,80}(?:!(?!=)|%%?[a-z]{2})|\bdisplay\(|get_ipython\(", re.MULTILINE)
_ALWAYS_LOADED = {b"sys", b"os", b"time", b"io", b"itertools"}
_SCANNED = 64 * KIB
_SETS_VARIABLE = re.compile(
    rb"environ\s{0,9}(?:\[.{0,80}\]\s{0,9}\+?=[^=]|\|=|\.(?:update|setdefault|pop)\b)|del (?:os\.)?environ|putenv|%env"
)
_VARIABLE = re.compile(rb"""\b([A-Z][A-Z0-9_]{1,80})\b(?:["']?\]?\s{0,9}[=,:]\s{0,9}["'](\w{0,80})["'])?""")
_FOLDER = re.compile(rb"""["'](/[^"'\n\0]{1,200})["']""")
_SETS_MODULE = re.compile(rb"sys\.modules(?:\[.{0,80}\]\s{0,9}=[^=]|\.(?:update|setdefault)\b|[\"']?,\s{0,9}\{)")
_NEEDS_FRESH = (b"matplotlibrc", b"meta_path")
_MAX_HINTS = 500


def python_source(request: RunRequest) -> bytes:
    """The start of the script and of its own modules, which is all that is scanned."""
    if request.lang != "python" or request.packages:  # nothing that was loaded ahead serves these
        return b""
    own_modules = [data for name, data in request.files.items() if name.endswith(".py")][:16]
    return b"\n".join(code[:_SCANNED] for code in (request.code, *own_modules))


def choose(request: RunRequest) -> str:
    return for_source(python_source(request))


def for_source(source: bytes) -> str:
    if b"import" not in source:
        return _for_no_library(source)
    imported = {
        word
        for several, one in _IMPORTS.findall(source)
        for item in (several or one).split(b",")
        for word in item.replace(b".", b" ").split()[:1]
    }
    if imported & {b"scipy", b"seaborn", b"sklearn", b"statsmodels"}:
        return "science"
    if b"matplotlib" in imported or (b"pandas" in imported and _DRAWS.search(source)):
        return "plot"
    if imported & {b"pandas", b"numpy", b"plotly"}:
        return "pandas"
    return "standard" if imported - _ALWAYS_LOADED else _for_no_library(source)


def _for_no_library(source: bytes) -> str:
    """IPython imports much of the standard library."""
    return "standard" if _NOTEBOOK.search(source) else BARE


def hints(source: bytes) -> dict[str, object] | None:
    """What the code may change before it imports a library. The guest starts a fresh interpreter if that matters."""
    sets_variable = b"env" in source and _SETS_VARIABLE.search(source)
    sets_path = b"sys.path" in source or b"addsitedir" in source
    fresh = any(word in source for word in _NEEDS_FRESH) or bool(_SETS_MODULE.search(source))
    if not (sets_variable or sets_path or fresh):
        return None
    variables = {(name.decode(), value.decode() or None) for name, value in _VARIABLE.findall(source)}
    folders = {folder.decode(errors="replace") for folder in _FOLDER.findall(source)}
    return {
        "variables": [*variables][:_MAX_HINTS] if sets_variable else [],
        "folders": [*folders][:_MAX_HINTS] if sets_path else None,
        "fresh": fresh,
    }
