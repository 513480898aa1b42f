"""The two interfaces that need no server: Python in this process, and the command line."""

import asyncio
import contextlib
import json
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from unittest.mock import patch

from reachbox.benchmarks.interfaces import Interface, printed
from reachbox.benchmarks.servers import SCOPES, SUBJECT, Home
from reachbox.calls.caller import Caller
from reachbox.reach import Reach
from reachbox.sandbox.blocking import Runner

_CALLER = Caller(SUBJECT, SCOPES)


class Python(Interface):
    """``Runner`` and ``Reach``. They find their folders in the process's variables, which are the home's meanwhile."""

    name = "Python"

    def __init__(self, home: Home) -> None:
        with contextlib.ExitStack() as stack:
            stack.enter_context(patch.dict(os.environ, home.env, clear=True))
            self._wait = stack.enter_context(asyncio.Runner()).run
            self._reach = self._wait(Reach.load().__aenter__())
            stack.callback(lambda: self._wait(self._reach.__aexit__()))
            allowlist = self._reach.settings.allowlist_path
            self._runner = stack.enter_context(Runner(allowlist=allowlist if allowlist.exists() else None))
            self._open = stack.pop_all()

    def envelope(self, tool: str, args: dict[str, Any]) -> Any:
        return self._wait(self._reach.call(tool, args, _CALLER)).to_dict()

    def run(self, code: str, lang: str = "python", files: Mapping[str, bytes] | None = None) -> str:
        options: Any = {"lang": lang, "files": files or {}}
        return printed(vars(self._runner.run(code, **options)))

    def tools(self) -> list[str]:
        return [tool.name for tool in self._wait(self._reach.list_capabilities(_CALLER, everything=True))]

    def __exit__(self, *_: object) -> None:
        self._open.close()


class Cli(Interface):
    """A new process for each call."""

    name = "CLI"

    def __init__(self, home: Home) -> None:
        self._home = home
        self._inputs = tempfile.TemporaryDirectory()

    def envelope(self, tool: str, args: dict[str, Any]) -> Any:
        return json.loads(self._home.command("call", tool, "-", stdin=json.dumps(args)))

    def stage(self, files: Mapping[str, bytes]) -> None:
        """Puts a run's files on disk, where a user's would be already."""
        for name, data in files.items():
            Path(self._inputs.name, name).write_bytes(data)

    def run(self, code: str, lang: str = "python", files: Mapping[str, bytes] | None = None) -> str:
        inputs = [f"--file={name}" for name in files or ()]
        return self._home.command("run", "-c", code, "--lang", lang, *inputs, cwd=self._inputs.name).strip()

    def tools(self) -> list[str]:
        return [tool["name"] for tool in json.loads(self._home.command("tools", "list", "--json"))]

    def __exit__(self, *_: object) -> None:
        self._inputs.cleanup()
