"""The stages that find the tool, check the caller's scopes, and validate and bind the arguments."""

import difflib
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from reachbox.calls.call import Call, CallRequest, Trail
from reachbox.calls.caller import Caller, is_label
from reachbox.calls.envelope import Code, Fault
from reachbox.calls.spec import CONTEXT
from reachbox.calls.tool import Catalogue, Tool
from reachbox.calls.values import as_text
from reachbox.calls.workspace import chosen_name
from reachbox.errors import BadRequest

MAX_DEPTH = 32
MAX_VALUES = 200_000
MAX_REASON = 4000
MAX_CONTEXT = 65_536  # characters of JSON


def check_request(request: CallRequest, trail: Trail) -> None:
    if request.trace_id not in (None, trail.trace_id):
        raise Fault(Code.INVALID_ARGS, "trace_id must be 1 to 128 letters, digits or _.:=/+-")
    for name in ("conversation_id", "idempotency_key"):
        if (value := getattr(request, name)) is not None and not is_label(value):
            raise Fault(Code.INVALID_ARGS, f"{name} must be 1 to 255 printable characters")
    if request.reason is not None and not (isinstance(request.reason, str) and len(request.reason) <= MAX_REASON):
        raise Fault(Code.INVALID_ARGS, f"reason must be text of at most {MAX_REASON} characters")
    if type(request.depth) is not int or request.depth < 0:
        raise Fault(Code.INVALID_ARGS, "depth must be a whole number from 0")


def with_workspace(request: CallRequest, mode: str) -> CallRequest:
    """The request, with the one workspace that it is made in. A job or an approved call has had it since it came."""
    if request.lease or request.approved:
        return request
    try:
        name = chosen_name(mode, request.conversation_id, request.workspace, request.pinned_workspace)
    except BadRequest as error:
        raise Fault(Code.INVALID_ARGS, str(error), "The application chooses the workspace; tell the user.") from None
    return request if name == request.workspace else replace(request, workspace=name)


def checked_context(given: object) -> dict[str, Any]:
    """A private copy."""
    if not isinstance(given, Mapping) or not all(map(is_label, given)):
        raise Fault(Code.INVALID_ARGS, "context must be a JSON object whose names are 1 to 255 printable characters")
    values: dict[str, Any] = _Copier().copy(dict(given))
    if values and len(as_text(values)) > MAX_CONTEXT:
        raise Fault(Code.INVALID_ARGS, f"context may hold {MAX_CONTEXT:,} characters; keep ids in it, not data")
    return values


def find(catalogue: Catalogue, name: object, caller: Caller) -> Tool:
    tool = catalogue.tools.get(name) if isinstance(name, str) else None
    if tool and tool.exists_for(caller):
        return tool
    near = difflib.get_close_matches(str(name)[:64], [tool.name for tool in catalogue.listed_for(caller)])
    raise Fault(Code.TOOL_NOT_FOUND, "there is no such tool", f"Did you mean {' or '.join(near)}?" if near else "")


def check_scopes(tool: Tool, caller: Caller) -> None:
    if missing := tool.spec.scopes.difference(caller.scopes):
        raise Fault(Code.PERMISSION_DENIED, f"this call needs the scope {', '.join(sorted(missing))}")


def valid(tool: Tool, given: Any) -> dict[str, Any]:
    """A private, valid copy of the arguments that a caller may give."""
    if not isinstance(given, dict):
        raise Fault(Code.INVALID_ARGS, "the arguments must be a JSON object", _usage(tool))
    if tool.aliases:
        for alias in given.keys() & tool.aliases.keys():
            if tool.aliases[alias] in given:
                raise Fault(Code.INVALID_ARGS, f"{alias} and {tool.aliases[alias]} are one argument; give it once")
        given = {tool.aliases.get(name, name): value for name, value in given.items()}
    args: dict[str, Any] = _Copier().copy({name: value for name, value in given.items() if name not in tool.spec.bind})
    if problem := tool.params_checker.problem(args):
        raise Fault(Code.INVALID_ARGS, problem, _usage(tool))
    return args


def checked(call: Call, given: Any) -> dict[str, Any]:
    """The valid arguments, with defaults filled in and bound ones taken from the caller."""
    tool = call.tool
    args = valid(tool, given)
    if tool.defaults:
        args = {**_Copier().copy(tool.defaults), **args}
    args |= {name: _bound(call, source) for name, source in tool.spec.bind.items()}
    if tool.spec.binds_context and (problem := tool.bound_checker.problem(args)):
        raise Fault(Code.INVALID_ARGS, f"a value from the context does not fit: {problem}", "Tell the user.")
    return args


def _bound(call: Call, source: str) -> Any:
    if not source.startswith(CONTEXT):
        if (value := getattr(call.request if source == "conversation_id" else call.caller, source)) is None:
            raise Fault(Code.PERMISSION_DENIED, f"this tool can only be called with {source} set")
        return value
    if (value := call.context.get(source.removeprefix(CONTEXT))) is None:
        suggestion = "First make the call that provides it, in this conversation. It cannot be given as an argument."
        raise Fault(Code.INVALID_ARGS, f"this tool needs {source}, which is not set", suggestion)
    return _Copier().copy(value)


def _usage(tool: Tool) -> str:
    required = tool.params.get("required", ())
    names = [f"{name}{' (required)' * (name in required)}" for name in tool.params["properties"]]
    return f"Correct the arguments and call again. It takes: {', '.join(names[:40]) or 'no arguments'}."


class _Copier:
    """Copies JSON values in their one spelling, so that 5.0 and 5 make the same call."""

    def __init__(self) -> None:
        self._values = 0

    def copy(self, value: Any, depth: int = 0) -> Any:
        self._values += 1
        if depth > MAX_DEPTH or self._values > MAX_VALUES:
            raise Fault(Code.INVALID_ARGS, f"arguments may have {MAX_VALUES:,} values, nested {MAX_DEPTH} deep")
        if isinstance(value, str):
            return _text(value)
        if value is None or isinstance(value, bool) or (isinstance(value, int) and value.bit_length() < 1024):
            return value
        if isinstance(value, float) and math.isfinite(value):
            return int(value) if value.is_integer() and abs(value) < 2**53 else value
        if isinstance(value, list | tuple):
            return [self.copy(item, depth + 1) for item in value]
        if isinstance(value, dict) and all(isinstance(key, str) for key in value):
            return {_text(key): self.copy(item, depth + 1) for key, item in value.items()}
        raise Fault(Code.INVALID_ARGS, f"an argument of type {type(value).__name__} is not a value that JSON can hold")


def _text(value: str) -> str:
    try:
        return value.encode().decode()
    except UnicodeEncodeError:
        raise Fault(Code.INVALID_ARGS, "an argument has half of a surrogate pair, which is not text") from None
