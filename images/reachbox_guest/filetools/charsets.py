"""Tells which encoding a text file is in: the one that is named, UTF-8, or else what chardet says."""

import codecs

from reachbox_guest.filetools import NAME_IT, FileToolError

_EXAMINED, _GUESSED = 1 << 20, 1 << 16
_CONTEXT = 4096
# Among names and figures, chardet rates these above cp1252 for Western text, which is by far the commoner.
_WEIGHTS = {"cp1250": 0.55, "cp1257": 0.45}
_TIE = 0.9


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

    found = chardet.detect_all(
        data,
        ignore_threshold=True,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        prefer_superset=True,
        compat_names=False,
        no_match_encoding=None,
    )
    scores = {each["encoding"]: each["confidence"] * _WEIGHTS.get(each["encoding"], 1) for each in reversed(found)}
    if not (best := max(reversed(scores), key=scores.__getitem__)):
        raise FileToolError(f"{path!r} is not text; use run_python, or if it is text after all, {NAME_IT}")
    for other, score in scores.items():
        if other and score >= scores[best] * _TIE and data.decode(other, "replace") != data.decode(best, "replace"):
            raise FileToolError(f"{path!r} may be in {best} or {other}, which read differently; {NAME_IT}")
    return str(best)
