"""Turns ``!command``, ``%magic`` and ``name?`` into Python with IPython's transformer. Every line keeps its number."""

import ast
import re
from importlib.util import decode_source
from typing import Any

from reachbox_guest.jupyter import loading

_NAME = r"%{0,2}[\w.*]+(?:\[-?\d+\])?"
# Less than IPython takes. It would also make a call of a stray `, x` or `/ 2`, and a search of a line of prose.
_NOTEBOOK_LINE = re.compile(
    rf"^[ \t]*(?:!(?!=)|%%?[A-Za-z]|\?\??{_NAME}[ \t]*$|{_NAME}\?\??[ \t]*$)|=[ \t]*(?:!|%[A-Za-z])", re.MULTILINE
)
_BARE_PIP = re.compile(r"\A(\s*)(pip3? +install\b.*\s*)\Z")  # as the whole of a cell, a notebook takes it for a magic
_CELL_MAGIC = re.compile(r"%%(\w+)(?![\w?])(.*)")
_ANSWERS = re.compile(r"\s*(?:%(?:pwd|env|sx|who_ls)\b|!!)")  # these print nothing, and return what was asked for
_RUN_THEIR_BODY = ("time", "capture", "prun")
_NOT_FIRST = "%%{0} takes all the lines after it, so it must be the first line. Send it and its lines alone{1}"
_INSTEAD = {"writefile": ", or use open(...).write(...)", "bash": ", or use !command", "sh": ", or use !command"}


def to_python(source: bytes, name: str, error: SyntaxError) -> bytes:
    """``source`` has failed to compile with ``error``, which is raised if it has nothing of a notebook's."""
    try:
        text = _BARE_PIP.sub(r"\1!\2", decode_source(source))
    except (SyntaxError, UnicodeError):
        raise error from None
    if not _NOTEBOOK_LINE.search(text):
        raise error
    if not loading.has_ipython():
        if _NOTEBOOK_LINE.search(error.text or "") or _CELL_MAGIC.match(text.lstrip()):
            error.msg = loading.NEEDS_IPYTHON.format("a notebook's !command or %magic")
        raise error
    return transform(text, name).encode(errors="surrogateescape")


def transform(text: str, name: str) -> str:
    manager = loading.load("IPython.core.inputtransformer2").TransformerManager()
    lines = [f"{line}\n" for line in text.removesuffix("\n").split("\n")]
    first = next((at for at, line in enumerate(lines) if line.strip() and not line.lstrip().startswith("#")), 0)
    if _CELL_MAGIC.match(lines[first]):  # its body need not be anything like Python
        return _with_cell_magic(lines, first, name)
    done = 0  # the lines before this are Python
    while step := _next_step(manager, lines, done):
        at, python, replaced = step
        if magic := _CELL_MAGIC.match(lines[at]):
            if magic[1] in ("time", "timeit"):
                return _with_cell_magic(lines, at, name)
            raise SyntaxError(_NOT_FIRST.format(magic[1], _INSTEAD.get(magic[1], "")), (name, at + 1, 1, lines[at]))
        if not _NOTEBOOK_LINE.search(lines[at]):
            break
        if _ANSWERS.match(lines[at]) and any(map(str.strip, lines[at + replaced :])):
            python = python.replace("get_ipython()", "get_ipython().show(get_ipython()", 1).rstrip() + ")\n"
        lines[at : at + replaced] = [_timed_assignment(lines[at]) or python, *["\n"] * (replaced - 1)]
        done = at + replaced
    return "".join(lines)


def widen(tree: Any, source: bytes, python: bytes) -> None:
    """Has the nodes of a changed line span the line as it was written, so that a traceback underlines no part of it."""
    pairs = enumerate(zip(source.splitlines(), python.splitlines(), strict=False), 1)
    changed = {number: line for number, (line, other) in pairs if line != other}
    for node in ast.walk(tree):
        if isinstance(node, ast.expr | ast.stmt) and node.lineno == node.end_lineno and node.lineno in changed:
            line = changed[node.lineno]
            node.col_offset, node.end_col_offset = len(line) - len(line.lstrip()), max(len(line.rstrip()), 1)
            node.col_offset = min(node.col_offset, node.end_col_offset)


def _next_step(manager: Any, lines: list[str], start: int) -> tuple[int, str, int] | None:
    """The index of the next line that IPython changes, its Python, and how many lines that stands for.

    IPython tokenizes all that it is given for each change, so it is given more only while it finds none. It is given
    no indentation, so that it can start at any statement and leaves a wrong indent for Python to report.
    """
    before: list[str] = []
    while (at := start + len(before)) < len(lines):
        wanted, continued = max(2 * len(before), 8), False
        while at < len(lines) and (continued or len(before) < wanted):
            before.append(lines[at] if continued else lines[at].lstrip(" \t"))
            at, continued = at + 1, lines[at].endswith("\\\n")
        changed, after = manager.do_one_token_transform(before)
        if changed:
            at = next(at for at, (line, other) in enumerate(zip(before, after, strict=False)) if line != other)
            indent = lines[start + at].removesuffix(before[at])
            return start + at, indent + after[at], len(before) - len(after) + 1
    return None


def _with_cell_magic(lines: list[str], at: int, name: str) -> str:
    magic, _, arguments = lines[at][2:].strip().partition(" ")
    body = "".join(lines[at + 1 :])
    in_place = "\n" * (at + 1) + body
    if magic in _RUN_THEIR_BODY:
        ast.parse(transform(in_place, name), name)  # so that a syntax error is found before anything runs
        body = f"get_ipython().run_source({in_place!r}, {name!r})"
    elif magic == "timeit":
        body = in_place
    return "".join([*lines[:at], f"get_ipython().run_cell_magic({magic!r}, {arguments!r}, {body!r})\n"])


def _timed_assignment(line: str) -> str | None:
    """Inside a function, IPython's ``%time x = f()`` would assign to a copy of the local variables."""
    indent, _, statement = line.partition("%time ")
    try:
        (node,) = ast.parse(statement := statement.strip()).body if indent.isspace() else [None]
    except (SyntaxError, ValueError):
        return None
    if not isinstance(node, ast.Assign | ast.AugAssign):
        return None
    node.value = ast.parse(f"get_ipython().run_line_magic('time', {ast.unparse(node.value)!r})", mode="eval").body
    return f"{indent}{ast.unparse(node)}\n"
