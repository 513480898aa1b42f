"""Mixed calls in mounted workspaces, each of which checks that it sees its own workspace, whole and up to date."""

import asyncio
import random
from collections.abc import Iterator
from dataclasses import dataclass

from reachbox.benchmarks.large_workspaces import Bench
from reachbox.errors import Unavailable

_FILES, _SIZE = 40, 30_000
_CALLERS = (("one", "a"), ("one", "b"), ("two", "a"), ("three", "a"))  # a workspace, and the caller's folder in it
_BEGIN = """
import os
print(open("owner").read(), *sorted(os.listdir({top!r})), len(os.listdir("{top}/{folder}")), open("{top}/count").read())
open("{top}/count", "w").write("{count}")
"""
# Kind -> its weight, how the script goes on, and whether its changes are saved.
_KINDS = {
    "plain": (50, "", True),
    "cell": (15, "", True),
    "last cell": (3, "", True),
    "move": (12, "os.rename('{top}/{folder}', '{top}/files-{count}')", True),
    "error": (5, "1 / 0", True),
    "killed": (10, "__import__('shutil').rmtree({top!r}); os.kill(os.getpid(), 9)", False),
    "abandon": (5, "__import__('time').sleep(600)", False),
}


@dataclass
class _OwnFolder:
    top: str
    folder: str = "files"
    count: int = 0


async def faults(bench: Bench, calls: int) -> list[str]:
    found: list[str] = []
    numbers, chance = iter(range(1, calls + 1)), random.Random(0)
    for workspace, top in _CALLERS:
        await bench.fill(workspace, [f"{top}/files/{number}" for number in range(_FILES)], _SIZE)
        await bench.call(workspace, "run_shell", command=f"printf {workspace} > owner; printf 0 > {top}/count")
        await bench.require_mounted(workspace)
    await asyncio.gather(*(_play(bench, *caller, numbers, chance, found) for caller in _CALLERS))
    return found


async def _play(
    bench: Bench, workspace: str, top: str, numbers: Iterator[int], chance: random.Random, found: list[str]
) -> None:
    now = _OwnFolder(top)
    for number in numbers:
        (kind,) = chance.choices([*_KINDS], [weight for weight, _, _ in _KINDS.values()])
        _, ending, saved = _KINDS[kind]
        args = {"session": top, "end_session": kind != "cell"} if "cell" in kind else {}
        code = (_BEGIN + ending).format_map(vars(now) | {"count": number})
        try:
            async with asyncio.timeout(chance.random() / 20 if kind == "abandon" else None):
                data = await bench.call(workspace, "run_python", code=code, **args)
            if data["stdout"] != f"{workspace} count {now.folder} {_FILES} {now.count}\n":
                found.append(f"call {number} ({kind}) saw {data['stdout']!r} {data['stderr'][-200:]}")
        except Unavailable as error:
            found.append(f"call {number} ({kind}): {error}")
        except TimeoutError:
            pass
        if saved:
            now = _OwnFolder(top, f"files-{number}" if kind == "move" else now.folder, number)
    if (count := await bench.read(workspace, f"{top}/count")) != b"%d" % now.count:
        found.append(f"workspace {workspace} ended with {count!r}")
