"""Names that look alike, names that are near, globs and folders."""

import shutil
import unicodedata

import pytest

from reachbox_guest.filetools.globs import matcher
from tests.tools.conftest import on_both, shared_loop

pytestmark = shared_loop

TYPED = "été/résumé 9.41 AM.csv"
STORED = unicodedata.normalize("NFD", TYPED).replace(" AM", "\u202fAM")


@pytest.fixture
def folder(agent):
    (made := agent.data / "names").mkdir()
    yield made
    shutil.rmtree(made)


@pytest.mark.slow
@on_both
@pytest.mark.parametrize("root", ["", "/data/names/"])
async def test_a_name_from_macos_is_found_as_a_model_types_it(agent, folder, root):
    if root:
        (folder / STORED).parent.mkdir()
        (folder / STORED).write_bytes(b"n\n1\n")
    else:
        await agent.put({STORED: b"n\n1\n"})
    for tool in ("read_file", "inspect_table"):
        data = await agent.ok(tool, path=root + TYPED)
        assert data["path"] == root + STORED and ascii(root + STORED) in data["notes"][0]
    (listed,) = (await agent.ok("list_files", path=f"{root}été", glob="r?sumé*1 am.csv"))["files"]
    assert (listed["path"], listed["in_code"]) == (root + STORED, ascii(root + STORED))
    (match,) = (await agent.ok("search_files", pattern="1", glob=TYPED))["matches"]
    assert match["path"] == root + STORED


async def test_a_write_makes_no_twin_of_a_file_or_a_folder(agent):
    await agent.put({STORED: b"a"})
    assert "true name" in (await agent.ok("write_file", path=TYPED, content="b"))["notes"][0]
    await agent.ok("edit_file", path=TYPED, old="b", new="c")
    await agent.ok("write_file", path="été/new", content="d")
    assert await agent.files() == {STORED: b"c", STORED.split("/")[0] + "/new": b"d"}
    assert (await agent.ok("delete_file", path=TYPED))["deleted"] == STORED


async def test_twins_are_told_apart_only_by_their_exact_names(agent, folder):
    twins = {"a\u202fb": b"narrow", "a\xa0b": b"fixed"}
    await agent.put(twins)
    for name, data in twins.items():
        (folder / name).write_bytes(data)
    assert r"'a\xa0b' or 'a\u202fb'" in await agent.refused("delete_file", path="a b")
    assert "look alike" in await agent.refused("write_file", path="a b", content="")
    assert "look alike" in await agent.refused("read_file", path="/data/names/a b")
    assert (await agent.ok("read_file", path="a\xa0b"))["content"] == "fixed"
    assert await agent.files() == twins


async def test_a_file_that_is_not_found_names_those_that_are_near(agent, folder):
    await agent.put({"out/Summary_2026.md": b"", "other.txt": b""})
    (folder / "turnover.csv").write_bytes(b"")
    for path, near in (
        ("sumary_2026.md", "out/Summary_2026.md"),
        ("turnover.xlsx", "/data/names/turnover.csv"),
        ("/data/other.txt", "other.txt"),
    ):
        assert (await agent.refused("read_file", path=path)).endswith(f"did you mean {near!r}?")
    assert (await agent.refused("read_file", path="zzzz")).endswith("'zzzz'")


async def test_the_paths_of_hosted_sandboxes_are_the_workspace(agent):
    assert (await agent.ok("write_file", path="/mnt/data/a.md", content="a"))["path"] == "a.md"
    assert (await agent.ok("list_files", path="/mnt/data", glob="a.md"))["files"] == [{"path": "a.md", "size": 1}]


async def test_an_empty_folder_is_listed_and_deleted_and_a_repository_is_named(agent):
    await agent.ok("run_shell", command="mkdir -p out/empty out/.git; echo x | tee out/.git/HEAD out/a")
    listed = await agent.ok("list_files", path="out")
    assert [each["path"] for each in listed["files"]] == ["out/a", "out/empty/"]
    assert "out/.git (" in listed["notes"][0]
    found = await agent.ok("search_files", pattern="x", path="out")
    assert (len(found["matches"]), found["not_searched"]["first"]) == (1, ["out/.git"])
    assert len((await agent.ok("search_files", pattern="x", path="out/.git"))["matches"]) == 1
    assert "is a folder" in await agent.refused("write_file", path="out/empty", content="")
    assert "holds files" in await agent.refused("delete_file", path="out")
    await agent.ok("delete_file", path="out/empty/")
    assert "NOT_FOUND" in await agent.refused("list_files", path="out/empty")


async def test_a_search_names_the_links_that_it_did_not_follow(agent, folder):
    (folder / "gone").symlink_to("nowhere")
    (folder / "again").symlink_to(".")
    found = await agent.ok("search_files", pattern="x", path="/data/names")
    assert sorted(found["not_searched"]["first"]) == ["/data/names/again", "/data/names/gone"]


async def test_globs_as_models_write_them():
    names = ["a.csv", "out/b.XLSX", "out/report[1].pdf", "/data/c.csv"]
    globs = ["*.{csv,xlsx}", "/work/out/*", "**/*.csv", "report[1].pdf", "/data/*", "./[ab].csv"]
    assert [[names.index(name) for name in filter(matcher(glob), names)] for glob in globs] == [
        *([0, 1, 3], [1, 2], [0, 3], [2], [3], [0])
    ]
