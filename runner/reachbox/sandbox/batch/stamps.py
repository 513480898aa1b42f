"""What a journal notes of all that shapes a script's answer besides its request."""

import json
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from reachbox.installing.environments import digest
from reachbox.sandbox.request import RunRequest
from reachbox.sandbox.result import Result


class InputsStamp(NamedTuple):
    digest: str
    changed_ns: int  # when the last of the user's files among them changed


class Stamper(Protocol):
    def stamps(self, batch: list[RunRequest]) -> list[InputsStamp]: ...

    def still_denies(self, result: Result, subject: str) -> bool:
        """Whether the requests that were denied to a run would be again."""


def stamp_for(request: RunRequest, common: str, trees: Sequence[InputsStamp] = ()) -> InputsStamp:
    about = json.dumps([common, request.stem, request.sample_every, [tree.digest for tree in trees]])
    return InputsStamp(digest([about.encode()]), max((tree.changed_ns for tree in trees), default=0))


class ServerFingerprint:
    """A server's files and its allowlist cannot be seen."""

    def __init__(self, url: str) -> None:
        self._url = url

    def stamps(self, batch: list[RunRequest]) -> list[InputsStamp]:
        return [stamp_for(request, self._url) for request in batch]

    def still_denies(self, result: Result, subject: str) -> bool:
        return all(record.allowed for record in result.egress)
