"""How a program is asked and answers, and how it opens text."""

import codecs
import json
import os
import sys
from collections.abc import Callable
from typing import Any

Answer = dict[str, Any]

_SNIFFED = 1 << 20
_MARKS = {codecs.BOM_UTF8: "utf-8-sig", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
_NAME_IT = "pass its encoding, such as cp1252, big5 or shift_jis"


class FileToolError(Exception):
    def __init__(self, message: str, code: str = "INVALID_ARGS") -> None:
        super().__init__(message)
        self.code = code


def serve(*tools: Callable[..., Answer]) -> None:
    """Standard input names a tool and its arguments. The answer is one JSON object on standard output."""
    name, args = json.load(sys.stdin)
    try:
        answer = {tool.__name__: tool for tool in tools}[name](**args)
    except (FileToolError, OSError, UnicodeError) as error:
        refusal = _explained(error, args["path"])
        answer = {"refusal": {"code": refusal.code, "message": str(refusal)}}
    sys.stdout.buffer.write(json.dumps(answer, ensure_ascii=False, default=str).encode(errors="replace"))


def _explained(error: FileToolError | OSError | UnicodeError, path: str) -> FileToolError:
    if isinstance(error, FileNotFoundError):
        return FileToolError(f"there is no file {path!r}", "NOT_FOUND")
    if isinstance(error, OSError):
        return FileToolError(f"cannot use {path!r}: {error.strerror or error}")
    if isinstance(error, UnicodeEncodeError):
        return FileToolError(f"{path!r} is in {error.encoding}, which cannot hold {error.object[error.start]!r}")
    return (
        FileToolError(f"{path!r} is not in the expected encoding; {_NAME_IT}")
        if isinstance(error, UnicodeError)
        else error
    )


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
            raise FileToolError(f"there is no encoding {named!r}; {_NAME_IT}") from None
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
    raise FileToolError(f"{path!r} is not UTF-8, UTF-16 or GBK; {_NAME_IT}")


def _decoded(head: bytes, encoding: str) -> str | None:
    try:
        return codecs.getincrementaldecoder(encoding)().decode(head, len(head) < _SNIFFED)
    except UnicodeError:
        return None


def describe(path: str) -> Answer:
    return {"path": path, "size": os.path.getsize(path)}
