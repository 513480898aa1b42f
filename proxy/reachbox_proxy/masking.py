"""Overwrites secrets with stars. Lengths never change, so a reply's framing holds."""

import json
from functools import lru_cache
from urllib.parse import quote, quote_plus


def mask(data: bytes, secrets: tuple[str, ...]) -> bytes:
    return bytes(_overwritten(data, bytearray(data), _spellings(secrets))) if secrets else data


def mask_text(text: str, secrets: tuple[str, ...]) -> str:
    return mask(text.encode(errors="backslashreplace"), secrets).decode()


class StreamMask:
    """Masks a body that comes in chunks, by holding back the end of each until the next is seen."""

    def __init__(self, secrets: tuple[str, ...]) -> None:
        self._spellings = _spellings(secrets)
        self._most_held = max(map(len, self._spellings)) - 1
        self._held = b""
        self._held_masked = bytearray()

    def feed(self, chunk: bytes) -> bytes:
        """What may be passed on now. An empty chunk ends the body."""
        data = self._held + chunk
        masked = _overwritten(data, self._held_masked + chunk, self._spellings)
        # Holding back only what looks like the start of a secret would let a script guess it a byte at a time.
        # No secret holds a line break, so the lines of an event stream pass at once.
        cut = max(len(data) - self._most_held, data.rfind(b"\n") + 1) if chunk else len(data)
        self._held, self._held_masked = data[cut:], masked[cut:]
        return bytes(masked[:cut])


@lru_cache(maxsize=64)
def _spellings(secrets: tuple[str, ...]) -> frozenset[bytes]:
    """Each secret as it is, and as a URL or a JSON string would carry it."""
    spellings: set[str] = set()
    for secret in secrets:
        in_json = json.dumps(secret)[1:-1]
        spellings |= {secret, quote(secret), quote(secret, safe=""), quote_plus(secret)}
        spellings |= {in_json, in_json.replace("/", "\\/")}
    return frozenset(spelling.encode() for spelling in spellings)


def _overwritten(data: bytes, masked: bytearray, spellings: frozenset[bytes]) -> bytearray:
    for spelling in spellings:
        at = -1
        while (at := data.find(spelling, at + 1)) >= 0:
            masked[at : at + len(spelling)] = b"*" * len(spelling)
    return masked
