"""Tells which encoding a text file is in: the one that is named, UTF-8, or else what chardet says."""

import codecs
import re
from itertools import islice

from reachbox_guest.filetools import NAME_IT, FileToolError

_EXAMINED, _GUESSED = 1 << 20, 1 << 16
_CONTEXT = 4096
_RIVAL = 0.5  # the share of the best guess's confidence at which another leaves it in doubt


def encoding_of(path: str, named: str | None = None) -> str:
    with open(path, "rb") as file:
        head = file.read(_EXAMINED)
    return encoding_of_bytes(head, path, named, whole=len(head) < _EXAMINED)


def encoding_of_bytes(data: bytes, path: str, named: str | None, whole: bool) -> str:
    if data.startswith(codecs.BOM_UTF8):
        return "utf-8-sig"
    if named:
        try:
            "a".encode(named)
        except LookupError:
            raise FileToolError(f"there is no encoding {named!r}; {NAME_IT}") from None
        return named
    try:
        if b"\0" not in data[:_CONTEXT] and (data.isascii() or codecs.utf_8_decode(data, "strict", whole)):
            return "utf-8"
    except UnicodeDecodeError as error:  # what comes long before this place tells nothing
        data = data[data.rfind(b"\n", 0, max(error.start - _CONTEXT, 0)) + 1 :]
    return _guess(data[:_GUESSED], path)


def _guess(data: bytes, path: str) -> str:
    import chardet  # slow to import, and a user's own requirements may lack it

    best, *others = chardet.detect_all(
        data,
        ignore_threshold=True,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        prefer_superset=True,
        compat_names=False,
        no_match_encoding=None,
    )
    if not (encoding := best["encoding"]):
        raise FileToolError(f"{path!r} is not text; use run_python, or if it is text after all, {NAME_IT}")
    near = [
        each["encoding"] for each in others if each["encoding"] and each["confidence"] >= best["confidence"] * _RIVAL
    ]
    if any(data.decode(each, "replace") != data.decode(encoding, "replace") for each in near):
        raise FileToolError(f"{path!r} is not UTF-8, and {_readings(data, [encoding, *near])}; pass its encoding")
    return str(encoding)


def _readings(data: bytes, encodings: list[str]) -> str:
    """The first words on which the encodings differ, as each reads them, so that the caller can choose."""
    read = ([word.decode(each, "replace")[:30] for each in encodings] for word in re.split(rb"[\s,;]+", data))
    words = [*islice((each for each in read if len({*each}) > 1), 3)]
    shown = (f"{name} ({', '.join(repr(word[at]) for word in words)})" for at, name in enumerate(encodings[:5]))
    return f"may be in {' or '.join(shown)}"
