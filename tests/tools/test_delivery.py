"""The out folder of the sandbox tools, and which endings of a run count as its own."""

from pathlib import Path

import pytest

from tests.sandbox.host.test_out import tree
from tests.tools.conftest import shared_loop


@shared_loop
@pytest.mark.parametrize("session", [{}, {"session": "s"}], ids=str)
async def test_a_report_that_is_made_again_arrives_whatever_became_of_it(agent, session):
    name = agent.caller.subject
    code, path = f"open({name[::-1]!r}[::-1], 'w').write('same')", agent.out / name
    for mishap in (path.unlink, lambda: path.write_text("spoilt"), int):
        made = await agent.python(code, **session)
        assert (made["saved_to"], made["files"], path.read_text()) == ([str(path)], [{"path": name, "size": 4}], "same")
        mishap()
    assert made["kept_as"] == {str(path): f"{path}.kept-1"}
    path.unlink()
    assert "saved_to" not in await agent.python(f"open({name!r}).read()", **session, end_session=True)


async def test_a_users_edits_are_kept_and_only_those_also_after_a_restart(configured, tmp_path):
    agent = await configured(out=(out := tmp_path / "out"))
    for name in ("edited.md", "untouched.md"):
        await agent.ok("write_file", path=name, content="one")
    await agent.ok("delete_file", path="untouched.md")
    (out / "edited.md").write_text("one, and mine")
    (out / "edited.kept-1.md").write_text("older")
    (out / (long := "é" * 125 + ".md")).write_text("never delivered")

    agent = await configured(out=out)
    edited = await agent.ok("edit_file", path="edited.md", old="one", new="two")
    assert f"kept as {out}/edited.kept-2.md" in edited["notes"][0]
    assert "kept_as" not in await agent.ok("write_file", path="untouched.md", content="two")
    (other,) = (await agent.ok("write_file", path=long, content="two"))["kept_as"].values()
    theirs = {"edited.kept-1.md": "older", "edited.kept-2.md": "one, and mine", Path(other).name: "never delivered"}
    assert tree(out) == {"edited.md": "two", "untouched.md": "two", long: "two", **theirs}


@shared_loop
async def test_a_killed_run_replaces_nothing_and_its_files_land_apart(agent):
    await agent.ok("write_file", path=(name := agent.caller.subject), content="good")
    killed = await agent.ok("run_shell", command=f"echo -n half > {name}; kill -9 $$")
    assert ([Path(path).read_text() for path in killed["partial_files"]], killed["files"]) == (["half"], [])
    assert (agent.out / name).read_text() == "good"


@shared_loop
async def test_a_journal_that_was_delivered_does_not_outlive_its_database_connection(agent):
    name = f"{agent.caller.subject}.db"
    opening = f"import sqlite3\ndb = sqlite3.connect({name!r})\n"
    opening += "db.executescript('pragma journal_mode=wal; create table t(n)')"
    assert len((await agent.python(opening, session="s"))["saved_to"]) == 3
    await agent.python("db.execute('insert into t values (1)'); db.commit(); db.close()", session="s", end_session=True)
    assert [path.name for path in agent.out.glob(f"{name}*")] == [name]


@shared_loop
async def test_the_scripts_own_copy_is_not_saved_and_the_model_is_told(agent):
    done = await agent.python("open(__file__, 'a').write('# more')")
    assert (await agent.files(), "use write_file" in done["notes"][0]) == ({}, True)
    await agent.ok("run_shell", command="echo x > main.sh")
    assert await agent.files() == {"main.sh": b"x\n"}


@shared_loop
@pytest.mark.parametrize(
    ("tool", "ending", "saved"),
    [
        ("run_shell", "set -o pipefail; seq 999999 | head -1", True),
        ("run_shell", "exit 129", True),
        ("run_shell", "exit 160", True),
        ("run_python", "raise SystemExit(137)", True),
        ("run_shell", "bash -c 'kill -SEGV $$'; exit", False),
        ("run_python", "import os; os.kill(os.getpid(), 10)", False),
    ],
)
async def test_only_a_run_that_was_killed_loses_its_files(agent, tool, ending, saved):
    args = (
        {"command": f"echo a > r; {ending}"} if tool == "run_shell" else {"code": f"open('r', 'w').close()\n{ending}"}
    )
    assert (await agent.ok(tool, **args))["exit_code"] > 128
    assert [*await agent.files()] == ["r"] * saved
