"""Modes, empty folders and modification times last between calls."""

import pytest

from tests.tools.conftest import on_both, shared_loop

pytestmark = shared_loop
in_sessions_too = pytest.mark.parametrize("session", [{}, {"session": "s"}], ids=["alone", "in a session"])
LOOK = "find . -mindepth 1 ! -name '*.py' -printf '%p %y %m %T@\\n' 2>/dev/null | sort"


async def shell(agent, command, session=None):
    if session:
        code = f"import subprocess\nsubprocess.run({command!r}, shell=True, check=True)\nNone"
        data = await agent.python(code, **session)
    else:
        data = await agent.ok("run_shell", command=f"set -e; {command}")
    assert data["exit_code"] == 0, data
    return data["stdout"]


@on_both
@in_sessions_too
async def test_each_change_is_seen_by_the_next_call_and_by_an_open_session(agent, session):
    for command in (
        "mkdir -p out/empty; echo 'echo hi' > go.sh; echo x > out/a",
        "chmod +x go.sh",
        "touch -d '2001-02-03 04:05:06.789012345' go.sh out/empty",
        "touch -d 1969-07-20 out/a; chmod 555 out; chmod 444 out/a",
        "chmod 755 out; rmdir out/empty; rm -f out/a; mkdir -m 700 out/a",
        "rm -r out; echo file > out",
        "mv go.sh moved.sh; rm out; mkdir -p out/deep; chmod 000 out/deep moved.sh",
    ):
        left = await shell(agent, f"{command}; {LOOK}", session)
        assert await shell(agent, LOOK) == await shell(agent, LOOK, {"session": "s"}) == left, command
    await agent.python("", session="s", end_session=True)


@on_both
@in_sessions_too
async def test_what_is_in_a_folder_of_mode_000_stays_and_can_be_changed_from_outside(agent, session):
    await shell(agent, "mkdir -p a/b; echo 1 > a/b/c; chmod 000 a/b/c a/b a", session)
    assert await agent.files() == {"a/b/c": b"1\n"}
    await agent.ok("edit_file", path="a/b/c", old="1", new="2")
    await agent.put({"a/b/new": b""})
    opened = "for p in a a/b a/b/c; do stat -c %a $p; chmod 700 $p; done; cat a/b/c; ls a/b"
    assert (await shell(agent, opened, session)).split() == ["0", "0", "0", "2", "c", "new"]
    await agent.python("", session="s", end_session=True)


async def test_the_file_tools_and_uploads_keep_a_mode_and_move_the_time(agent):
    await shell(agent, "mkdir bin; echo 'echo 1' > bin/go; chmod 750 bin/go")
    for number, change in enumerate(
        (
            lambda: agent.ok("edit_file", path="bin/go", old="1", new="2"),
            lambda: agent.ok("write_file", path="bin/go", content="echo 3"),
            lambda: agent.put({"bin/go": b"echo 4"}),
        ),
        2,
    ):
        await shell(agent, "touch -d 2001-01-01 bin/go")
        await change()
        assert await shell(agent, "find bin/go -mmin -60 -perm 750 -exec sh {} \\;") == f"{number}\n"


async def test_no_special_bit_is_kept_and_any_time_is_taken(agent):
    await shell(agent, "touch a; mkdir d; chmod 6755 a; chmod 3777 d; touch -d 9999-01-01 a; touch -d 1500-01-01 d")
    assert await shell(agent, "stat -c '%a %.4y' a d") == "755 2262\n777 1677\n"


async def test_reading_saves_nothing(agent):
    await shell(agent, "mkdir -p d/e; echo 1 > d/a")
    (before,) = await agent.sandbox.list_workspaces(agent.caller)
    await shell(agent, "cat d/a; ls -lR")
    assert await agent.sandbox.list_workspaces(agent.caller) == [before]


@in_sessions_too
@pytest.mark.slow
async def test_git_works_across_calls(agent, session):
    await shell(agent, "git init -q; git config user.name ana; git config user.email ana@example.com", session)
    await shell(agent, "mkdir src; echo 1 > src/a; echo 'echo hi' > go.sh; chmod +x go.sh", session)
    await shell(agent, "git add .", session)
    await shell(agent, "git commit -qm first")
    assert await shell(agent, "git status --short; git fsck; git ls-files -s go.sh | cut -c1-6", session) == "100755\n"
    await agent.ok("edit_file", path="src/a", old="1", new="2")
    assert await shell(agent, "git status --short; git commit -qam second; git gc -q", session) == " M src/a\n"
    assert await shell(agent, "git checkout -q HEAD~; cat src/a; git status --short") == "1\n"
    await agent.python("", session="s", end_session=True)


async def test_gits_records_are_saved_but_neither_listed_nor_delivered(agent):
    done = await agent.ok("run_shell", command="git init -q project; touch project/.gitignore")
    assert done["files"] == [{"path": "project/.gitignore", "size": 0}]
    assert [path.name for path in (agent.out / "project").iterdir()] == [".gitignore"]
    assert "under .git were saved" in str(done["notes"])
    assert "project/.git/HEAD" in await agent.files()


async def test_make_rebuilds_only_after_an_edit(agent):
    await agent.put({"source": b"1", "Makefile": b"product: source\n\tsleep 0.02; cp source product"})
    assert ["up to date" in await shell(agent, "make") for _ in range(2)] == [False, True]
    await agent.ok("edit_file", path="source", old="1", new="2")
    assert ["up to date" in await shell(agent, "make") for _ in range(2)] == [False, True]


async def test_an_unsaved_cell_is_undone_but_for_the_folder_that_the_session_stands_in(agent):
    await agent.python("import os\nos.mkdir('kept'); open('a', 'w').close()", session="s")
    changes = "os.rmdir('kept'); os.chmod('a', 0o700); os.mkdir('new'); os.makedirs('here/in'); os.chdir('here/in')"
    reply = await agent.call("run_python", code=f"{changes}\nopen('big', 'wb').write(bytes(2**21 + 1))", session="s")
    assert reply.data["not_saved"]["code"] == "RESULT_TOO_LARGE"
    look = "open('b', 'w').close()\nsorted(os.listdir('/work')), oct(os.stat('/work/a').st_mode)"
    assert (await agent.python(look, session="s", end_session=True))["value"] == "(['a', 'here', 'kept'], '0o100644')"
    assert await agent.files() == {"a": b"", "here/in/b": b""}


async def test_a_change_of_mode_elsewhere_does_not_replace_a_file_that_a_session_has_open(agent):
    await agent.python("f = open('data', 'w+'); f.write('1'); f.flush()", session="s")
    await shell(agent, "chmod 600 data; touch -d 2001-01-01 data")
    done = await agent.python("f.write('2'); f.close()", session="s", end_session=True)
    assert (done["stderr"], await shell(agent, "stat -c %a data; cat data")) == ("", "600\n12")


async def test_a_link_is_left_out_and_the_reply_says_what_to_do(agent):
    await shell(agent, "mkdir d; echo 1 > d/a")
    done = await agent.ok("run_shell", command="mv d e; ln -s e d")
    assert done["skipped"] == {"d": "it is a symbolic link"}
    assert "Copy the file instead" in str(done["notes"])
    assert await agent.files() == {"d/a": b"1\n", "e/a": b"1\n"}


async def test_a_folder_may_have_the_scripts_name(agent):
    await shell(agent, "mkdir main.py")
    assert (await agent.python("import os\nos.path.isdir('main.py')"))["value"] == "True"
