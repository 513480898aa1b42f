"""Reads, writes, edits, deletes, lists and searches files."""

import codecs
import fnmatch
import os
import re
from collections.abc import Iterator

from reachbox_guest.filetools import Answer, FileToolError, describe
from reachbox_guest.filetools.charsets import encoding_of

PAGE = 12_000  # characters, in whole lines
LONGEST_LINE = 150_000
MAX_LISTED, MAX_LISTED_BYTES = 5000, 800_000
MAX_MATCHES, AROUND_MATCH = 500, 100


def read_file(path: str, line: int = 1, encoding: str | None = None) -> Answer:
    encoding = encoding_of(path, encoding)
    answer: Answer = {**describe(path), **({} if encoding.startswith("utf-8") else {"encoding": encoding})}
    page: list[str] = []
    size = number = 0
    with open(path, encoding=encoding, newline="") as file:
        for number, text in enumerate(file, 1):
            if page and size + len(text) > PAGE:
                answer["next_line"] = number
                break
            if number >= line:
                page.append(text)
                size += len(text)
    if line > max(number, 1):
        raise FileToolError(f"{path!r} has only {number:,} lines")
    if size > LONGEST_LINE:
        answer["note"] = f"Line {line} has {size:,} characters, and only its start is shown; use run_python."
    return {**answer, "content": "".join(page)[:LONGEST_LINE]}


def write_file(path: str, content: str) -> Answer:
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    with open(path, "wb") as file:
        file.write(content.encode())
    return describe(path)


def edit_file(path: str, old: str, new: str, all: bool = False, encoding: str | None = None) -> Answer:
    """The file keeps its encoding, byte order mark and line endings."""
    encoding = encoding_of(path, encoding)
    with open(path, "r+b") as file:
        data = file.read()
        if encoding == "utf-16":  # the mark then stays, as the first character
            encoding = "utf-16-be" if data.startswith(codecs.BOM_UTF16_BE) else "utf-16-le"
        text = data.decode(encoding)
        if text.count("\r\n") == text.count("\n") > 0:
            old, new = (re.sub(r"\r?\n", "\r\n", passage) for passage in (old, new))
        if not (count := text.count(old)):
            raise FileToolError(f"{path!r} does not hold that passage; read the file, and copy the passage exactly")
        if count > 1 and not all:
            raise FileToolError(
                f"the passage occurs {count} times in {path!r}; give more of what surrounds it, or set all"
            )
        file.seek(0)
        file.write(text.replace(old, new).encode(encoding))
        file.truncate()
    return {**describe(path), "replaced": count}


def delete_file(path: str) -> Answer:
    os.remove(path)
    return {"deleted": path}


def list_files(path: str, workspace: dict[str, int], glob: str = "*") -> Answer:
    found: list[Answer] = []
    room = MAX_LISTED_BYTES
    for name in _matching(path, workspace, glob):
        room -= len(os.fsencode(name)) + 40
        if len(found) == MAX_LISTED or room < 0:
            return {"files": found, "note": "There are more files; narrow the list with path or glob."}
        found.append({"path": name, "size": workspace[name]} if name in workspace else describe(name))
    return {"files": found}


def search_files(
    path: str, workspace: dict[str, int], pattern: str, regex: bool = False, ignore_case: bool = False, glob: str = "*"
) -> Answer:
    try:
        wanted = re.compile(pattern if regex else re.escape(pattern), re.IGNORECASE if ignore_case else 0)
    except re.error as error:
        raise FileToolError(f"the pattern is not a regular expression: {error}") from None
    matches: list[Answer] = []
    answer: Answer = {"matches": matches}
    unread = []
    for name in _matching(path, workspace, glob):
        try:
            for match in _matches(name, wanted):
                if len(matches) == MAX_MATCHES:
                    return {**answer, "note": f"It stopped at {MAX_MATCHES} matches; narrow the search."}
                matches.append(match)
        except (FileToolError, OSError, UnicodeError):
            unread.append(name)
            answer["not_searched"] = {"why": "not readable as text", "count": len(unread), "first": unread[:10]}
    return answer


def _matches(name: str, wanted: re.Pattern[str]) -> Iterator[Answer]:
    with open(name, encoding=encoding_of(name)) as file:
        for number, line in enumerate(file, 1):
            if match := wanted.search(line):
                start = max(match.start() - AROUND_MATCH, 0)
                yield {"path": name, "line": number, "text": line[start : start + 3 * AROUND_MATCH].rstrip("\n")}


def _matching(path: str, workspace: dict[str, int], glob: str) -> Iterator[str]:
    """The workspace's names come from the host, so that a list needs no file copied in."""
    if path and not (os.path.exists(path) if os.path.isabs(path) else workspace):
        raise FileToolError(f"there is no file or folder {path!r}", "NOT_FOUND")
    fits = re.compile(fnmatch.translate("*/" + glob.replace("**/", "").lstrip("/")), re.IGNORECASE).match
    yield from (name for name in sorted(workspace) if fits(f"/{name}"))
    if not path or os.path.isabs(path):
        yield from filter(fits, _walk(path or "/data"))


def _walk(top: str) -> Iterator[str]:
    if os.path.isfile(top):
        yield top
    for folder, below, names in os.walk(top):
        below.sort()
        yield from filter(os.path.isfile, (os.path.join(folder, name) for name in sorted(names)))
