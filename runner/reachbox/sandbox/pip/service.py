"""Answers the pip of one run. `reachbox_guest/pip/installing.py` is the other end."""

import asyncio
import contextlib
import socket
from collections.abc import Awaitable, Callable, Sequence

import msgspec

from reachbox.concurrency.sockets import read_line
from reachbox.concurrency.tasks import Background
from reachbox.errors import BadRequest, Unavailable
from reachbox.sandbox.pip.allowed import AllowedPackages, merged
from reachbox.sandbox.pip.bundles import Bundle, Bundles
from reachbox.sandbox.pip.decision import PipAnswer, PipDecision, PipQuestion, name_and_version
from reachbox.sandbox.pip.failures import for_caller
from reachbox.sandbox.request import RunRequest
from reachbox.units import MIB, format_size
from reachbox_guest.connections import MAX_PIP_QUESTION

MAX_QUESTIONS = 100
MAX_INSTALLATIONS = 20
MAX_WAIT_S = 240  # for downloads, in all; the run's timeout is longer by the time that it waited
_MAX_NOTES = 10
_TICK = 0.05
_TO_WORK_IN = 64 * MIB  # memory that packages must leave free


class PipService:
    """``extend`` gives the run more seconds."""

    def __init__(
        self, request: RunRequest, allowed: Sequence[str], bundles: Bundles, extend: Callable[[float], Awaitable[None]]
    ) -> None:
        self._request, self._allowed, self._bundles, self._extend = request, AllowedPackages(allowed), bundles, extend
        self._connections = Background()
        self._turn = asyncio.Lock()
        self._questions = self._installations = 0
        self._waited = 0.0
        self._notes: dict[str, None] = {}
        self.changes: dict[str, str | None] = {}  # package -> the requirement that was added, or None if uninstalled

    def accept(self, connection: socket.socket) -> None:
        self._questions += 1
        if self._questions > MAX_QUESTIONS:
            connection.close()
            return
        connection.setblocking(False)
        self._connections.start(self._serve(connection)).add_done_callback(lambda _: connection.close())

    def close(self) -> None:
        self._connections.cancel()

    def notes(self) -> tuple[str, ...]:
        """What the caller must learn even if the script hid pip's output."""
        notes, more = [*self._notes][:_MAX_NOTES], len(self._notes) - _MAX_NOTES
        notes += [f"pip had {more} more warnings or errors."] * (more > 0)
        limit = f"pip answers {MAX_QUESTIONS} times in a run, and refused after that; name all packages in one command."
        return (*notes, *[limit] * (self._questions > MAX_QUESTIONS))

    async def _serve(self, connection: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        with contextlib.suppress(OSError):
            async with self._turn:
                answer, bundle = await self._answer(await read_line(connection, MAX_PIP_QUESTION))
                self._notes |= dict.fromkeys(line.partition(": ")[2] for line in answer.warned)
                await loop.sock_sendall(connection, msgspec.json.encode(answer) + b"\n")
                if bundle and answer.take:
                    with bundle.path.open("rb") as file:
                        file.seek(bundle.start)
                        while chunk := await asyncio.to_thread(file.read, MIB):
                            await loop.sock_sendall(connection, chunk)

    async def _answer(self, line: bytes) -> tuple[PipAnswer, Bundle | None]:
        try:
            question = msgspec.json.decode(line, type=PipQuestion)
            decision = await asyncio.to_thread(PipDecision, question, self._allowed, self._request.packages)
            bundle = await self._try_to_add(question, decision) if decision.to_add else None
            await asyncio.to_thread(decision.conclude)
        except (ValueError, RecursionError, BadRequest):
            (answer := PipAnswer()).fail("pip's request was too long or malformed; name fewer packages.")
            return answer, None
        with contextlib.suppress(BadRequest):
            self._count_own_versions(self._allowed.choose_all(filter(None, decision.changes.values())))
            self.changes |= {} if question.dry_run else decision.changes
        return decision.answer, bundle

    async def _try_to_add(self, question: PipQuestion, decision: PipDecision) -> Bundle | None:
        names = ", ".join(map(str, decision.to_add.values()))
        try:
            return await self._add(question, decision, names)
        except (BadRequest, Unavailable) as error:
            # An installer's own words may tell of the index, so they go to the caller alone.
            decision.answer.fail(f"pip could not install {names}, which the operator allows.")
            self._notes[f"Why {names} could not be installed (only wheels are): {for_caller(error)}"] = None
            return None

    async def _add(self, question: PipQuestion, decision: PipDecision, names: str) -> Bundle:
        answer = decision.answer
        answer.earlier = [*merged([*question.earlier, *map(str, decision.to_add.values())])]
        bundle = await self._bundle(answer.earlier)
        new = {
            record: packed
            for record, packed in bundle.contents.items()
            if name_and_version(record) not in decision.versions.items()
        }
        versions = dict(map(name_and_version, new))
        spelt = " ".join(f"{name}-{version}" for name, version in versions.items())
        if question.overruled:
            options = ", ".join(map(ascii, question.overruled[:10]))
            answer.warn(f"pip passed over {options}: {names} comes as the operator provides it, with what it needs.")
        if question.dry_run:
            answer.said.append(f"Would install {spelt or 'nothing'}")
            return bundle
        self.changes |= {name: str(asked) for name, asked in decision.to_add.items()}
        size, memory = sum(packed.size for packed in new.values()), int(self._request.limits.memory)
        if new and size > (free := max(memory - question.memory_in_use - _TO_WORK_IN, 0)):
            answer.fail(
                f"pip did not install {names} in this container: that takes {format_size(size)} of its "
                f"{format_size(memory)} of memory, and {format_size(free)} can be spared. A run or session that "
                "begins with the package needs no memory for it."
            )
            return bundle
        answer.take = {record: packed.files for record, packed in new.items()}
        answer.next += [str(asked) for asked in decision.to_add.values() if asked.extras and new]
        answer.said.append(f"Successfully installed {spelt}" if new else f"Requirement already satisfied: {names}")
        if replaced := sorted(versions.keys() & decision.versions.keys()):
            pairs = ", ".join(f"{name} {decision.versions[name]} with {versions[name]}" for name in replaced)
            answer.warn(
                f"pip replaced {pairs}. An interpreter that had already loaded one of these goes on with the old "
                "version, and without anything that pip adds from here on. A new process or session has it all."
            )
        return bundle

    async def _bundle(self, asked: Sequence[str]) -> Bundle:
        """Only the operator's entries reach the installer, with at most a narrower range of versions."""
        self._installations += 1
        if self._installations > MAX_INSTALLATIONS:
            raise BadRequest(f"a run may add packages {MAX_INSTALLATIONS} times; name them all in one command")
        chosen = self._allowed.choose_all(asked)
        packages = merged([*self._request.packages, *chosen])
        self._count_own_versions(chosen)
        work = asyncio.ensure_future(self._bundles.get(packages, self._request.packages))
        try:
            await self._wait_for(work)
        finally:
            work.cancel()
        return work.result()

    def _count_own_versions(self, chosen: Sequence[str]) -> None:
        if own := tuple(entry for entry in chosen if entry not in self._allowed):
            self._bundles.count_own_versions(self._request.subject, own)

    async def _wait_for(self, work: asyncio.Future[Bundle]) -> None:
        clock = asyncio.get_running_loop().time
        since = clock()
        while not (await asyncio.wait([work], timeout=_TICK))[0]:
            if self._waited >= MAX_WAIT_S:
                raise Unavailable(f"it was not ready after {MAX_WAIT_S} s. The download goes on, so ask again later")
            seconds = clock() - since
            since, self._waited = since + seconds, self._waited + seconds
            await self._extend(seconds)
