"""A file that a script did not find, or left where it is lost."""

import posixpath
import re
from collections.abc import Sequence
from typing import Any

from reachbox.sandbox.advice import lost_files
from reachbox.tools.sandbox.diagnosis import missing
from reachbox.tools.sandbox.diagnosis.ended_run import EndedRun
from reachbox.tools.sandbox.runtime import among
from reachbox_guest import layout
from reachbox_guest.filetools.lookalikes import fold

_PATH = r"([^\n]{1,300}?)"
_NOT_FOUND = re.compile(
    "|".join(
        (
            rf"[Nn]o such file or directory(?::|, \w+) ['\"]{_PATH}['\"](?: -> .*)?$",  # Python, Node.js
            rf"No such file or directory \(os error 2\): {_PATH}$",  # polars
            rf"FileNotFoundError: (?:File )?{_PATH} (?:not found\.|does not exist)$",  # NumPy, pandas
            rf"(?:Package not found at|open local file|non-existent directory:) '{_PATH}'(?:\.|$)",
            rf"No files found that match the pattern \"{_PATH}\"",  # DuckDB
            rf"(?:cannot|can't) [a-z ]{{1,30}} ['‘]{_PATH}['’](?: for \w+)?: (?:\[Errno 2\] )?No such file",  # R too
            rf"unzip: +cannot find or open {_PATH}, ",
            r": '?([^\n:'‘]{1,300}?)'?: No such file or directory$",  # most commands
        )
    ),
    re.MULTILINE,
)
_CHAINED = re.compile(r"^(?:During handling of the above|The above exception was the direct)", re.MULTILINE)
_TEXT = re.compile(r"(?:\s|\\n)*[<\[{]")
_PLAIN = re.compile(r"[\w./-]{1,80}")
_SCRATCH = [*{*layout.WRITABLE, "/var/tmp"} - {layout.WORK}]
_MAKE_FOLDER = (
    "To write to that path, first make the folder, as with `os.makedirs(folder, exist_ok=True)` or `mkdir -p`."
)


def not_found(errors: str) -> str | None:
    """The last path that was not found, unless it names a command, or is text that a reader took for a path."""
    errors = _CHAINED.split(errors)[-1]  # a library may try a name as a file first
    paths = ["".join(groups) for groups in _NOT_FOUND.findall(errors)]
    commands = missing.commands(errors)
    return next((path for path in reversed(paths) if path not in commands and not _TEXT.match(path)), None)


def notes(path: str | None, similar: list[str] | None, run: EndedRun) -> list[str]:
    if not path:
        return []
    whole = posixpath.normpath(posixpath.join(layout.WORK, path))
    whole = next((layout.WORK + whole.removeprefix(link) for link in layout.ALIASES if among(whole, [link])), whole)
    said = ["A path that it used does not exist."]
    only_folder = "non-existent directory" in run.errors()  # so pandas says of a file that it was to write
    if among(whole, _SCRATCH):
        lasting = "session" if run.in_session else "call"
        said.append(f"/tmp and the home folder begin each {lasting} empty; keep files in /work.")
    elif "\\" in path or not among(whole, [layout.WORK, layout.DATA]):
        said.append("The user's files are in /work, the working folder, and in /data if there is one. Write in /work.")
    if similar:
        said.append(f"The nearest names are {_named(similar, 'similar_files')}.")
        if any(fold(name) != name for name in similar):
            said.append("One has characters that only look like those you typed; take it from glob or os.listdir.")
    elif similar is not None and not only_folder and not among(whole, _SCRATCH):
        said.append("No file in /work or /data has a name like it. If the user was to supply one, ask them for it.")
    folder = posixpath.dirname(whole).removeprefix(f"{layout.WORK}/")
    is_known = folder == layout.WORK or any(name.startswith(f"{folder}/") for name in run.files)
    if among(whole, [layout.WORK]) and (only_folder or not is_known):
        said.append(_MAKE_FOLDER)
    return [" ".join(said)]


def outside_work(run: EndedRun) -> tuple[dict[str, Any], list[str]]:
    """The reply's fields and notes."""
    if not (lost := lost_files(run.result)):
        return {}, []
    fate = "last only as long as this session" if run.result.state_kept else "were not kept"
    note = (
        f"The files that it wrote outside /work {fate}, and do not reach the user: {_named(lost, 'outside_work')}. "
        "Write any that matter under /work, as a relative path does."
    )
    return {"outside_work": lost}, [note]


def _named(paths: Sequence[str], field: str) -> str:
    """Whoever names a file can make a sentence of its name, so such names stay in the field, as data."""
    if len(paths) <= 5 and all(map(_PLAIN.fullmatch, paths)):
        return ", ".join(f"`{path}`" for path in paths)
    return f"those in {field}"
