"""Clients stop ``reachbox mcp`` with a signal as often as by closing its input."""

import asyncio
import signal
import sys
from collections.abc import Awaitable

from reachbox.reach import Reach
from reachbox.tools.sandbox import Sandbox


async def saving_sessions_on_signals(reach: Reach, serving: Awaitable[None]) -> None:
    """The signal then ends the process, since an orderly end would wait for the thread that reads standard input."""
    loop = asyncio.get_running_loop()
    received: asyncio.Queue[int] = asyncio.Queue()
    handled = [signal.SIGINT, signal.SIGTERM]
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        handled.append(signal.SIGHUP)  # the client's terminal was closed

    async def stop() -> None:
        number = await received.get()
        signal.signal(number, signal.SIG_DFL)  # so that a second one ends it at once
        try:
            if sandbox := Sandbox.among(reach.toolsets):
                await sandbox.stop_sessions()
        finally:
            signal.raise_signal(number)

    for each in handled:  # the loops of Windows have no add_signal_handler
        signal.signal(each, lambda number, _: loop.call_soon_threadsafe(received.put_nowait, number))
    stopping = asyncio.create_task(stop())
    try:
        await serving
    finally:
        stopping.cancel()
        for each in handled:
            signal.signal(each, signal.SIG_DFL)
