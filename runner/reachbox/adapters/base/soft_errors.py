"""Finds the failure in an answer that came as a success, such as a 200 whose body is ``{"ok": false}``."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from reachbox.adapters.base import errors
from reachbox.calls.adapter import Outcome
from reachbox.calls.call import Call
from reachbox.calls.envelope import Code, Effect, Fault
from reachbox.calls.results import fields
from reachbox.calls.values import dig

# Fields, in lower case and without underscores.
_FLAGS = {"ok", "success", "succeeded", "successful", "issuccess"}
_ERRORS = {"error", "errors", "usererrors", "errcode", "errorcode", "iserror", "haserrors"}
_STATES = {"status", "result"}
_OUTRIGHT = _FLAGS | _ERRORS
_TELLING = _OUTRIGHT | _STATES
_BAD_STATES = {"error", "fail", "failed", "failure"}
_NO_ERROR = re.compile(r"0*|200|null|false|(\w+_)?(ok|none|success|no_?error|unspecified)", re.IGNORECASE)
_NEVER_EXECUTED = ("GRAPHQL_PARSE_FAILED", "GRAPHQL_VALIDATION_FAILED")
_MESSAGES = ("error.message", "message", "detail", "error_description", "error", "errmsg", "msg", "title")


def judged(call: Call, outcome: Outcome) -> Outcome:
    """Raises Fault unless the answer is fit to pass for a success."""
    spec, answer = call.tool.spec, outcome.data
    if spec.receipt:  # the tool says itself how to tell
        return outcome
    if call.tool.writes:
        if found := next(_failures(answer, call.args), None):
            raise _fault(call, answer, *found)
    elif (spec.result.at or spec.result.fields) and (name := reported_failure(answer)):
        # To a read such a field may be the very thing that was asked for, so it matters only if it is not shown.
        shown = fields.pick(dig(answer, spec.result.at), spec.result.fields)
        if spec.result.at or name not in shown:
            if not (any(each is not None for each in shown.values()) if isinstance(shown, dict) else shown):
                raise _fault(call, answer, name, answer)
            if name != "error":  # beside other fields, that is a record's own
                return replace(outcome, notes=(*outcome.notes, incomplete(name)))
    return outcome


def reported_failure(answer: Any) -> str | None:
    """The field in which a read's answer reports one. A status is no such field: it is that of what was read."""
    return next(_bad_fields(answer, _OUTRIGHT), None) if isinstance(answer, dict) else None


def incomplete(field: str) -> str:
    return f"The upstream's answer also reports a failure, in {field!r}, so the data may be incomplete."


def message_in(answer: Any) -> str | None:
    """The upstream's own short sentence, which helps a model to correct itself."""
    listed = dig(answer, "errors") or dig(answer, "userErrors")
    first = listed[0] if isinstance(listed, list) and listed else None
    texts = (*(dig(holder, field) for holder in (answer, first) for field in _MESSAGES), first)
    short = (text for text in texts if isinstance(text, str) and len(text) <= 1000 and "\n" not in text)
    return next((text for text in short if not errors.LIKE_A_STACK.search(text)), None)


def _failures(answer: Any, args: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Each field that reports one, with its holder: the answer, an item of a batch, or a GraphQL mutation's payload."""
    batch = isinstance(answer, list)  # or a list of records, some of which may be about failures
    holders = answer if batch else [answer]
    if isinstance(data := dig(answer, "data"), dict) and answer.keys() <= {"data", "errors", "extensions"}:
        holders = [answer, *data.values()]
    for holder in holders:
        for name in _bad_fields(holder, _FLAGS if batch else _TELLING) if isinstance(holder, dict) else ():
            if not _holds(args, name, holder[name]):  # a record of a failure, stored as it was sent
                yield name, holder


def _bad_fields(holder: dict[Any, Any], among: set[str]) -> Iterator[str]:
    for name, value in holder.items():
        if (kind := str(name).lower().replace("_", "")) in among:
            word = value.strip().lower() if isinstance(value, str) else None
            if kind in _FLAGS:
                bad = value == 0 or word == "false"
            elif kind in _ERRORS:
                code = value["code"] if dig(value, "code") is not None else value
                bad = bool(code) and not (isinstance(code, str | int) and _NO_ERROR.fullmatch(str(code).strip()))
            else:
                bad = word in _BAD_STATES
            if bad:
                yield name


def _holds(sent: Any, name: str, value: Any) -> bool:
    if isinstance(sent, dict):
        return (name in sent and sent[name] == value) or _holds([*sent.values()], name, value)
    return isinstance(sent, list) and any(_holds(each, name, value) for each in sent)


def _fault(call: Call, answer: Any, name: str, holder: Any) -> Fault:
    errors.trace_answer(call, None, answer)
    message = errors.quoting(call, f"the upstream's answer reports a failure in {name!r}", message_in(holder))
    listed = dig(answer, "errors")
    if (
        isinstance(listed, list)
        and name == "errors"
        and "data" not in answer
        and all(dig(error, "extensions.code") in _NEVER_EXECUTED for error in listed)
    ):
        return Fault(Code.INVALID_ARGS, message, effect=Effect.REFUSED)
    # Such an answer does not say how far the upstream had got: Slack's own manual says that part may be done.
    return Fault(Code.UPSTREAM_ERROR, message, effect=Effect.UNKNOWN if call.tool.writes else Effect.REFUSED)
