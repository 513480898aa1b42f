"""Checks a call's arguments, and words the limits that an activity met."""

import errno
import os
import posixpath
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager

from reachbox.config.limits import Limits
from reachbox.errors import BadRequest
from reachbox.sandbox.interactive.activity import ActivityEnd
from reachbox.sandbox.interactive.dispatcher import ActivityDispatcher
from reachbox.sandbox.request import RunRequest
from reachbox_guest import layout

# Keeps the session awake, and gives its dispatcher. If it has no container yet, it takes one that suits this code.
Using = Callable[[str], AbstractAsyncContextManager[ActivityDispatcher]]

_ANY_ROOM = Limits()
_LONGEST_PATH = 4096


def checked(code: str = "", args: Sequence[str] = (), env: Mapping[str, str] | None = None) -> RunRequest:
    """By the rules of any run."""
    return RunRequest(code, _ANY_ROOM, args=args, env=env)


def absolute(path: str) -> str:
    if not isinstance(path, str) or len(path) > _LONGEST_PATH:
        raise BadRequest(f"a path must be text of at most {_LONGEST_PATH} characters, not {path!r:.80}")
    if "\0" in path or (not path.isascii() and any("\ud800" <= letter <= "\udfff" for letter in path)):
        raise BadRequest(f"a path cannot hold a NUL character or a lone surrogate: {path!r:.200}")
    if path == "~" or path.startswith("~/"):
        path = layout.USER_HOME + path[1:]
    return "/" + posixpath.normpath(posixpath.join(layout.USER_HOME, path)).lstrip("/")


def limits_met(end: ActivityEnd, limits: Limits) -> str:
    """In a sentence, if it failed and there were any."""
    if end.exit_code and (end.oom_kills or end.errno == errno.ENOMEM):
        return f"the sandbox ran out of its {limits.describe('memory')} of memory, in which its files count too"
    if end.exit_code and (end.refused_forks or end.errno == errno.EAGAIN):
        return f"the sandbox reached its limit of {limits.pids} processes and threads"
    return ""


def why_it_failed(end: ActivityEnd, limits: Limits, path: str) -> OSError:
    """For a program that made no report."""
    number = end.errno or (errno.ENOMEM if end.oom_kills else errno.EINTR)
    cause = limits_met(end, limits)
    return OSError(number, f"{os.strerror(number)}{f' ({cause})' * bool(cause)}", path)
