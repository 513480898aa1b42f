"""Redacted logs on standard error, one line each, as text or JSON."""

import json
import logging
import os
from datetime import UTC, datetime

from reachbox.calls.call import CallRequest, Trail
from reachbox.calls.envelope import Reply
from reachbox.errors import ConfigError
from reachbox.redaction.redactor import Redactor, pseudonym

FORMAT, LEVEL = "REACHBOX_LOG_FORMAT", "REACHBOX_LOG_LEVEL"
MAX_TEXT = 8000

calls = logging.getLogger("reachbox.calls")
_handler = logging.StreamHandler()
# Other libraries stay at warnings, even one that sets its own level: below that they log URLs and bodies.
_handler.addFilter(lambda record: record.levelno >= logging.WARNING or record.name.partition(".")[0] == "reachbox")


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        at = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        redactor = Redactor()
        rest = {"message": redactor.text(record.getMessage(), MAX_TEXT), **getattr(record, "fields", {})}
        if record.exc_info:
            rest["exception"] = redactor.text(self.formatException(record.exc_info), MAX_TEXT)
        if self._as_json:
            return json.dumps({"time": at, "level": record.levelname.lower(), "logger": record.name, **rest})
        pairs = (f"{name}={value!r}" for name, value in rest.items() if value is not None)
        return " ".join([at, record.levelname.lower(), record.name, *pairs])


def wanted() -> bool:
    """Unless it is asked, a library leaves logging to its application."""
    return bool(os.environ.get(FORMAT) or os.environ.get(LEVEL))


def as_json() -> bool:
    return _chosen(FORMAT, "text", "json") == "json"


def announce(message: str) -> None:
    """A line that is written whatever the level."""
    _handler.handle(logging.LogRecord("reachbox", logging.INFO, "", 0, message, None, None))


def configure() -> None:
    _handler.setFormatter(_Formatter(as_json()))
    logging.getLogger().addHandler(_handler)
    logging.getLogger("reachbox").setLevel(_chosen(LEVEL, "warning", "debug", "info", "error").upper())


def log_call(request: CallRequest, trail: Trail, reply: Reply) -> None:
    fields = {
        "trace_id": pseudonym(trail.trace_id),
        "span_id": trail.span_id,
        "subject": pseudonym(request.caller.subject),
        "tool": trail.tool and trail.tool.name,
        "status": reply.status,
        "code": reply.error and reply.error.code.value,
        "retries": trail.retries,
        "replayed": reply.replayed,
        "duration_ms": reply.duration_ms,
    }
    calls.info("call", extra={"fields": fields})


def _chosen(variable: str, default: str, *others: str) -> str:
    value = os.environ.get(variable, "").strip().lower() or default
    if value not in (default, *others):
        raise ConfigError(f"{variable} must be one of {', '.join((default, *others))}, not {value!r}")
    return value
