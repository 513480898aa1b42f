"""How processes that share a database keep each session awake in one of them at most.

A process holds its awake sessions under a lease. Another that needs one writes a request in its row, and waits until
the holder has answered, or is known to be gone.
"""

import asyncio
import contextlib
import os
import socket
import time
from dataclasses import replace
from functools import cache

from reachbox.calls.call import new_id, sha
from reachbox.tools.sandbox.sessions.rows import SessionId, SessionRow, SessionTable

SLEEP, SAVE, END, ANSWER = "sleep", "save", "end", "answer"  # the last asks only for a sign of life
LOOK_S = 0.25  # between a holder's looks for requests
_WAIT_S = 0.05
_GRACE_S = 6 * LOOK_S  # for a holder whose lease has lapsed, as all have after an outage of the database
CRASHED = "the process that held it stopped without saving it"


def this_process() -> str:
    return f"{_machine()} {os.getpid()}"


def is_dead(holder: str) -> bool:
    """Known at once of a process on this machine, so that a restart need not wait for a lease."""
    import psutil  # slow to import, and most commands use no session

    machine, pid, _ = holder.split()
    return machine == _machine() and not psutil.pid_exists(int(pid))


async def ask(table: SessionTable, session: SessionId, request: str) -> tuple[SessionRow | None, bool]:
    """The row once no other living process holds the session, or once one has answered; and whether one holds it.

    Call it only in the session's turn, and while it is not awake here.
    """
    own, asked, began = f"{request} {new_id()}", None, time.monotonic()
    while (row := await table.get(session)) and row.holder:
        silent = row.lapsed and time.monotonic() - began > _GRACE_S
        if row.holder == table.holder or silent or is_dead(row.holder):
            return replace(row, problem=CRASHED), False
        if asked == row.holder and row.request != own:
            return row, True
        if not row.request and await table.ask(session, row.holder, own):
            asked = row.holder
        await asyncio.sleep(_WAIT_S)
    return row, False


@cache
def _machine() -> str:
    """The same for two processes only if each can see the other's id."""
    import psutil

    namespace = ""
    with contextlib.suppress(OSError):
        namespace = os.readlink("/proc/self/ns/pid")
    return sha(f"{socket.gethostname()} {psutil.boot_time():.0f} {namespace}")[:16]
