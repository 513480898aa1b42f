"""Reads from the text of a script what it will import, and what it may change before it does."""

import re

from reachbox.sandbox.request import RunRequest
from reachbox.spool import contents_of
from reachbox.units import KIB

_IMPORTS = re.compile(
    rb"(?:^|[;:]|%time)[ \t]{0,80}(?:import[ \t]+([\w., \t]+)"
    rb"|from[ \t]{1,9}(\w[\w.]{0,200})[ \t]{1,9}import[ \t]{0,9}(?:\(([^()]{0,2000})|([\w*, \t]+)))",
    re.MULTILINE,
)
_COMMENT = re.compile(rb"#.*")
_NOTEBOOK = re.compile(rb"(?:^|=)[ \t]{0,80}(?:!(?!=)|%%?[a-z]{2})|get_ipython\(", re.MULTILINE)
_ALWAYS_LOADED = {"sys", "os", "os.path", "time", "io", "itertools"}
_SCANNED = 64 * KIB
_SETS_VARIABLE = re.compile(
    rb"environ\s{0,9}(?:\[.{0,80}\]\s{0,9}\+?=[^=]|\|=|\.(?:update|setdefault|pop)\b)|del (?:os\.)?environ|putenv|%env"
)
_VARIABLE = re.compile(rb"""\b([A-Z][A-Z0-9_]{1,80})\b(?:["']?\]?\s{0,9}[=,:]\s{0,9}["'](\w{0,80})["'])?""")
_FOLDER = re.compile(rb"""["'](/[^"'\n\0]{1,200})["']""")
_SETS_MODULE = re.compile(rb"sys\.modules(?:\[.{0,80}\]\s{0,9}=[^=]|\.(?:update|setdefault)\b|[\"']?,\s{0,9}\{)")
_NEEDS_FRESH = (b"matplotlibrc", b"meta_path")
_MAX_HINTS = _MAX_IMPORTS = 500


def python_source(request: RunRequest) -> bytes:
    """The start of the script and of its own modules, which is all that is scanned."""
    if request.lang != "python":
        return b""
    own_modules = [data for name, data in contents_of(request.files).items() if name.endswith(".py")][:16]
    return b"\n".join(code[:_SCANNED] for code in (request.code, *own_modules))


def imports(source: bytes) -> list[tuple[str, ...]]:
    """For each name that is imported, the modules that it may be, likeliest first."""
    found: list[tuple[str, ...]] = [("IPython",)] if _NOTEBOOK.search(source) else []
    for several, package, in_brackets, on_the_line in _IMPORTS.findall(source) if b"import" in source else ():
        items = _COMMENT.sub(b"", several or in_brackets or on_the_line).decode(errors="replace").split(",")
        names, parent = (words[0] for words in map(str.split, items) if words), package.decode()
        found += [(f"{parent}.{name}", parent) if parent else (name,) for name in names]
    return [names for names in found[:_MAX_IMPORTS] if names[-1] not in _ALWAYS_LOADED]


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
