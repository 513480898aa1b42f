"""The file tools, and an interface's way to a workspace."""

import pytest

from reachbox import BadRequest
from reachbox.calls.caller import Forbidden, NotFound
from reachbox.sandbox.execution.needs import Modules
from reachbox.sandbox.runner import AsyncRunner
from reachbox_guest.preloading import module_list
from tests.tools.conftest import on_both, shared_loop

pytestmark = shared_loop


@on_both
async def test_a_file_is_written_edited_found_read_and_deleted(agent):
    await agent.ok("write_file", path="/work/notes/笔记.md", content="one\ntwo\n")
    assert (await agent.ok("edit_file", path="./notes/笔记.md", old="two", new="二"))["replaced"] == 1
    assert (await agent.ok("list_files", path="notes/"))["files"] == [{"path": "notes/笔记.md", "size": 8}]
    found = await agent.ok("search_files", pattern="二", glob="*.MD")
    assert found["matches"] == [{"path": "notes/笔记.md", "line": 2, "text": "二"}]
    assert (await agent.ok("read_file", path="notes/笔记.md"))["content"] == "one\n二\n"
    await agent.ok("delete_file", path="notes/笔记.md")
    assert await agent.files() == {}


@on_both
async def test_the_data_folder_is_read_but_never_written(agent):
    (agent.data / "客户.txt").write_bytes("姓名\n张三\n".encode("gbk"))
    assert (await agent.ok("list_files", glob="客*"))["files"] == [{"path": "/data/客户.txt", "size": 10}]
    assert (await agent.ok("search_files", pattern="张.", regex=True, path="/data/客户.txt"))["matches"][0]["line"] == 2
    assert (await agent.ok("read_file", path="/data/客户.txt", line=2))["content"] == "张三\n"
    assert "read-only" in await agent.refused("delete_file", path="/data/客户.txt")


async def test_the_tools_own_program_is_never_seen_or_shadowed(agent):
    await agent.put({"json.py": b"raise SystemExit\n", "blob": b"\0Refusal"})
    found = await agent.ok("search_files", pattern="refusal|systemexit", regex=True, ignore_case=True)
    assert [match["path"] for match in found["matches"]] == ["json.py"]
    assert "blob" in found["not_searched"]["first"]
    assert (await agent.ok("list_files", glob="*.py"))["files"] == [{"path": "json.py", "size": 17}]
    for name in ("read_file", "delete_file", "inspect_table"):
        assert (await agent.refused(name, path="main.py")).startswith("NOT_FOUND")
    await agent.ok("write_file", path="main.py", content="1")
    await agent.ok("edit_file", path="main.py", old="1", new="2")
    await agent.ok("write_file", path="main.sh/x", content="3")
    assert [(await agent.files())[name] for name in ("main.py", "main.sh/x")] == [b"2", b"3"]


@on_both
@pytest.mark.parametrize(
    "module", ["csv.py", "json/__init__.py", "reachbox_guest.py", "reachbox_guest/filetools/__init__.py"]
)
async def test_a_workspace_file_cannot_stand_in_for_a_tool_or_its_libraries(agent, module):
    await agent.put({module: b"print('theirs')\nraise SystemExit(7)\n"})
    assert (await agent.ok("search_files", pattern="theirs"))["matches"][0]["path"] == module
    assert (await agent.ok("inspect_table", path=module))["rows"] == 1


@pytest.mark.parametrize(("name", "topics"), [("read_file", set()), ("inspect_table", {"@numpy", "@pandas"})])
async def test_a_tool_gets_a_template_with_its_libraries(agent, monkeypatch, name, topics):
    sources, run = [], AsyncRunner.run

    async def watched(runner, code, **options):
        sources.append(code.encode())
        return await run(runner, code, **options)

    monkeypatch.setattr(AsyncRunner, "run", watched)
    await agent.put({"a.csv": b"n\n1\n"})
    await agent.ok(name, path="a.csv")
    needs = Modules([*module_list.names(), "pandas"]).needs(sources[-1])
    assert needs.topics == topics and any(module.startswith("reachbox_guest.filetools.") for module in needs.modules)


async def test_other_runs_load_no_file_tool(agent):
    code = "import sys\nfrom reachbox_guest import import_graph\nprint(*sys.modules, *import_graph.modules)"
    loaded = (await agent.python(code))["stdout"]
    assert "reachbox_guest.script" in loaded
    assert "filetools" not in loaded


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gbk"])
async def test_an_edit_keeps_the_encoding_and_line_endings(agent, encoding):
    await agent.put({"a": "甲\r\n乙\r\n丙\r\n".encode(encoding)})
    await agent.ok("edit_file", path="a", old="甲\n乙", new="丁\n戊")
    assert await agent.files() == {"a": "丁\r\n戊\r\n丙\r\n".encode(encoding)}


async def test_a_long_file_is_read_in_pages(agent):
    text = "".join(f"line {n}\n" for n in range(3000))
    await agent.put({"a": text.encode()})
    pages = [await agent.ok("read_file", path="a")]
    while line := pages[-1].get("next_line"):
        pages.append(await agent.ok("read_file", path="a", line=line))
    assert (len(pages), "".join(page["content"] for page in pages)) == (3, text)


@pytest.mark.parametrize(
    ("name", "args", "said"),
    [
        ("read_file", {"path": "none"}, "NOT_FOUND: there is no file 'none'"),
        ("read_file", {"path": "d"}, "is a folder"),
        ("read_file", {"path": "d/a", "line": 9}, "only 1 lines"),
        ("read_file", {"path": "/tmp/a.png"}, "only a run sees"),
        ("read_file", {"path": "/etc/passwd"}, "absolute"),
        ("read_file", {"path": "/data/../etc/passwd"}, "absolute"),
        ("read_file", {"path": "/data/a\0"}, "INVALID_ARGS"),
        ("read_file", {"path": "west"}, "pass its encoding"),
        ("read_file", {"path": "west", "encoding": "nope"}, "no encoding 'nope'"),
        ("write_file", {"path": "../a", "content": ""}, "holds '..'"),
        ("write_file", {"path": "d/a/b", "content": ""}, "both a file and a folder"),
        ("write_file", {"path": "__pycache__/a", "content": ""}, "cannot be kept"),
        ("write_file", {"path": "big", "content": "x" * 3 * 2**20}, "over its quota"),
        ("edit_file", {"path": "d/a", "old": "x", "new": "y"}, "occurs 2 times"),
        ("edit_file", {"path": "d/a", "old": "z", "new": "y"}, "does not hold"),
        ("edit_file", {"path": "west", "old": "M", "new": "中", "encoding": "cp1252"}, "cannot hold '中'"),
        ("search_files", {"pattern": "(", "regex": True}, "not a regular expression"),
        ("list_files", {"path": "none"}, "NOT_FOUND"),
    ],
    ids=lambda value: str(value)[:40],
)
async def test_a_wrong_request_is_explained_and_changes_nothing(agent, name, args, said):
    await agent.put(files := {"d/a": b"xx", "west": "nom,ville\nHélène,Málaga\n".encode("cp1252")})
    assert said in await agent.refused(name, **args)
    assert await agent.files() == files


async def test_an_interface_reaches_only_the_callers_own_files(agent):
    await agent.put({"a": b"\xff"})
    sandbox = agent.sandbox
    with pytest.raises(NotFound):
        await sandbox.download(agent.other().caller, "a")
    with pytest.raises(NotFound):
        await sandbox.delete(agent.other().caller, "a")
    with pytest.raises(Forbidden):
        await sandbox.upload(agent.other("sandbox:run").caller, "a", b"")
    with pytest.raises(BadRequest, match="absolute"):
        await sandbox.upload(agent.caller, "/data/a", b"")
    assert await agent.files() == {"a": b"\xff"}
