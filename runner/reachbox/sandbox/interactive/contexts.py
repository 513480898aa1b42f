"""An interactive session's contexts: interpreters that share its files, and each have variables of their own."""

import contextlib
import signal
import uuid
from collections.abc import AsyncGenerator, Callable, Mapping

from reachbox.errors import BadRequest
from reachbox.sandbox.interactive.cells import ContextState
from reachbox.sandbox.interactive.checks import Using, absolute, checked
from reachbox.sandbox.interactive.dispatcher import ActivityDispatcher
from reachbox.sandbox.interactive.values import CellError, CellEvent, CellResult, CodeContext, ContextNotFound
from reachbox.sandbox.request import LANGUAGES, Language
from reachbox_guest import layout
from reachbox_guest.interactive import protocol

MAX_CONTEXTS = 64


class CodeContexts:
    """A language's default context has the language's name as its id."""

    def __init__(self, using: Using, check_open: Callable[[], None]) -> None:
        self._using, self._check_open = using, check_open
        self.states = {protocol.DEFAULT_CONTEXT: _default("python")}

    def listed(self) -> list[CodeContext]:
        """Python's default one comes first. Another language's is there once it has been used."""
        self._check_open()
        return [state.context for state in self.states.values()]

    async def create(self, language: Language = "python", cwd: str | None = None) -> CodeContext:
        """``BadRequest`` if the sandbox lacks the language, or ``cwd`` is no folder and cannot be made."""
        state = ContextState(CodeContext(str(uuid.uuid4()), _known(language), absolute(cwd or "~")))
        async with self._using("") as dispatcher:
            await self._add(dispatcher, state)
        return state.context

    async def restart(self, context: str) -> None:
        """Its variables go, and a cell that is running ends. ``ContextNotFound`` if there is no such context."""
        async with self._using("") as dispatcher:
            await _stop(dispatcher, self._find(context))

    async def remove(self, context: str) -> None:
        """Python's default context is only restarted."""
        async with self._using("") as dispatcher:
            state = self._find(context)
            if context != protocol.DEFAULT_CONTEXT:
                del self.states[context]
            await _stop(dispatcher, state)

    async def run(
        self, code: str, context: str | None, language: Language | None, env: Mapping[str, str] | None
    ) -> AsyncGenerator[CellEvent]:
        variables = checked(code, env=env).env
        if context is not None and language is not None:
            raise BadRequest("a cell takes a context or a language, and not both")
        name = _known(language or "python") if context is None else self._find(context).context.id
        async with self._using(code if name == protocol.DEFAULT_CONTEXT else "") as dispatcher:
            if language and name not in self.states:
                await self._add(dispatcher, _default(language))
            await (state := self._find(name)).turn.acquire()
            try:
                if self._find(name) is not state:
                    raise ContextNotFound(f"the context {name!r} was removed while this cell waited for its turn")
                cell = await state.open_cell(dispatcher, code, variables)
            except BaseException:
                state.turn.release()
                raise
            cell.when_over = state.turn.release
        async with contextlib.aclosing(state.events(cell, dispatcher.container.limits)) as events:
            async for event in events:
                yield event

    def interrupt(self) -> None:
        """Every cell that is running."""
        for state in self.states.values():
            if state.cell and state.has_code:
                state.cell.signal(signal.SIGINT)

    async def _add(self, dispatcher: ActivityDispatcher, state: ContextState) -> None:
        if len(self.states) >= MAX_CONTEXTS:
            raise BadRequest(f"a session has at most {MAX_CONTEXTS} contexts; remove one")
        async with state.turn:
            self.states[state.context.id] = state
            try:
                if isinstance(error := await without_code(dispatcher, state), CellError):
                    raise BadRequest(f"cannot start a {state.context.language} context: {error.value[:1000]}")
            except BadRequest:
                self.states.pop(state.context.id, None)
                raise

    def _find(self, context: str) -> ContextState:
        self._check_open()
        if context not in self.states:
            raise ContextNotFound(f"there is no context {context!r:.80}")
        return self.states[context]


async def without_code(
    dispatcher: ActivityDispatcher, state: ContextState, **files: str
) -> CellError | CellResult | None:
    """Starts, saves or loads a context whose turn the caller has. Returns the first thing that it says."""
    cell, first = await state.open_cell(dispatcher, None, None, **files), None
    async for event in state.events(cell, dispatcher.container.limits, counts=False):
        first = first or (event if isinstance(event, CellError | CellResult) else None)
    return first


async def _stop(dispatcher: ActivityDispatcher, state: ContextState) -> None:
    stopping = await dispatcher.open({"stop": state.context.id})
    state.stopped, state.pid, state.count, state.note = state.cell, None, 0, ""
    await stopping.ended()


def _default(language: Language) -> ContextState:
    return ContextState(CodeContext(language, language, layout.USER_HOME))


def _known(language: Language) -> Language:
    if not isinstance(language, str) or language not in LANGUAGES:
        raise BadRequest(f"language must be python, bash, javascript or r, not {language!r:.80}")
    return language
