"""Asks the sandbox what it has. Until it answers, its requirements stand in, so that a list of tools is quick.

A server whose runs happen on workers has no sandbox to ask. Each worker leaves its answer in the database.
"""

import asyncio
import contextlib
import functools
import re
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

import msgspec
from sqlalchemy import Connection, select

from reachbox.calls.adapter import Services
from reachbox.concurrency.tasks import Background
from reachbox.errors import ReachboxError
from reachbox.installing.environments import SANDBOX_LOCK, shipped
from reachbox.sandbox.runner import AsyncRunner
from reachbox.store.sql import insert_new
from reachbox.store.tables import shared
from reachbox.tools.sandbox.contents.requirements import asked_for

_WAIT_S, _WAIT_FOR_IMAGE_S = 2, 10  # from when it was first asked; of an image, nothing else tells
_AGAIN_S = 5
_NAME = re.compile(r"[a-z0-9-]{1,64}")
_NOT_FOR_SCRIPTS = {"manimgx-fonts", "noto-cjk-sans-otc", "uharfbuzz", "pip", "setuptools", "wheel"}
_NEED_A_PROGRAM = {"pytesseract"}  # so only the sandbox can tell whether they work
_LANGUAGES = ("javascript", "r")
_ROW = {"name": "inventory", "version": 1}


@dataclass(frozen=True)
class Contents:
    packages: list[str]  # the best known first
    languages: list[str]  # besides Python and bash


@dataclass(frozen=True)
class _Survey:
    installed: set[str]
    dependencies: set[str]
    languages: set[str]


class Inventory:
    def __init__(self, services: Services, runner: Callable[[], AsyncRunner]) -> None:
        self._services, self._settings, self._runner = services, services.settings.sandbox, runner
        self._background = Background()
        self._found: Contents | None = None
        self._asking: asyncio.Task[None] | None = None
        self._deadline = self._next_try = 0.0

    def start(self) -> None:
        """Opens the backend, if nothing else has."""
        self._ask(self._survey)

    async def contents(self) -> Contents:
        if self._services.settings.jobs.runs == "workers":
            self._ask(self._read_workers_answer)
        elif not self._found and (self._asking or self._settings.image):
            self.start()
        if self._asking and not self._found:
            await asyncio.wait([self._asking], timeout=max(self._deadline - time.monotonic(), 0))
        return self._found or Contents(_ordered(self._asked_for - _NEED_A_PROGRAM), [])

    async def aclose(self) -> None:
        self._background.cancel()
        await self._background.finish()

    def _ask(self, question: Callable[[], Awaitable[None]]) -> None:
        async def attempt() -> None:
            with contextlib.suppress(ReachboxError, msgspec.DecodeError):  # a call will say what is wrong
                await question()

        now = time.monotonic()
        if now >= self._next_try and (not self._asking or self._asking.done()):
            self._deadline = self._deadline or now + (_WAIT_FOR_IMAGE_S if self._settings.image else _WAIT_S)
            self._asking, self._next_try = self._background.start(attempt()), now + _AGAIN_S

    @functools.cached_property
    def _asked_for(self) -> set[str]:
        if self._settings.image:
            return set()
        return _asked_for_by(self._settings.requirements) if self._settings.requirements else _defaults()

    async def _survey(self) -> None:
        is_own = bool(self._settings.requirements or self._settings.image)
        result = await self._runner().run(f"from reachbox_guest import survey\nsurvey.main(dependencies={is_own})")
        found = msgspec.json.decode(result.stdout, type=_Survey)
        top_level = found.installed - found.dependencies if is_own else set()
        names = found.installed & (self._asked_for | _defaults()) | {*filter(_NAME.fullmatch, top_level)}
        self._found = Contents(_ordered(names), [name for name in _LANGUAGES if name in found.languages])
        if self._services.settings.broker_url:
            await self._services.store.write(functools.partial(_publish, self._found))

    async def _read_workers_answer(self) -> None:
        if answer := await self._services.store.read(lambda db: db.scalar(select(shared.c.files).filter_by(**_ROW))):
            self._found = msgspec.convert(answer, Contents)


def _publish(contents: Contents, db: Connection) -> None:
    answer = msgspec.to_builtins(contents)
    if not insert_new(db, shared, **_ROW, digest="", files=answer):
        db.execute(shared.update().filter_by(**_ROW).values(files=answer))


def _asked_for_by(requirements: Path) -> set[str]:
    try:
        return asked_for(requirements)
    except OSError:  # opening the backend says so
        return set()


@functools.cache
def _defaults() -> set[str]:
    return asked_for(shipped(SANDBOX_LOCK))


def _ordered(names: set[str]) -> list[str]:
    return sorted(names - _NOT_FOR_SCRIPTS, key=lambda name: (name not in _defaults(), name))
