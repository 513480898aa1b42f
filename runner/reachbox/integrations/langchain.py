"""Reachbox's tools as LangChain tools."""

import asyncio
import contextlib
import functools
import json
import threading
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import Any, TypedDict, Unpack

from anyio.from_thread import start_blocking_portal
from langchain_core.tools import BaseTool, ToolException

from reachbox.calls.caller import Caller
from reachbox.calls.envelope import Reply
from reachbox.client import Client
from reachbox.errors import BadRequest
from reachbox.reach import Reach

IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
SECONDS_TO_WAKE = 10.0  # for an event loop; one that takes longer is most likely waiting for this very call
_USE_BLOCKING = "in a program with no event loop, use blocking_tools"

Content = str | list[dict[str, Any]]


class LangChainOptions(TypedDict, total=False):
    images: bool
    query: str | None
    domain: str | None
    everything: bool
    workspace: str | None
    conversation_id: str | None
    trace_id: str | None
    context: Mapping[str, Any] | None


async def tools(
    reach: Reach | Client, caller: Caller | None = None, **options: Unpack[LangChainOptions]
) -> list[BaseTool]:
    """Returns the tools that ``caller`` may use. They work for as long as ``reach`` is open.

    ``query``, ``domain`` and ``everything`` go to ``list_capabilities``. ``workspace``, ``conversation_id``,
    ``trace_id`` and ``context`` go to each call. With ``images=False``, figures are artifacts only.
    """
    if unknown := options.keys() - LangChainOptions.__annotations__:
        raise TypeError(f"tools takes no option {unknown.pop()!r}")
    if caller is None and isinstance(reach, Reach):
        raise BadRequest("the tools of a Reach need a caller")
    rest: dict[str, Any] = {**options}
    shown = IMAGES if rest.pop("images", True) else ()
    choice = {name: rest.pop(name) for name in ("query", "domain", "everything") if name in rest}
    source: Any = reach
    return [
        _ReachTool(
            name=tool.name,
            description=tool.description,
            args_schema=tool.params_schema,
            metadata={"effect": tool.effect, "reversible": tool.reversible},
            call=functools.partial(source.call, tool.name, caller=caller, **rest),
            loop=asyncio.get_running_loop(),
            shown=shown,
        )
        for tool in await source.list_capabilities(caller, **choice)
    ]


@contextlib.contextmanager
def blocking_tools(
    reach: Reach | Client, caller: Caller | None = None, **options: Unpack[LangChainOptions]
) -> Iterator[list[BaseTool]]:
    """Is ``tools`` for a program with no event loop. It opens ``reach`` on a thread, and closes it afterwards."""
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(reach):
        yield portal.call(functools.partial(tools, reach, caller, **options))


class _ReachTool(BaseTool):
    """Not a StructuredTool, which would keep an argument named ``config`` for itself."""

    call: Callable[[dict[str, Any]], Awaitable[Reply]]
    loop: asyncio.AbstractEventLoop  # the one that the Reach or the Client belongs to
    shown: tuple[str, ...]

    def __init__(self, **fields: Any) -> None:
        super().__init__(response_format="content_and_artifact", handle_tool_error=True, **fields)

    def _run(self, /, **args: Any) -> tuple[Content, object]:
        self._check_loop()
        return asyncio.run_coroutine_threadsafe(self._answer(args), self.loop).result()

    async def _arun(self, /, **args: Any) -> tuple[Content, object]:
        if asyncio.get_running_loop() is self.loop:
            return await self._answer(args)
        await asyncio.to_thread(self._check_loop)
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self._answer(args), self.loop))

    def _check_loop(self) -> None:
        if not self.loop.is_running():
            raise BadRequest(f"the event loop that made {self.name} has stopped; {_USE_BLOCKING}")
        awake = threading.Event()
        self.loop.call_soon_threadsafe(awake.set)
        if _is_running(self.loop) or not awake.wait(SECONDS_TO_WAKE):
            raise BadRequest(f"invoke blocks the event loop that {self.name} needs; await ainvoke, or {_USE_BLOCKING}")

    async def _answer(self, args: dict[str, Any]) -> tuple[Content, object]:
        reply = await self.call(args)
        envelope = reply.to_dict()
        attachments = envelope.pop("attachments", [])
        images = [each for each in attachments if each["mime"] in self.shown]
        # A run's HTML is its tables, whose text the reply has.
        if hidden := [each["mime"] for each in attachments if each["mime"] not in (*self.shown, "text/html")]:
            envelope["notes"] = [*reply.notes, f"Its attachments of type {', '.join(hidden)} are not shown to you."]
        text = json.dumps(envelope, ensure_ascii=False)
        blocks = [{"type": "image", "base64": each["data"], "mime_type": each["mime"]} for each in images]
        content: Content = [{"type": "text", "text": text}, *blocks] if blocks else text
        if reply.status in ("failed", "unknown"):
            raise ToolException(content)
        return content, attachments or None


def _is_running(loop: asyncio.AbstractEventLoop) -> bool:
    """In this thread."""
    try:
        return asyncio.get_running_loop() is loop
    except RuntimeError:
        return False
