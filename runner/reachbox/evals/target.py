"""The system that the tools act on, as a case prepares and inspects it."""

import asyncio
import json
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httpx

from reachbox.calls.values import dig, digest
from reachbox.evals.cases import Action, Case
from reachbox.evals.comparing import mismatches

TIMEOUT_S = 60


class TargetSystem:
    def __init__(self, case: Case, http: httpx.AsyncClient) -> None:
        self._case, self._target, self._http = case, case.file.target, http
        self._before: Any = None

    async def prepare(self) -> None:
        for action in filter(None, (self._target.reset, *self._case.spec.setup)):
            await self._do(action)
        self._before = await self._state()

    async def inspect(self) -> tuple[list[str], int]:
        """What is wrong with the final state, and how many effects happened twice."""
        state = await self._state()
        return list(self._wrong(state)), sum(self._duplicates(state, path) for path in self._target.effects)

    def _wrong(self, state: Any) -> Iterator[str]:
        for path, expected in self._expected.items():
            found = dig(state, path)
            yield from mismatches(expected, _rows(found) if isinstance(expected, list) else found, path)

    @property
    def _expected(self) -> dict[str, Any]:
        """Effects that a case does not mention must not have happened."""
        return {path: _rows(dig(self._before, path)) for path in self._target.effects} | self._case.spec.state

    def _duplicates(self, state: Any, path: str) -> int:
        fields = self._target.effects[path]
        return max(_repeats(dig(state, path), fields) - _repeats(self._expected[path], fields), 0)

    async def _state(self) -> Any:
        text = await self._do(self._target.state)
        try:
            state = json.loads(text)
        except ValueError:
            raise self._case.place.error("the target's state is not JSON; check target.state") from None
        for path in self._target.effects:
            if not isinstance(dig(state, path), list | dict):
                raise self._case.place.error(f"the target's state has no list at {path!r}; check target.effects")
        return state

    async def _do(self, action: Action) -> bytes:
        try:
            if action.run:
                return await asyncio.to_thread(_output, action.run, Path(self._case.place.document.name).parent)
            method, url = "GET" if action.get else "POST", f"{self._target.url.rstrip('/')}{action.get or action.post}"
            return (await self._http.request(method, url, json=action.body)).raise_for_status().content
        except (httpx.HTTPError, httpx.InvalidURL, OSError, subprocess.SubprocessError) as error:
            what, cause = action.get or action.post or action.run[0], str(error).partition("\n")[0] or repr(error)
            raise self._case.place.error(f"the target failed at {what}: {cause}; is it running?") from None


def _output(command: tuple[str, ...], folder: Path) -> bytes:
    return subprocess.check_output(command, cwd=folder, stdin=subprocess.DEVNULL, timeout=TIMEOUT_S)


def _rows(value: Any) -> Any:
    """Some systems keep their rows by id."""
    return list(value.values()) if isinstance(value, dict) else value


def _repeats(value: Any, fields: tuple[str, ...]) -> int:
    rows = _rows(value) if isinstance(value, list | dict) else []
    return len(rows) - len({digest([dig(row, field) for field in fields] or row) for row in rows})
