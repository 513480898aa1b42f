"""What a response means: its data, or which fault it is and what effect it had."""

import re
import time
from dataclasses import dataclass
from decimal import Decimal
from email.utils import mktime_tz, parsedate_tz
from typing import Any

import httpx
import msgspec

from reachbox.adapters.faults import LIKE_A_STACK
from reachbox.calls.call import Call
from reachbox.calls.envelope import Code, Effect, Fault
from reachbox.calls.values import dig
from reachbox.redaction import Redactor

_CODES = {
    400: Code.INVALID_ARGS,
    404: Code.NOT_FOUND,
    409: Code.CONFLICT,
    410: Code.NOT_FOUND,
    412: Code.CONFLICT,
    422: Code.INVALID_ARGS,
}
_MESSAGE_FIELDS = ("error.message", "message", "detail", "error", "msg", "title")


class Unreadable(Exception):
    """The body cannot be used. The message says why, to the model."""

    def __init__(self, message: str, code: Code = Code.UPSTREAM_ERROR) -> None:
        super().__init__(message)
        self.code = code


@dataclass(frozen=True)
class Response:
    head: httpx.Response
    body: bytes | Unreadable

    @property
    def size(self) -> int:
        return len(self.body) if isinstance(self.body, bytes) else 0

    def data(self, exact: bool = False) -> Any:
        """None if it is empty, else its JSON, else its text."""
        if isinstance(self.body, Unreadable):
            raise self.body
        try:
            text = self.body.decode(self.head.encoding or "utf-8").removeprefix("\ufeff")
        except (ValueError, LookupError):
            raise Unreadable("the upstream's answer is not text") from None
        if not text.strip():
            return None
        try:
            return (_EXACT if exact else _PLAIN).decode(text)
        except (ValueError, RecursionError):
            if "json" in self.head.headers.get("content-type", "").lower():
                raise Unreadable("the upstream's answer is not valid JSON") from None
            return text

    def fault(self, call: Call) -> Fault | None:
        status = self.head.status_code
        said = f"the upstream answered {status} {httpx.codes.get_reason_phrase(status)}".rstrip()
        if self.head.is_success:
            return None
        if status == 429:
            wait = self._retry_after()
            message = f"{said}; wait {wait:.0f} s" if wait else said
            return Fault(Code.RATE_LIMITED, message, effect=Effect.REFUSED, transient=True, retry_after=wait)
        if status >= 500 or status == 408:
            code = Code.UPSTREAM_TIMEOUT if status in (408, 504) else Code.UPSTREAM_ERROR
            return Fault(code, said, effect=Effect.UNKNOWN, transient=True, retry_after=self._retry_after())
        if status < 400:  # a write that worked is often answered with a redirect
            return Fault(Code.UPSTREAM_ERROR, f"{said}, and redirects are not followed", effect=Effect.UNKNOWN)
        if status in _CODES and (detail := self._detail()):
            said += f": {Redactor(call.tool.secrets).text(detail, 200)}"
        return Fault(_CODES.get(status, Code.UPSTREAM_ERROR), said, effect=Effect.REFUSED)

    def _detail(self) -> str | None:
        """The upstream's own short sentence, which helps a model to correct itself."""
        try:
            data = self.data()
        except Unreadable:
            return None
        texts = (text for field in _MESSAGE_FIELDS if isinstance(text := dig(data, field), str))
        return next(
            (text for text in texts if len(text) <= 1000 and "\n" not in text and not LIKE_A_STACK.search(text)), None
        )

    def _retry_after(self) -> float:
        text = self.head.headers.get("retry-after", "")
        if re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", text):
            return float(text)
        date = parsedate_tz(text)
        return max(mktime_tz(date) - time.time(), 0) if date and date[0] < 9999 else 0


def _lossless(text: str) -> float | str:
    """An amount with more digits than a float holds stays text."""
    number = float(text)
    return number if Decimal(repr(number)) == Decimal(text) else text


_PLAIN = msgspec.json.Decoder()
_EXACT = msgspec.json.Decoder(float_hook=_lossless)
