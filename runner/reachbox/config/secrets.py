"""Fills in ``${env:NAME}`` and ``${file:PATH}``, so that a policy or tool file never has to hold a secret."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from reachbox.errors import ConfigError
from reachbox.units import KIB, format_size

SHORTEST_SECRET = 6  # removing shorter ones, such as a port, from results would damage them
MAX_BYTES = 64 * KIB
_REFERENCE = re.compile(r"\$\{(env|file):([^{}]+)\}")


@dataclass(frozen=True)
class Expanded:
    text: str = field(repr=False)
    secrets: tuple[str, ...] = field(repr=False)  # the values that were filled in, for masking


def references(template: str) -> list[str]:
    """The references in ``template`` as they are written. Nothing is read."""
    if "${" in _REFERENCE.sub("", template):
        raise ConfigError("a reference to a secret is malformed; write ${env:NAME} or ${file:PATH}")
    return [match[0] for match in _REFERENCE.finditer(template)]


def expand(template: str, base: Path) -> Expanded:
    """Files are found from the folder ``base``, and read on every call. Space around a secret is dropped."""
    references(template)
    secrets = []

    def fill(match: re.Match[str]) -> str:
        kind, name = match[1], match[2].strip()
        try:
            secret = (os.environ[name] if kind == "env" else _read(base / os.path.expanduser(name))).strip()
        except KeyError:
            raise ConfigError(f"the secret {match[0]} is missing; set {name} where Reachbox runs") from None
        except OSError as error:
            raise ConfigError(f"the secret {match[0]} is missing: {error.strerror}") from None
        except ValueError:
            raise ConfigError(f"the secret {match[0]} must be UTF-8 text under {format_size(MAX_BYTES)}") from None
        if not secret:
            raise ConfigError(f"the secret {match[0]} is empty; give it a value")
        secrets.append(secret)
        return secret

    return Expanded(_REFERENCE.sub(fill, template), tuple(secrets))


def _read(path: Path) -> str:
    with path.open("rb") as file:
        content = file.read(MAX_BYTES)
    if len(content) == MAX_BYTES:
        raise ValueError(path)
    return content.decode("utf-8-sig")
