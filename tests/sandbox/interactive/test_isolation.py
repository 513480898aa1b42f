"""An interactive container has a root and a supervisor's loop of its own, and must be confined as any other is."""

import json

from reachbox import AsyncRunner
from reachbox.sandbox.interactive import CommandOutput, InteractiveSession
from reachbox_guest import layout

FACTS = r"""
import json, os, socket

def attempt(action, *arguments):
    try:
        return action(*arguments)
    except OSError as error:
        return error.strerror

def read(path):
    with open(path) as file:
        return file.read(100)

status = dict(line.rstrip().split(":\t") for line in open("/proc/self/status") if ":\t" in line.rstrip())
mounts = {line.split()[1] for line in open("/proc/self/mounts")} - {"/dev/mqueue"}  # Docker has one
writable = [path for path in mounts if os.path.isdir(path) and os.access(path, os.W_OK)]
private = {os.stat(path).st_dev: path for path in PRIVATE}
print(json.dumps({
    "rights": [status[name] for name in ("Uid", "CapEff", "CapPrm", "CapBnd", "NoNewPrivs", "Seccomp")],
    "writable": sorted({private.get(os.stat(path).st_dev, path) for path in writable}),
    "writes": [attempt(os.mkdir, f"{path}/new") for path in ("", "/home", "/etc", "/usr", "/opt/guest", "/..")],
    "account": attempt(open, "/etc/passwd", "a") in ("Read-only file system", "Permission denied"),
    "root": [sorted(set(os.listdir(path)) - {".dockerenv"}) for path in ("/", "/..", "/home", "/dev")],
    "masked": [attempt(read, path) for path in MASKED],
    "supervisor": [attempt(os.listdir, "/proc/1/fd"), attempt(read, "/proc/1/environ")],
    "interfaces": socket.if_nameindex(),
}))
"""
CODE = f"PRIVATE, MASKED = {layout.WRITABLE!r}, {layout.MASKED!r}\n{FACTS}"


async def output_of(session, *words):
    reader = await session.commands.start(words[0], words[1:])
    return b"".join([event.data async for event in reader if isinstance(event, CommandOutput)]).decode()


async def test_cells_and_commands_are_confined_as_a_run_is(backend):
    async with AsyncRunner(backend, pool=0) as runner, InteractiveSession(runner) as session:
        expected = json.loads((await runner.run(CODE)).stdout)
        cell = "".join([event.text async for event in session.run_code(CODE) if getattr(event, "kind", "") == "stdout"])
        assert json.loads(cell) == json.loads(await output_of(session, "python", "-c", CODE)) == expected
        assert (expected["writable"], int(expected["rights"][1], 16)) == (sorted(layout.WRITABLE), 0)
        assert (await output_of(session, "sh", "-c", "ls /proc/$$/fd; true")).split() == ["0", "1", "2"]
