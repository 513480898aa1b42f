"""Random file operations have the same outcomes, replies and commits in a mounted workspace as in a copied one.

REACHBOX_TEST_SEEDS=200 tries that many seeds.
"""

import os
import random

import pytest

from reachbox.calls.workspace import WorkspaceId
from tests.tools.conftest import shared_loop

pytestmark = shared_loop

SEEDS = [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, int(os.environ.get("REACHBOX_TEST_SEEDS", 4))))]
NAMES = "abc"
PRELUDE = """import ctypes, errno, mmap, os, shutil, stat, subprocess
def write(path, text, mode="w"):
    with open(path, mode) as file: file.write(text)
def mapped(path, text):
    with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as view: view[:1] = text[-1].encode()
def exchange(one, other):
    if ctypes.CDLL(None, use_errno=True).renameat2(-100, one.encode(), -100, other.encode(), 2):
        raise OSError(ctypes.get_errno(), "")
def paths(folder="."):
    try: names = sorted(os.listdir(folder)) if os.access(folder, os.X_OK) else []
    except OSError: names = []
    for path in (f"{folder}/{name}" for name in names if not name.endswith(".py")):
        yield path
        if stat.S_ISDIR(os.lstat(path).st_mode): yield from paths(path)
def age(time):
    for path in paths(): os.utime(path, (time, time), follow_symlinks=False)
def remove(path):
    if not stat.S_ISDIR(os.lstat(path).st_mode): return os.remove(path)
    for name in sorted(os.listdir(path)): remove(f"{path}/{name}")
    os.rmdir(path)
def look():
    for path in paths():
        info = os.lstat(path)
        text = open(path).read() if stat.S_ISREG(info.st_mode) and os.access(path, os.R_OK) else ""
        print(path, oct(info.st_mode), info.st_mtime if info.st_mtime < 1e9 else "new", repr(text))
def attempt(step):
    try: exec(step)
    except OSError as error: print(step, errno.errorcode.get(error.errno))
    except ValueError: print(step, "refused")
look()
"""
STEPS = {
    "write({a!r}, {text!r})": 4,
    "write({a!r}, {text!r}, 'a')": 2,
    "write({a!r}, open({a!r}).read())": 1,
    "open({a!r}, 'r+').close(); os.utime({a!r}, (1, 1))": 1,
    "mapped({a!r}, {text!r})": 1,
    "os.truncate({a!r}, 0); os.truncate({a!r}, 4)": 1,
    "os.makedirs({a!r})": 3,
    "remove({a!r})": 2,
    "remove({a!r}); os.mkdir({a!r})": 1,
    "os.rmdir({a!r})": 1,
    "os.rename({a!r}, {b!r})": 6,
    "os.rename({a!r}, 'd'); os.rename({b!r}, {a!r}); os.rename('d', {b!r})": 2,
    "exchange({a!r}, {b!r})": 2,
    "os.link({a!r}, {b!r})": 1,
    "shutil.copytree({a!r}, 'd')": 1,
    "os.chmod({a!r}, {mode})": 2,
    "os.utime({a!r}, ({time}, {time}))": 2,
    "age({time})": 0.5,
    "os.symlink('nowhere', {a!r})": 0.3,
}
KILLED = "os.system('cat /dev/zero > /dev/shm/full')"  # as after a timeout, nothing is saved, and a session lives on


def some_path(chance):
    return "/".join(chance.choice(NAMES) for _ in range(chance.choice([1, 1, 2, 2, 3])))


def script(chance, count):
    steps = [
        step.format(
            a=some_path(chance),
            b=some_path(chance),
            text=f"{chance.randrange(10**4):04}",
            mode=chance.choice([0o755, 0o700, 0o644, 0o555, 0o300, 0o000]),
            time=chance.randrange(10**8),
        )
        for step in chance.choices([*STEPS], [*STEPS.values()], k=count)
    ]
    return PRELUDE + "".join(f"attempt({step!r})\n" for step in steps) + "look()\n"


async def state(agent):
    manifest, files = await agent.sandbox.workspaces.load(WorkspaceId(agent.caller.subject))
    assert len({file.blob for file in manifest.values()}) == len(manifest)
    return {
        path: (files.get(path), oct(mode), mtime_ns if mtime_ns < 10**18 else "new")
        for path, (mode, mtime_ns) in manifest.attributes.items()
    }


async def outcome(agent, args):
    """Whether a file that ends as it began was written, only a copied workspace can always tell."""
    before = await state(agent)
    reply = await agent.call("run_python", **args)
    after, data = await state(agent), reply.data or {}
    same = {path for path in before.keys() & after.keys() if before[path][0] == after[path][0]}
    files = [file for file in data.get("files", ()) if file["path"] not in same]
    told = {name: data.get(name) for name in ("status", "stdout", "deleted", "skipped")}
    return {"error": reply.error and reply.error.code, "files": files, **told, "after": after}


@pytest.mark.parametrize("seed", SEEDS)
async def test_a_mounted_workspace_behaves_as_a_copied_one(mounted, copied, seed):
    chance = random.Random(seed)
    tree = {f"{a}/{b}/{c}": f"{a}{b}{c};".encode() for a in "ab" for b in "ab" for c in "ab"}
    for agent in (mounted, copied):
        await agent.put(tree | {"c": b"c...", "a/c": b"", "b/c": b"bc.."})
        await agent.python(f"{PRELUDE}age(1)")
    try:
        for _ in range(14):
            args = {"code": script(chance, chance.choice([0, 3, 6, 12]))}
            if session := chance.choice([None, None, "s", "s", "t"]):
                args = {"session": session, "code": f"import os; os.system('rm -f /dev/shm/full')\n{args['code']}"}
            if chance.random() < 0.1:
                args["code"] += KILLED
            ours, theirs = await outcome(mounted, args), await outcome(copied, args)
            print(session, args["code"].replace(PRELUDE, ""))
            for name in ours:
                assert ours[name] == theirs[name]
            assert ours["error"] is None
    finally:
        for agent in (mounted, copied):
            for session in "st":
                await agent.call("run_python", code="", session=session, end_session=True)
