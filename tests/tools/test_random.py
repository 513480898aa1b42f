"""Random calls through real containers, against a model: what a reply calls saved is there, and nothing else changed.

REACHBOX_TEST_SEEDS=200 tries that many seeds, and REACHBOX_TEST_BACKEND=docker the other backend.
"""

import asyncio
import contextlib
import os
import random
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from reachbox import Caller, Reach
from reachbox.config.settings import SandboxSettings, Settings
from reachbox.tools import builtin_toolsets
from reachbox.tools.sandbox import OverQuota
from tests.conftest import require
from tests.sandbox.host.test_out import tree
from tests.tools.conftest import SANDBOX
from tests.tools.workspaces.agents import InWorkspace, within

pytestmark = pytest.mark.slow

NAMES = ["a.txt", "b.txt", "c", "d/e.txt", "d/f"]
FOLDERS = ["empty", "d/g"]
WORKSPACES = [None, None, "one", "two"]
QUOTA = 1000
PRELUDE = """import os, pathlib, time
held = globals().get("held", {})
def look():
    return {str(p): p.read_text() for p in pathlib.Path().rglob("*") if p.is_file() and p.suffix != ".py"}
print(sorted(look().items()))
stats = {str(p): p.stat() for p in [*map(pathlib.Path, look()), *pathlib.Path().glob("**/[eg]*")]}
print(sorted((name, (s.st_mode & 0o777, int(s.st_mtime) if s.st_mtime < 1e9 else None)) for name, s in stats.items()))
os.makedirs("d", exist_ok=True)
"""
ENDINGS = {
    "ok": "",
    "error": "1 / 0",
    "kill": "os.kill(os.getpid(), 9)",
    "timeout": "print('now'); time.sleep(20)",
    "cancel": "print('now'); time.sleep(20)",
    "conflict": "print('now')",
}


@dataclass
class Expected:
    """What one workspace must hold."""

    files: dict = field(default_factory=dict)
    stats: dict = field(default_factory=dict)  # of files and FOLDERS: a mode, and a time if one was chosen
    held: dict = field(default_factory=dict)  # the names that each session has open
    cancelled: set = field(default_factory=set)

    def write(self, name, text):
        self.files[name], self.stats[name] = text, (self.stats.get(name, [0o644])[0], None)

    def delete(self, name):
        del self.files[name], self.stats[name]


class World:
    """The real thing, and what its workspaces and out folder must hold."""

    def __init__(self, seed, out, stack):
        self.chance, self.out, self.stack = random.Random(seed), out, stack
        self.expected, self.landed, self.count = defaultdict(Expected), {}, 0
        self.ours = {}  # what was last delivered under each name

    async def restart(self):
        await self.stack.aclose()
        backend = require(os.environ.get("REACHBOX_TEST_BACKEND", "native"))
        settings = Settings(SandboxSettings(backend=backend, workspace_quota=QUOTA, pool=1, sessions=9))
        reach = await self.stack.enter_async_context(Reach(settings, builtin_toolsets(out=self.out)))
        self.agent = InWorkspace(reach, Caller("ana", SANDBOX))
        for each in self.expected.values():
            each.held.clear()

    @property
    def here(self):
        return self.expected[self.agent.workspace]

    async def delete_workspace(self):
        listed = [each.name for each in await self.agent.sandbox.list_workspaces(self.agent.caller)]
        if (name := self.agent.workspace) and name in listed:
            await self.agent.sandbox.delete_workspace(self.agent.caller, name)
            del self.expected[name]

    def text(self):
        self.count += 1
        return f"{self.count:03};" * self.chance.choice([1, 1, 1, 1, 2, 90])

    def name(self):
        return self.chance.choice(NAMES)

    def fits(self, files):
        others = (each.files for each in self.expected.values() if each is not self.here)
        return sum(len(text) for each in (files, *others) for text in each.values()) <= QUOTA

    def in_out(self, name):
        return f"{self.agent.workspace}/{name}" if self.agent.workspace else name

    def delivered(self, data, written):
        """The out folder has what was written, and a person's own version of each is kept."""
        written = {self.in_out(name): text for name, text in written.items()}
        theirs = {n for n, text in written.items() if self.landed.get(n, text) not in (text, self.ours.get(n))}
        kept = {self.relative(old): self.relative(new) for old, new in data.get("kept_as", {}).items()}
        assert ({*map(self.relative, data.get("saved_to", ()))}, kept.keys()) == (written.keys(), theirs)
        assert self.landed.keys().isdisjoint(kept.values())
        self.landed |= {new: self.landed[old] for old, new in kept.items()} | written
        self.ours |= written

    def relative(self, path):
        return Path(path).relative_to(self.out).as_posix()

    async def upload(self):
        name, text = self.name(), self.text()
        with contextlib.nullcontext() if self.fits(self.here.files | {name: text}) else pytest.raises(OverQuota):
            await self.agent.put({name: text.encode()})
            self.here.write(name, text)

    async def file_tool(self):
        name, text, tool = self.name(), self.text(), self.chance.choice(["write_file", "edit_file", "delete_file"])
        args = {"write_file": {"content": text}, "edit_file": {"old": self.here.files.get(name) or "x", "new": text}}
        reply = await self.agent.call(tool, path=name, **args.get(tool, {}))
        possible = tool == "write_file" or (
            self.here.files.get(name) if tool == "edit_file" else name in self.here.files
        )
        if not possible or not (tool == "delete_file" or self.fits(self.here.files | {name: text})):
            assert reply.status == "failed"
        elif tool == "delete_file":
            assert reply.data == {"deleted": name}
            self.here.delete(name)
        else:
            self.here.write(name, text)
            self.delivered(reply.data, {name: text})

    async def person(self):
        path = self.out / (name := self.in_out(self.name()))
        if self.chance.random() < 0.3:
            path.unlink(missing_ok=True)
            self.landed.pop(name, None)
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            self.landed[name] = self.text()
            path.write_text(self.landed[name])

    def script(self, held):
        """Code, what it means to leave, the names that it writes, and those that it writes through `held`."""
        lines, after, written, through = [], Expected(dict(self.here.files), dict(self.here.stats)), set(), set()
        for _ in range(self.chance.randint(0, 3)):
            name, other, text = self.name(), self.name(), self.text()
            step = self.chance.choice(
                ["write", "write", "again", "delete", "rename", *["hold"] * 3 * (held is not None)]
            )
            if name in (held or ()):
                if self.chance.random() < 0.25:
                    lines.append(f"held.pop({name!r}).close()")
                    held.remove(name)
                    continue
                lines.append(f"print({text!r}, end='', file=held[{name!r}], flush=True)")
                after.write(name, after.files.get(name, "") + text)
                through.add(name)
                written.add(name)
                break  # whether that reached the file is for the reply to say
            if step == "hold":
                mode = self.chance.choice("aw")
                lines.append(f"held[{name!r}] = open({name!r}, {mode!r})")
                lines.append(f"print({text!r}, end='', file=held[{name!r}], flush=True)")
                after.write(name, after.files.get(name, "") * (mode == "a") + text)
                held.add(name)
            elif step == "write" or name not in after.files:
                lines.append(f"open({name!r}, 'w').write({text!r})")
                after.write(name, text)
            elif step == "again":
                lines.append(f"open({name!r}, 'w').write({after.files[name]!r})")
                after.write(name, after.files[name])
            elif step == "delete":
                lines.append(f"os.remove({name!r})")
                after.delete(name)
            elif other != name and other not in (held or ()):
                lines.append(f"os.rename({name!r}, {other!r})")
                after.files[other], after.stats[other] = after.files.pop(name), after.stats.pop(name)
                written.add(other)
            else:
                continue
            written.add(name)
        for _ in range(0 if through else self.chance.randint(0, 2)):
            lines.append(self.change_stats(after, written))
        return "\n".join(lines), after, written & after.files.keys(), through

    def change_stats(self, after, written):
        name, step = self.chance.choice([*FOLDERS, *after.files]), self.chance.choice(["mode", "time", "remove"])
        if name not in after.stats:
            after.stats[name] = 0o755, None
            return f"os.mkdir({name!r})"
        if step == "time":
            self.count += 1
            after.stats[name] = after.stats[name][0], self.count
            written.add(name)
            return f"os.utime({name!r}, ({self.count}, {self.count}))"
        if step == "remove" and name in FOLDERS:
            del after.stats[name]
            return f"os.rmdir({name!r})"
        modes = {0o000, 0o555, 0o700} if name in FOLDERS else {0o600, 0o644, 0o755}
        # A file whose mode ends as it began cannot be told from one that was copied over with its time.
        mode = self.chance.choice(sorted(modes - {self.here.stats.get(name, [None])[0]}))
        after.stats[name] = mode, after.stats[name][1]
        return f"os.chmod({name!r}, {mode})"

    async def run(self):
        session = self.chance.choice([None, "s", "s", "t"])
        ending = self.chance.choices([*ENDINGS], [12, 2, 1, 1, 2, 3])[0]
        before, stats = dict(self.here.files), dict(self.here.stats)
        if session and (session not in self.here.held or session in self.here.cancelled):
            # A cancelled cell may cost a session its variables, and the first always does. The next call says so.
            self.here.cancelled.discard(session)
            if "variables" in str((await self.agent.python("", session=session))["notes"]):
                self.here.held[session] = set()
        code, after, written, through = self.script(self.here.held.setdefault(session, set()) if session else None)
        touched = written | (before.keys() - after.files.keys())
        args = {"code": f"{PRELUDE}{code}\n{ENDINGS[ending]}"} | ({"session": session} if session else {})
        reply = await self.call(args, ending)
        if not reply:
            self.here.cancelled.add(session)
            return
        conflict = any(before.get(name) != self.here.files.get(name) for name in touched)
        merged = {name: text for name, text in self.here.files.items() if name not in touched}
        merged |= {name: after.files[name] for name in written}
        data = reply.data or {}
        if ending == "timeout" and "now" not in data["stdout"]:  # on a busy machine, who knows which files it holds
            self.here.held.pop(session, None)
            await self.agent.python("", session=session or "none", end_session=True)
        elif data:
            assert data["stdout"].splitlines()[0] == str(sorted(before.items())), "it began with other files"
            assert data["stdout"].splitlines()[1] == str(sorted(stats.items())), "it began with other modes or times"
            assert data["status"] in {"kill": ["error"], "timeout": ["timeout"]}.get(ending, ["ok", "error"])
        if data.get("state_kept") is False:
            self.here.held.pop(session, None)
        lost = "is lost" in data.get("stderr", "")
        if lost or ending in ("kill", "timeout"):
            assert (data["files"], data["status"] != "ok", not lost or bool(through)) == ([], True, True)
            partial = {self.relative(path): Path(path).read_text() for path in data.get("partial_files", ())}
            assert all(name.startswith(self.in_out("partial-")) and name not in self.landed for name in partial)
            self.landed |= partial
        elif conflict or not self.fits(merged):
            assert reply.error.code == ("CONFLICT" if conflict else "RESULT_TOO_LARGE")
            assert (reply.status, data.get("files")) == (("succeeded", []) if session else ("failed", None))
        else:
            assert (reply.error, data["status"]) == (None, "error" if ending == "error" else "ok"), str(data)
            assert {file["path"] for file in data["files"]} == written
            uploaded = {name for name in merged.keys() - touched if merged[name] != before.get(name)}
            self.here.files, self.here.stats = merged, after.stats
            for name in uploaded:
                self.here.write(name, merged[name])
            self.delivered(data, {name: after.files[name] for name in written})

    async def call(self, args, ending):
        """The reply, unless the call was cancelled. Another caller acts while the script's output is being read."""
        printed, waiting = "", asyncio.Event()

        async def listen(event):
            nonlocal printed
            before, printed = printed, printed + event["text"] * (event["type"] == "stdout")
            if printed.endswith("now\n") and printed != before:
                await self.upload() if ending == "conflict" else waiting.set()

        args |= {"timeout": 1} if ending == "timeout" else {}
        task = asyncio.create_task(self.agent.ask("run_python", args, on_event=listen))
        if ending != "cancel":
            return await task
        task.add_done_callback(lambda _: waiting.set())
        await waiting.wait()
        assert not task.done(), task.result()
        task.cancel()
        await asyncio.wait([task])
        return None


@pytest.mark.parametrize("seed", range(int(os.environ.get("REACHBOX_TEST_SEEDS", 4))))
async def test_what_a_reply_calls_saved_is_there_and_nothing_else_changed(seed, tmp_path):
    async with contextlib.AsyncExitStack() as stack:
        world = World(seed, tmp_path / "out", stack)
        await world.restart()
        steps = {world.run: 30, world.file_tool: 5, world.upload: 4, world.person: 6, world.restart: 1}
        steps[world.delete_workspace] = 2
        for step in world.chance.choices([*steps], [*steps.values()], k=60):
            world.agent.workspace = world.chance.choice(WORKSPACES)
            await step()
            for agent in within(world.agent, *{*WORKSPACES}):
                found = {name: data.decode() for name, data in (await agent.files()).items()}
                assert found == world.expected[agent.workspace].files
            assert tree(world.out) == world.landed
