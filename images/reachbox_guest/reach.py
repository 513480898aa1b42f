"""Your tools, from code: ``from reach import tools``, then ``tools.query_orders(state="paid")``.

A call returns the tool's data, uncut, or raises ToolError. It is made outside the container, as whoever ran the script.
What else there is to know, such as that it was a replay, goes to standard error, and is in ``last_reply()``.
"""

import json
import socket
import sys
import threading
from collections.abc import Callable
from typing import Any

from reachbox_guest import layout

__all__ = ["ApprovalRequired", "OutcomeUnknown", "ToolError", "last_reply", "read_table", "tools"]

MAX_CALL_BYTES = 2**20
_thread = threading.local()


class ToolError(Exception):
    """The call did not succeed. ``code`` is as in any reply, and ``reply`` is the whole of it."""

    def __init__(self, message: str, reply: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.reply = reply or {}
        self.code: str = (self.reply.get("error") or {}).get("code", "UNAVAILABLE")
        self.key: str | None = self.reply.get("key")


class ApprovalRequired(ToolError):
    """Nothing was done yet. The call is made, once, when a person approves it."""

    @property
    def approval_id(self) -> str:
        return str(self.reply["data"]["approval_id"])


class OutcomeUnknown(ToolError):
    """The call may have taken effect. Do not repeat it in another form."""


class Tools:
    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)

        def tool(args: dict[str, Any] | None = None, /, **more: Any) -> Any:
            return self(name, {**(args or {}), **more})

        return tool

    def __call__(self, name: str, args: dict[str, Any] | None = None, *, reason: str | None = None) -> Any:
        """For a name that Python cannot spell, or to give an approver a reason."""
        _thread.reply = None
        reply = _thread.reply = _exchange({"name": name, "args": args or {}, "reason": reason})
        error = reply["error"]
        if reply["status"] == "succeeded":  # even with its result withheld: to raise would invite a second try
            replayed = ["It repeats an earlier call, so nothing was sent."] * reply["replayed"]
            for note in [*(reply.get("notes") or replayed), *([error["message"]] if error else [])]:
                sys.stderr.write(f"{name}: {note}\n")
            return reply["data"]
        message = f"{name}: {error['code']}: {error['message']}. {error['suggestion']}"
        if error["code"] == "APPROVAL_REQUIRED":
            raise ApprovalRequired(f"{message} Its approval_id is {reply['data']['approval_id']}.", reply)
        if reply["status"] in ("unknown", "pending"):
            raise OutcomeUnknown(f"{message} Its key is {reply['key']}.", reply)
        raise ToolError(message, reply)


def last_reply() -> dict[str, Any] | None:
    """The whole reply to this thread's latest call, with ``replayed``, ``degraded`` and any ``notes``."""
    return getattr(_thread, "reply", None)


def read_table(path: str, sheet: str | None = None, header_row: int | None = None, encoding: str | None = None) -> Any:
    """A CSV, workbook, JSON or Parquet file as the pandas DataFrame that the tool ``inspect_table`` describes."""
    from reachbox_guest.filetools.tables import reading  # it loads pandas

    return reading.read(path, sheet, header_row, encoding).frame()


def _exchange(call: dict[str, Any]) -> dict[str, Any]:
    line = json.dumps(call, default=_plain, allow_nan=False, ensure_ascii=False).encode() + b"\n"
    if len(line) > MAX_CALL_BYTES:
        raise ToolError(f"{call['name']}: the arguments are over 1 MiB", {"error": {"code": "INVALID_ARGS"}})
    with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as replies:
        connection.settimeout(None)
        try:
            connection.connect(layout.CALL_SOCKET)
        except OSError:
            raise ToolError("tools can be called only from code that run_python runs") from None
        try:
            connection.sendall(line)
            reply: dict[str, Any] = json.loads(replies.readline())
        except (OSError, ValueError):
            raise OutcomeUnknown(f"{call['name']}: no reply came, and the call may have taken effect") from None
        return reply


def _plain(value: Any) -> Any:
    """NumPy's numbers and arrays, pandas' columns, dates and decimals are what scripts have to hand."""
    for method in ("isoformat", "tolist"):
        if hasattr(value, method):
            return getattr(value, method)()
    if type(value).__name__ == "Decimal":
        return str(value)
    raise TypeError(f"a tool's argument cannot be a {type(value).__name__}; pass text, numbers, lists or dicts")


tools = Tools()
