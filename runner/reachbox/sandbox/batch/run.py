"""Many scripts, each in a container of its own: a few at a time, in order, resumably."""

import asyncio
import contextlib
import json
import os
from collections import Counter, deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import Any, TypedDict

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from reachbox.config.limits import Limits
from reachbox.errors import BadRequest
from reachbox.installing.environments import digest
from reachbox.sandbox.batch.journal import Journal
from reachbox.sandbox.batch.stamps import InputsStamp, Stamper
from reachbox.sandbox.request import RunOptions, RunRequest
from reachbox.sandbox.result import Result, Status

Script = str | bytes | Mapping[str, Any]  # code alone, or "code" and any options of a run

_AHEAD = 8  # how far, in multiples of those under way, the rest may get ahead of one slow script


class BatchOptions(TypedDict, total=False):
    journal: str | os.PathLike[str] | None
    progress: bool
    server: str | None
    key: str | None
    callers: int | None


class MapOptions(BatchOptions, RunOptions, total=False):
    pass


def requests(scripts: Iterable[Script], defaults: Limits, given: MapOptions) -> list[RunRequest]:
    """All are checked before any runs."""
    if isinstance(scripts, str | bytes | Mapping):
        raise BadRequest("scripts must be a list, even of one")
    shared = {name: value for name, value in given.items() if name not in BatchOptions.__annotations__}
    made = []
    for number, script in enumerate(scripts, 1):
        options: dict[str, Any] = {**shared, **(script if isinstance(script, Mapping) else {"code": script})}
        try:
            if unknown := options.keys() - RunOptions.__annotations__ - {"code"}:
                raise BadRequest(f"a run takes no option {unknown.pop()!r}")
            made.append(RunRequest(options.pop("code", None), defaults, **options))
        except BadRequest as error:
            raise BadRequest(f"script {number}: {error}") from None
    return made


async def results(
    batch: list[RunRequest],
    run: Callable[[RunRequest], Awaitable[Result]],
    usual_callers: Callable[[], Awaitable[int]],
    fingerprint: Stamper,
    options: BatchOptions,
) -> AsyncGenerator[Result]:
    with contextlib.ExitStack() as stack:
        callers = options.get("callers") or await usual_callers()
        journal = stack.enter_context(Journal(Path(path))) if (path := options.get("journal")) else None
        advance = stack.enter_context(_progress(len(batch), options.get("progress", False)))
        turns = asyncio.Semaphore(callers)

        stamps = await asyncio.to_thread(fingerprint.stamps, batch) if journal else repeat(InputsStamp("", 0))

        async def one(request: RunRequest, key: str, stamp: InputsStamp) -> Result:
            kept = None if request.live_stdin else journal  # what a file will give is not known beforehand
            result = kept.find(key, stamp) if kept else None
            if not (result and fingerprint.still_denies(result, request.subject)):
                async with turns:
                    result = await run(request)
                if kept and result.status != Status.CANCELLED:
                    kept.add(key, stamp, result)
            advance()
            return result

        window: deque[asyncio.Task[Result]] = deque()
        try:
            for request, key, stamp in zip(batch, _keys(batch) if journal else repeat(""), stamps, strict=False):
                window.append(asyncio.create_task(one(request, key, stamp)))
                if len(window) >= _AHEAD * callers:
                    yield await window.popleft()
            while window:
                yield await window.popleft()
        finally:
            for task in window:
                task.cancel()
            await asyncio.gather(*window, return_exceptions=True)


def _keys(batch: list[RunRequest]) -> Iterator[str]:
    """What a script is, not where it stands: an edited one runs again, and a moved one does not."""
    seen: Counter[str] = Counter()
    for request in batch:
        shape = request.lang, request.args, request.env, vars(request.limits), [*request.files]
        start = [request.snapshot, request.snapshot_files] if request.snapshot else []
        about = json.dumps([*shape, request.subject, request.packages, request.allow, *start], sort_keys=True)
        seen[name := digest([about.encode(), request.code, request.stdin, *request.files.values()])] += 1
        yield f"{name}-{seen[name]}"


@contextlib.contextmanager
def _progress(total: int, wanted: bool) -> Iterator[Callable[[], None]]:
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False, disable=not wanted) as bar:
        yield partial(bar.advance, bar.add_task("running", total=total))
