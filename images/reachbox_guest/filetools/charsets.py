"""Tells which encoding a text file is in."""

import codecs

from reachbox_guest.filetools import NAME_IT, FileToolError

_SNIFFED = 1 << 20
_MARKS = {codecs.BOM_UTF8: "utf-8-sig", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}


def encoding_of(path: str, named: str | None = None) -> str:
    """UTF-8, UTF-16 or GBK, as Excel and Notepad save them. Any other must be named, since a guess would misread it."""
    with open(path, "rb") as file:
        head = file.read(_SNIFFED)
    if marked := next((name for mark, name in _MARKS.items() if head.startswith(mark)), None):
        return marked
    if named:
        try:
            "a".encode(named)
        except LookupError:
            raise FileToolError(f"there is no encoding {named!r}; {NAME_IT}") from None
        return named
    if b"\0" in head:
        raise FileToolError(f"{path!r} is not text; use inspect_table for a workbook or Parquet, or else run_python")
    if _decoded(head, "utf-8") is not None:
        return "utf-8"
    # Western accents can pass for GBK too, but they come out as rare characters, which GB2312 lacks.
    text = _decoded(head, "gb18030") or ""
    wide = len(text) - len(text.encode("ascii", "ignore"))
    if len(text) - len(text.encode("gb2312", "ignore").decode("gb2312")) < wide / 4:
        return "gb18030"
    raise FileToolError(f"{path!r} is not UTF-8, UTF-16 or GBK; {NAME_IT}")


def _decoded(head: bytes, encoding: str) -> str | None:
    try:
        return codecs.getincrementaldecoder(encoding)().decode(head, len(head) < _SNIFFED)
    except UnicodeError:
        return None
