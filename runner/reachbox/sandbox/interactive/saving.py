"""Saves an interactive session in an ordinary session's snapshot, and takes it out again.

Such a snapshot holds the default context and the plain files of the working folder. So the other Python contexts,
links, and the files in /tmp are first put in a folder there, which is removed again on both sides.
"""

import contextlib
import stat
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from reachbox.concurrency import timeouts
from reachbox.errors import ReachboxError
from reachbox.sandbox.interactive.cells import ContextState
from reachbox.sandbox.interactive.contexts import without_code
from reachbox.sandbox.interactive.dispatcher import ActivityDispatcher
from reachbox.sandbox.interactive.files import FileOperation
from reachbox.sandbox.interactive.values import CellError, CellResult
from reachbox.sandbox.snapshot.report import shortened
from reachbox_guest import layout, names
from reachbox_guest.interactive import protocol

if TYPE_CHECKING:
    from reachbox.sandbox.snapshot.contents import Writer

_FOLDER = f"{layout.WORK}/.reachbox-carried"
_PACKED = tuple(f"{folder}/" for folder in protocol.PACKED)
_LINK = names.NOT_FILES[stat.S_IFLNK]
_MAX_NAMED = 10
_LEAST_SECONDS = 10


async def save(
    dispatcher: ActivityDispatcher, states: list[ContextState], writer: "Writer"
) -> tuple[dict[str, str], dict[str, Any]]:
    """Returns what the writer's ``commit`` takes. The first of ``states`` is the default context's."""
    async with contextlib.AsyncExitStack() as held:
        for state in states:
            if state.context.language == "python":
                await held.enter_async_context(state.turn)
        held.push_async_callback(_clear, dispatcher)
        lost = await _perform(dispatcher, "pack")
        for state in states:
            lost |= await _save_context(dispatcher, state)
        dispatcher.make_way()
        skipped, details = await dispatcher.container.save(writer, to_sleep=dispatcher.to_sleep)
    if protocol.NOTHING_PACKED not in lost:
        skipped = {name: why for name, why in skipped.items() if why != _LINK and not name.startswith(_PACKED)}
    return shortened({_as_known(name): why for name, why in (lost | skipped).items()}), details


async def restore(dispatcher: ActivityDispatcher, states: list[ContextState]) -> dict[str, str]:
    """In a container that has just loaded the snapshot. Returns what is lost only now."""
    lost = await _perform(dispatcher, "unpack")
    for state in states:
        state.pid = state.cell = None
        if state.context.language != "python":
            state.count = 0
        elif state.count and state.context.id != protocol.DEFAULT_CONTEXT:
            error = await _in_time(dispatcher, state, load=_file_of(state))
            if isinstance(error, CellError):
                lost[_label(state)] = error.value
    await _clear(dispatcher)
    return shortened(lost)


def note_on(lost: Mapping[str, str]) -> str:
    """For the first cell after a snapshot is loaded."""
    named, more = [f"{name} ({why})" for name, why in lost.items()][:_MAX_NAMED], len(lost) - _MAX_NAMED
    return f"this sandbox was saved and restored without {', '.join(named)}{f' and {more} more' * (more > 0)}"


async def _save_context(dispatcher: ActivityDispatcher, state: ContextState) -> dict[str, str]:
    if not state.count:
        return {}
    if state.context.language != "python":
        return {_label(state): "only Python's variables can be saved"}
    is_default = state.context.id == protocol.DEFAULT_CONTEXT  # which only has to be there
    said = await _in_time(dispatcher, state, **{} if is_default else {"save": _file_of(state)})
    if not state.count:
        return {_label(state): "its interpreter had ended"}
    if isinstance(said, CellResult):
        return {f"{name} in {_label(state)}": str(why) for name, why in said.forms.items()}
    return {_label(state): said.value} if said else {}


async def _in_time(dispatcher: ActivityDispatcher, state: ContextState, **files: str) -> CellError | CellResult | None:
    """An object's ``__reduce__`` or ``__setstate__`` may hang. It is then interrupted, as a cell is."""
    seconds = max(dispatcher.container.limits.timeout, _LEAST_SECONDS)
    try:
        async with timeouts.while_awake(seconds):
            return await without_code(dispatcher, state, **files)
    except TimeoutError:
        return CellError("TimeoutError", f"saving or loading it took over {seconds:g} s")


async def _perform(dispatcher: ActivityDispatcher, operation: str) -> dict[str, str]:
    try:
        async with FileOperation.begun(dispatcher, operation, _FOLDER) as begun:
            return await begun.value(dict[str, str])
    except OSError as error:
        return {protocol.NOTHING_PACKED: error.strerror or str(error)}


async def _clear(dispatcher: ActivityDispatcher) -> None:
    with contextlib.suppress(OSError, ReachboxError):
        async with FileOperation.begun(dispatcher, "remove", _FOLDER) as begun:
            await begun.value(object)
            await begun.activity.ended()


def _file_of(state: ContextState) -> str:
    return f"{_FOLDER}/{state.context.id}"


def _label(state: ContextState) -> str:
    return f"the context {state.context.id}"


def _as_known(name: str) -> str:
    return layout.USER_HOME + name.removeprefix(layout.WORK) if name.startswith(f"{layout.WORK}/") else name
