"""Interactive sessions: one container in which cells, commands and file operations go on at the same time."""

from reachbox.sandbox.interactive.commands import CommandReader
from reachbox.sandbox.interactive.session import InteractiveSession
from reachbox.sandbox.interactive.values import (
    CellError,
    CellEvent,
    CellResult,
    CellStarted,
    CodeContext,
    CommandEnded,
    CommandEvent,
    CommandInfo,
    CommandNotFound,
    CommandOutput,
    ContextNotFound,
    FileChange,
    FileInfo,
    SavedSession,
    SessionUsage,
)
from reachbox_guest.interactive.protocol import CHART, COLUMNS
from reachbox_guest.layout import USER_HOME

__all__ = [
    "CHART",
    "COLUMNS",
    "USER_HOME",
    "CellError",
    "CellEvent",
    "CellResult",
    "CellStarted",
    "CodeContext",
    "CommandEnded",
    "CommandEvent",
    "CommandInfo",
    "CommandNotFound",
    "CommandOutput",
    "CommandReader",
    "ContextNotFound",
    "FileChange",
    "FileInfo",
    "InteractiveSession",
    "SavedSession",
    "SessionUsage",
]
