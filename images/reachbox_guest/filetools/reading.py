"""``read_file``. It goes by what a file holds, not by its suffix."""

import io
from typing import TextIO

from reachbox_guest.filetools import LONGEST, NAME_IT, PAGE, Answer, FileToolError, describe, formats
from reachbox_guest.filetools.charsets import encoding_of
from reachbox_guest.filetools.formats import guess_note

_BLOCK = 1 << 16


def read_file(
    path: str,
    line: int = 1,
    encoding: str | None = None,
    page: int = 1,
    last_page: int | None = None,
    image: bool = False,
) -> Answer:
    kind = formats.kind_of(path)
    if kind == formats.TEXT:
        if page > 1:
            raise FileToolError(f"{path!r} is text, which has no pages; pass line, such as a reply's next_line")
        return _read_text(path, line, encoding)
    if kind not in (formats.IMAGE, *formats.DOCUMENTS):
        raise formats.unreadable(path, kind)
    if line > 1:
        raise FileToolError(f"{path!r} is {kind}, which has no lines; pass page instead")
    from reachbox_guest.filetools import documents

    if kind == formats.IMAGE:
        return describe(path) | documents.read_image(path, page)
    return describe(path) | documents.read_pages(path, kind, page, last_page or page, image)


def _read_text(path: str, line: int, named: str | None) -> Answer:
    encoding = encoding_of(path, named)
    answer: Answer = {**describe(path), **({} if encoding.startswith("utf-8") else {"encoding": encoding})}
    notes = [] if named else guess_note(encoding)
    with open(path, encoding=encoding, errors="replace", newline="") as file:
        text = _from_line(file, line)
        text += file.read(max(PAGE + 1 - len(text), 0))
        if len(text) <= PAGE:
            content, more = text, False
        elif end := max(text.rfind("\n", 0, PAGE), text.rfind("\r", 0, PAGE - (text[PAGE] == "\n"))) + 1:
            content, more = text[:end], True
        else:
            text += file.read(max(LONGEST + 1 - len(text), 0))
            content = io.StringIO(text, newline="").readline(LONGEST)
            more = len(content) < len(text)
    if more and not content.endswith(("\r", "\n")):
        notes.append(f"Only the start of line {line} is shown. Use search_files or run_python for the rest of it.")
    if more:
        answer["next_line"] = line + max(_breaks(content), 1)
    if "\ufffd" in content:
        notes.append(f"Each \ufffd may stand for bytes that are not {encoding}. If so, {NAME_IT}.")
    return {**answer, "content": content, **({"notes": notes} if notes else {})}


def _from_line(file: TextIO, line: int) -> str:
    """Reads up to that line, in blocks, since one line may not fit in memory. Returns what it read beyond."""
    passed, unended, rest = 0, False, ""
    while passed < line - 1 and (block := file.read(_BLOCK)):
        while block.endswith("\r") and (following := file.read(_BLOCK)):  # a CRLF must not be split
            block += following
        if passed + (breaks := _breaks(block)) < line - 1:
            passed, unended = passed + breaks, not block.endswith(("\r", "\n"))
            continue
        lines = io.StringIO(block, newline="")
        for _ in range(line - 1 - passed):
            lines.readline()
        passed, unended, rest = line - 1, False, lines.read()
    if not (rest := rest or file.read(1)) and line > 1:
        raise FileToolError(f"{file.name!r} has only {passed + unended:,} lines")
    return rest


def _breaks(text: str) -> int:
    return text.count("\n") + (text.count("\r") - text.count("\r\n") if "\r" in text else 0)
