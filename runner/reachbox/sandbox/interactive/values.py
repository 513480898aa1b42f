"""What an interactive session takes and gives. All text in these came out of a container: never trust it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import msgspec

from reachbox.errors import BadRequest
from reachbox.sandbox.backends.channel import Count
from reachbox.sandbox.request import Language
from reachbox.sandbox.result import Output

FileKind = Literal["file", "folder", "link", "other"]


class ContextNotFound(BadRequest):
    """The session has no context with that id."""


class CommandNotFound(BadRequest):
    """No command with that pid is running."""


@dataclass(frozen=True)
class CodeContext:
    """One interpreter, with variables of its own."""

    id: str
    language: Language
    cwd: str


@dataclass(frozen=True)
class CellStarted:
    count: int  # of the cells that its interpreter has been given, this one included


class CellResult(msgspec.Struct, frozen=True):
    """A cell's final value, or something that it displayed."""

    forms: dict[str, Any]  # by MIME type, as in a notebook's file: JSON as values, other binary forms in base64
    is_main: bool = False


class CellError(msgspec.Struct, frozen=True):
    name: str
    value: str
    traceback: str = ""


CellEvent = CellStarted | Output | CellResult | CellError


@dataclass(frozen=True)
class CommandInfo:
    pid: int
    cmd: str
    args: tuple[str, ...]
    env: Mapping[str, str]
    cwd: str | None
    tag: str | None


@dataclass(frozen=True)
class CommandOutput:
    stream: Literal["stdout", "stderr"]
    data: bytes


@dataclass(frozen=True)
class CommandEnded:
    exit_code: int  # 128 and the signal's number, if one ended it
    signal: int | None = None
    note: str = ""  # the limits that it met, in a sentence


CommandEvent = CommandOutput | CommandEnded


class FileInfo(msgspec.Struct, frozen=True):
    """Of the entry itself, even if that is a link."""

    path: str  # absolute
    kind: FileKind
    mode: Count  # the whole of st_mode
    owner: str
    group: str
    size: Count
    mtime_ns: int
    link_target: str | None = None
    target_kind: FileKind | None = None  # of what a link leads to, if that exists
    metadata: dict[str, str] = {}


class FileChange(msgspec.Struct, frozen=True):
    name: str  # within the folder that is watched
    kind: Literal["create", "write", "remove", "rename", "chmod"]
    info: FileInfo | None = None  # if it is still there


class SessionUsage(msgspec.Struct, frozen=True):
    """In bytes, but for the first. Under gVisor the first two are None."""

    cpu_ns: Count | None  # since its container started
    memory: Count | None  # with its files, and without the cache that the kernel can give up
    disk: Count  # of the working folder
    disk_limit: Count


class SavedSession(msgspec.Struct, frozen=True):
    """A stored snapshot of an interactive session. msgspec can turn it into JSON and back."""

    snapshot_id: str
    contexts: list[CodeContext]
    not_carried: dict[str, str]  # each variable, file or program that it lacks, and why
    counts: dict[str, int] = {}  # of each context's cells
