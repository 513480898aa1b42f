"""Overwrites secrets with stars. Lengths never change, so a reply's framing holds."""

import base64
import html
import json
import re
from collections.abc import Iterator
from functools import lru_cache
from urllib.parse import quote, quote_plus

_SHORTEST_IN_BASE64 = 12  # a shorter secret's base64 could occur by chance


def mask(data: bytes, secrets: tuple[str, ...]) -> bytes:
    return bytes(_overwritten(data, bytearray(data), _spellings(secrets))) if secrets else data


def mask_text(text: str, secrets: tuple[str, ...]) -> str:
    return mask(text.encode(errors="backslashreplace"), secrets).decode()


def margin(secrets: tuple[str, ...]) -> int:
    """How far a secret can reach past any one of its bytes."""
    return max(map(len, _spellings(secrets))) - 1


class StreamMask:
    """Masks a body that comes in chunks, by holding back the end of each until the next is seen."""

    def __init__(self, secrets: tuple[str, ...]) -> None:
        self.changed = False
        self._spellings = _spellings(secrets)
        self._most_held = margin(secrets)
        self._held = b""
        self._held_masked = bytearray()

    def feed(self, chunk: bytes) -> bytes:
        """What may be passed on now. An empty chunk ends the body."""
        data = self._held + chunk
        masked = _overwritten(data, self._held_masked + chunk, self._spellings)
        self.changed = self.changed or masked != data
        # Holding back only what looks like the start of a secret would let a script guess it a byte at a time.
        # No secret holds a line break, so the lines of an event stream pass at once.
        cut = max(len(data) - self._most_held, data.rfind(b"\n") + 1) if chunk else len(data)
        self._held, self._held_masked = data[cut:], masked[cut:]
        return bytes(masked[:cut])


def spellings(secret: str) -> set[str]:
    """The secret as it is, and as a URL, a JSON string, a page or base64 would carry it. The host hides these too."""
    raw, in_json = secret.encode(errors="replace"), json.dumps(secret)[1:-1]
    in_urls = {quote(raw), quote(raw, safe=""), quote_plus(raw)}
    in_urls |= {re.sub("%..", lambda escape: escape[0].lower(), each) for each in in_urls}
    return {secret, *in_urls, in_json, in_json.replace("/", "\\/"), html.escape(secret), *_in_base64(raw)}


@lru_cache(maxsize=64)
def _spellings(secrets: tuple[str, ...]) -> frozenset[bytes]:
    return frozenset(spelling.encode() for secret in secrets for spelling in spellings(secret))


def _in_base64(secret: bytes) -> Iterator[str]:
    """The characters that depend on the secret alone, at each of the three places in a group where it may start."""
    for before in range(3 if len(secret) >= _SHORTEST_IN_BASE64 else 0):
        for encode in (base64.b64encode, base64.urlsafe_b64encode):
            yield encode(bytes(before) + secret)[(before * 4 + 2) // 3 : (before + len(secret)) * 4 // 3].decode()


def _overwritten(data: bytes, masked: bytearray, spellings: frozenset[bytes]) -> bytearray:
    for spelling in spellings:
        at = -1
        while (at := data.find(spelling, at + 1)) >= 0:
            masked[at : at + len(spelling)] = b"*" * len(spelling)
    return masked
