"""Makes the short, safe summaries that go into the audit, alerts and logs."""

import functools
import hashlib
import itertools
import re
import sys
from collections.abc import Collection, Iterable, Iterator
from typing import Any

HIDDEN = "[redacted]"
PSEUDONYM = "hidden_"  # how one starts
MAX_TEXT, MAX_ITEMS, MAX_KEYS, MAX_VALUES = 300, 3, 40, 200
_UNCUT = sys.maxsize
_SHORT = 1000

_SECRET_NAME = (
    r"token|secret|passw(?:or)?d|pwd|authorization|cookie|credentials?|(?:api|access|private|secret)[-_ ]?key|密码"
)
_IS_SECRET_NAME = re.compile(rf"(?:{_SECRET_NAME})$", re.IGNORECASE)
_IS_PHONE_NAME = re.compile(r"phone|mobile|\btel\b|电话|手机", re.IGNORECASE)
_IS_IDENTITY_NAME = re.compile(r"ssn$|id_?(?:card|number|no)$|passport|national_?id|身份证", re.IGNORECASE)
_TOKENS = re.compile(
    r"""(?i:\b(?:bearer|basic)\s+)[\w.~+/=-]{8,}
    | \beyJ[\w-]{5,}\.[\w-]+\.[\w-]*
    | (?<![A-Za-z0-9])(?:rbx_|sk[-_]|rk_|gh[pousr]_|github_pat_|glpat-|hf_|xox[a-z]-|AKIA|ASIA|AIza)[\w-]{12,}
    | -----BEGIN\ [A-Z\ ]*PRIVATE\ KEY-----[^-]*
    | (?<=://)[^/\s:@]*:[^/\s@]+(?=@)""",
    re.VERBOSE | re.ASCII,
)
_ASSIGNED = re.compile(rf"""((?:{_SECRET_NAME})["']?\s*[=:：]\s*)("[^"]*"?|'[^']*'?|[^\s,;&]+)""", re.IGNORECASE)
# Letters beside a run of digits make it part of an id or a hash. Chinese text beside it does not.
_IDENTITY = re.compile(r"(?<![\w.])(?:\d{17}[\dXx]|\d{15,16}|\d{3}-\d\d-\d{4}|(?:\d{4}[ -]){3}\d{4})(?!\w)", re.ASCII)
_PHONE = re.compile(
    r"""(?<!\w)(?: \+\d[\d ()-]{6,16}\d | (?:86)?1[3-9]\d[ -]?\d{4}[ -]?\d{4} | 0\d{2,3}-\d{7,8}
    | (?:\(\d{3}\)\ ?|\d{3}[ .-])\d{3}[ .-]\d{4} )(?!\w)""",
    re.VERBOSE | re.ASCII,
)
_CUT = re.compile(r"(… \[[\d,]{1,15} more characters: read_result [^]]{1,100}\](?: …)?)")
_HALF = re.compile(r"[\d ()-]{0,20}[!-~]{0,40}")


def without_secrets(text: str, secrets: Iterable[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, HIDDEN)
    return text


class Redactor:
    """``secrets`` are hidden wherever they occur, and so is what ``marked`` fields hold in ``values``."""

    def __init__(self, secrets: Iterable[str] = (), marked: Collection[str] = (), values: Any = None) -> None:
        self._marked = {name.rpartition(".")[2].lower() for name in marked}
        held = (text for text in self._marked_values(values, False) if len(text) > 3) if marked else ()
        self._secrets = sorted({*secrets, *itertools.islice(held, MAX_VALUES)}, key=len, reverse=True)

    def text(self, text: str, limit: int = MAX_TEXT) -> str:
        # Redacting comes before the cut, which could leave half a token that no pattern knows.
        safe = without_secrets(text, self._secrets)[: limit + 4096]
        safe = (_remembering if len(safe) <= _SHORT else _by_patterns)(safe)
        return safe if len(safe) <= limit else f"{safe[:limit]}… ({len(text):,} characters)"

    def summary(self, value: Any) -> Any:
        return self._summary(value, "", iter(range(MAX_VALUES)), 0)

    def whole(self, value: Any, changed: set[str], name: str = "") -> Any:
        """A copy of JSON values with nothing cut. The names of the fields that it alters go into ``changed``."""
        if self._is_hidden(name):
            safe = HIDDEN
        elif isinstance(value, dict):
            return {self.text(key, _UNCUT): self.whole(item, changed, key) for key, item in value.items()}
        elif isinstance(value, list):
            return [self.whole(item, changed, name) for item in value]
        else:
            safe = self._scalar(value, name, _UNCUT)
        if safe != value:
            changed.add(name)
        return safe

    def _is_hidden(self, name: str) -> bool:
        return name.lower() in self._marked or _is_secret_name(name[-_SHORT:])

    def _summary(self, value: Any, name: str, allowance: Iterator[int], depth: int) -> Any:
        if self._is_hidden(name):
            return HIDDEN
        if next(allowance, None) is None or depth > 8:
            return "…"
        if isinstance(value, dict):
            shown = [(str(key)[:MAX_TEXT], item) for key, item in itertools.islice(value.items(), MAX_KEYS)]
            more = {"…": f"{len(value):,} keys"} if len(value) > MAX_KEYS else {}
            return {self.text(key): self._summary(item, key, allowance, depth + 1) for key, item in shown} | more
        if isinstance(value, list | tuple):
            items = [self._summary(item, name, allowance, depth + 1) for item in value[:MAX_ITEMS]]
            return [*items, f"… ({len(value):,} items)"] if len(value) > MAX_ITEMS else items
        return self._scalar(value, name)

    def _scalar(self, value: Any, name: str, limit: int = MAX_TEXT) -> Any:
        if value is None or isinstance(value, bool) or (isinstance(value, float) and not value.is_integer()):
            return value
        text = f"{value:.0f}" if isinstance(value, float) else str(value)  # a spreadsheet's phone numbers are floats
        if _IS_IDENTITY_NAME.search(name):
            return _masked(text[:MAX_TEXT], 0)
        safe = self.text(text, limit)
        if safe == text and _IS_PHONE_NAME.search(name) and sum(map(str.isdigit, text)) > 6:
            return _masked(text, 3)
        return value if safe == text and isinstance(value, int | float) else safe

    def _marked_values(self, value: Any, inside: bool, depth: int = 0) -> Iterator[str]:
        if depth > 32:
            return
        if isinstance(value, dict):
            for key, item in value.items():
                yield from self._marked_values(item, inside or str(key).lower() in self._marked, depth + 1)
        elif isinstance(value, list | tuple):
            for item in value:
                yield from self._marked_values(item, inside, depth + 1)
        elif inside and value is not None and not isinstance(value, bool):
            yield str(value)


def _by_patterns(text: str) -> str:
    safe = _ASSIGNED.sub(rf"\1{HIDDEN}", _TOKENS.sub(HIDDEN, _without_halves(text)))
    safe = _IDENTITY.sub(lambda match: _masked(match[0], 0), safe)
    return _PHONE.sub(lambda match: _masked(match[0], 3), safe)


# The same field names come in every call, and the same arguments in several hops of one.
_remembering = functools.lru_cache(maxsize=2048)(_by_patterns)


@functools.lru_cache(maxsize=2048)
def _is_secret_name(name: str) -> bool:
    return bool(_IS_SECRET_NAME.search(name))


@functools.lru_cache(maxsize=4096)
def pseudonym(label: str) -> str:
    """A subject or id as it may be written down. Masking one that is a phone number would merge it with others."""
    return label if Redactor().text(label) == label else PSEUDONYM + hashlib.sha256(label.encode()).hexdigest()[:24]


def _without_halves(text: str) -> str:
    """Where a reply was cut for a model, half a number or token may be left, which no pattern knows."""
    parts = _CUT.split(text)
    for mark in range(1, len(parts), 2):
        parts[mark - 1] = _HALF.sub("", parts[mark - 1][::-1], count=1)[::-1]
        if parts[mark].endswith("…"):
            parts[mark + 1] = _HALF.sub("", parts[mark + 1], count=1)
    return "".join(parts)


def _masked(text: str, head: int) -> str:
    """Keeps the last four characters, and ``head`` at the start if that leaves enough to hide."""
    head = head if len(text) >= head + 7 else 0
    return text[:head] + "*" * len(text[head:-4]) + text[-4:]
