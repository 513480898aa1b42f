"""What scripts see in a mounted workspace, and what they cannot do to it."""

import asyncio
import os

import pytest

from reachbox.calls.workspace import WorkspaceId
from reachbox.units import MIB
from tests.tools.conftest import shared_loop
from tests.tools.mounted.conftest import WAYS, mounting, shell


async def manifest(agent):
    return await agent.sandbox.workspaces.manifest(WorkspaceId(agent.caller.subject))


@shared_loop
@pytest.mark.parametrize("mounted", WAYS[:2], indirect=True)  # the image has no git
async def test_git_gzip_and_programs_work_from_one_call_to_the_next(mounted):
    git = "git -c user.name=a -c user.email=a@b.test"
    await shell(mounted, f"mkdir src; printf 'echo ran' > src/go; chmod +x src/go; seq 9 > n; {git} init -qb main")
    await shell(mounted, f"{git} add -A; {git} commit -qm one")
    await shell(mounted, f"{git} mv src lib; {git} commit -qm two; {git} gc -q; gzip n")
    data = await shell(mounted, f"{git} fsck --no-progress; {git} status -s; {git} log --format=%s; lib/go")
    assert data["stdout"] == " D n\n?? n.gz\ntwo\none\nran\n"


@shared_loop
@pytest.mark.parametrize("journal", ["delete", "wal"])
async def test_a_database_is_saved_when_it_is_written_and_not_when_it_is_read(mounted, journal):
    def using(sql):
        return (
            f"import sqlite3\ndb = sqlite3.connect('a.db')\nwith db: rows = db.execute({sql!r}).fetchall()\ndb.close()"
        )

    await mounted.python("\n".join(map(using, (f"pragma journal_mode={journal}", "create table t(n)"))))
    assert [file["path"] for file in (await mounted.python(using("insert into t values (7)")))["files"]] == ["a.db"]
    read = await mounted.python(using("select n from t") + "\nrows")
    assert (read["value"], read["files"]) == ("[(7,)]", [])


@shared_loop
async def test_whiteouts_and_the_overlays_attributes_cannot_be_forged(mounted):
    await mounted.put(files := {"a": b"a", "d/b": b"b", "e/c": b"c"})
    code = """import contextlib, os, stat
marks = ("d", "opaque", b"y"), ("e", "redirect", b"/d"), ("a", "whiteout", b""), ("a", "metacopy", b"")
for space in "user", "trusted":
    for path, name, value in marks:
        with contextlib.suppress(OSError): os.setxattr(path, f"{space}.overlay.{name}", value)
with contextlib.suppress(OSError): os.mknod("d/w", stat.S_IFCHR, 0)
[sorted(os.listdir(folder)) for folder in "de"], open("a").read()"""
    assert (await mounted.python(code))["value"] == "([['b'], ['c']], 'a')"
    assert await mounted.files() == files


@shared_loop
@pytest.mark.parametrize("session", [{}, {"session": "s", "end_session": True}])
async def test_a_script_has_no_capability_and_no_way_to_the_layers_or_the_mounter(mounted, session):
    await mounted.put({"a": b"a"})
    code = """import glob, os
status = [open(f"/proc/{pid}/status").read() for pid in (1, "self")]
print({line.split()[1] for text in status for line in text.splitlines() if line.startswith("Cap")})
print([name for folder in (".", "/work", "../work") for name in os.listdir(folder) if not name.endswith(".py")])
links = [os.readlink(link) for link in glob.glob("/proc/self/fd/*") if os.path.exists(link) and link[-3:] != "200"]
print([link for link in links if not link.startswith(("pipe:", "/dev/null"))])"""
    assert (await mounted.python(code, **session))["stdout"] == "{'0000000000000000'}\n['a', 'a', 'a']\n[]\n"


@shared_loop
async def test_a_time_that_a_disk_cannot_hold_is_kept(mounted):
    await shell(mounted, "mkdir d; echo a > a; touch -d 1700-06-01 a d")
    assert (await shell(mounted, "stat -c %.4y a d; cat a"))["stdout"] == "1700\n1700\na\n"


@shared_loop
async def test_subjects_that_run_at_once_see_only_their_own_files(mounted):
    agents = [mounted.other() for _ in range(3)]
    for agent in agents:
        await agent.put({agent.caller.subject: b""})
    seen = await asyncio.gather(*(shell(agent, "ls -A") for agent in agents * 3))
    assert [data["stdout"] for data in seen] == [f"{agent.caller.subject}\n" for agent in agents * 3]


@shared_loop
async def test_a_run_keeps_its_version_while_others_change_the_workspace(mounted):
    await mounted.put({"a": b"old", "d/b": b"old"})
    changed = asyncio.Event()

    async def change(event):
        if not changed.is_set():
            changed.set()
            for number in range(4):
                assert (await shell(mounted, f"rm -rf d; echo -n {number} > a"))["files"]
            assert (await shell(mounted, "cat a; ls"))["stdout"] == "3a\n"

    # It goes on only when its output has been read, which is after those changes.
    command = "head -c 20000000 /dev/zero >&2; cat a d/b"
    reply = await mounted.reach.call("run_shell", {"command": command}, mounted.caller, on_event=change)
    assert reply.data["stdout"] == "oldold"


@shared_loop
@pytest.mark.parametrize("others", [0, 100])
async def test_the_script_takes_no_name_of_the_workspaces_and_its_modules_are_found(mounted, others):
    await shell(mounted, f"for n in $(seq {others}); do : > $n; done")
    made = "open('csv.py', 'w').write('mine = 3')\nimport csv, os\nos.remove('csv.py')\ncsv.mine"
    assert (await mounted.python(made))["value"] == "3"
    await mounted.put({"main.py": b"mine = 1", "json/__init__.py": b"mine = 2"})
    data = await mounted.python("import json, main\nmain.mine, json.mine, __file__")
    assert (data["value"], data["files"]) == ("(1, 2, '/work/_main.py')", [])


@shared_loop
async def test_the_file_tools_read_it(mounted):
    await mounted.put({"d/a.txt": b"one\nneedle\n", "b.csv": b"x,y\n1,2\n"})
    for command in "true", "chmod 0 d", "chmod 700 d; chmod 0 d/a.txt":
        await shell(mounted, command)
        assert "needle" in str(await mounted.ok("read_file", path="d/a.txt"))
        assert [each["path"] for each in (await mounted.ok("search_files", pattern="needle"))["matches"]] == ["d/a.txt"]
    await mounted.ok("edit_file", path="b.csv", old="1", new="7")
    assert (await mounted.ok("inspect_table", path="b.csv"))["sample"] == [[7, 2]]


@pytest.fixture
async def crowded(configured):
    """A workspace of more than a run's memory."""
    agent = await configured(sandbox={"limits": {"memory": "32m", "work": "8m"}, "workspace_quota": "1g"})
    await agent.put({f"d/{number}": os.urandom(MIB) * 2 for number in range(24)})
    return agent


async def test_a_workspace_takes_none_of_a_runs_memory(crowded):
    assert (await shell(crowded, "cat d/* | wc -c"))["stdout"] == f"{48 * MIB}\n"
    assert (await crowded.python("b'x' * 2**25"))["status"] == "out_of_memory"


async def test_changing_more_than_work_holds_fails_aloud_and_loses_nothing(crowded):
    before = await manifest(crowded)
    data = await crowded.python("import glob\nfor name in sorted(glob.glob('d/*')): open(name, 'ab').close()")
    assert "No space left" in data["stderr"]
    assert "One call can write 8m in /work" in " ".join(data["notes"])
    assert await manifest(crowded) == before


@pytest.mark.parametrize("ballast", [0, 2 * MIB])
async def test_a_command_that_fills_work_saves_no_part_of_its_file(configured, ballast):
    agent = await configured(sandbox={"limits": {"work": "8m"}})
    await agent.put({"ballast": bytes(ballast)})
    data = await agent.ok("run_shell", command="cat /dev/zero > cut; true")
    assert (data["limits_hit"], [*await agent.files()]) == (["disk"], ["ballast"])


async def test_there_is_room_to_change_the_largest_file(crowded):
    await crowded.put({"large": bytes(36 * MIB)})
    assert (await shell(crowded, "echo >> large"))["files"] == [{"path": "large", "size": 36 * MIB + 1}]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root's overlay moves a file without copying it")
async def test_moving_and_changing_modes_copy_nothing(crowded):
    before = await manifest(crowded)
    data = await shell(crowded, "mv d e; mv e/0 first; chmod -R go= e")
    assert (len(data["files"]), len(data["deleted"])) == (24, 24)
    after = await manifest(crowded)
    assert after == {"first": before["d/0"]} | {f"e/{number}": before[f"d/{number}"] for number in range(1, 24)}
    await crowded.sandbox.workspaces.collect()
    mounting(crowded).forget(WorkspaceId("ana"))  # so that the next layer is made from the blobs
    assert (await shell(crowded, "cat first e/* | wc -c; stat -c %a e/7"))["stdout"] == f"{48 * MIB}\n600\n"
