"""All that a session does at once, on each backend."""

import asyncio
import random

from reachbox import AsyncRunner
from reachbox.sandbox.interactive import InteractiveSession
from reachbox_guest import layout
from tests.sandbox.interactive import cell, finish, read, running, shell, start

FETCH = "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8123/a.txt').read()"
# Each file system that can be written to, by its first path.
WRITABLE = """
mounts = [line.split() for line in open('/proc/mounts')]
found = [path for _, path, _, options, *_ in mounts if 'rw' in options.split(',') and os.path.isdir(path)]
found = [path for path in found if os.access(path, os.W_OK) and path != '/dev/mqueue']
sorted({'/work' if os.path.samefile(path, '/work') else path for path in found})
"""


async def test_cells_commands_and_files_share_one_container(backend):
    async with AsyncRunner(backend, pool=0) as runner, InteractiveSession(runner, env={"NAME": "ana"}) as session:
        await session.files.write("a.txt", b"served")
        server = await start(session, "exec python -m http.server 8123 --bind 127.0.0.1")
        assert b"Serving" in (await anext(server)).data
        server.close()
        assert (await cell(session, f"kept = 5; {FETCH}")).text == "b'served'"

        async with running(session, "print('busy')\nwhile True: pass"):
            data = random.Random(0).randbytes(3_000_000)
            await session.files.write("~/in/large.bin", data)
            copy, said = await asyncio.gather(
                read(session, "/home/user/in/large.bin"), shell(session, "echo $NAME ~; pwd; which python; exit 3")
            )
        assert copy == data
        assert (said.stdout, said.exit_code) == ("ana /home/user\n/home/user\n/opt/sandbox/bin/python\n", 3)
        assert (await cell(session, "import os; kept, os.path.expanduser('~')")).text == "(5, '/home/user')"
        if backend != "docker":
            assert (await cell(session, "os.getcwd()")).text == "'/home/user'"
            assert (await shell(session, "whoami")).stdout == "user\n"
            assert "a.txt" in (await shell(session, "ls -l /workspace")).stdout
        assert (await cell(session, WRITABLE)).text == str(sorted(layout.WRITABLE))
        assert (usage := await session.usage()).cpu_ns > 0 and usage.memory > usage.disk >= len(data)
        denied = await cell(session, "urllib.request.urlopen('http://denied.test/')")
        assert "403" in denied.error.value

        async with await session.fork() as fork:
            assert (await cell(fork, "kept, os.path.getsize('in/large.bin')")).text == "(5, 3000000)"
            assert [*fork.not_restored] == [f"process {server.info.pid} (python)"]
        assert (await cell(session, FETCH)).text == "b'served'"
        reader = session.commands.connect(server.info.pid)
        await session.commands.signal(server.info.pid)
        assert (await finish(reader)).signal == 9
