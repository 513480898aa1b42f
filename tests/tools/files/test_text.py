"""Reading, editing and searching text. What needs no container is called directly."""

import random
import re

import pytest

from reachbox_guest.filetools import FileToolError, reading, searching
from reachbox_guest.filetools.editing import edit_file
from tests.tools.conftest import shared_loop

ENDINGS = ("\n", "\r\n", "\r")
# Each with its byte order mark, and letters that it holds.
ENCODINGS = [
    ("utf-8", b"", "é中😀"),
    ("utf-8", b"\xef\xbb\xbf", "é中"),
    ("utf-16-le", b"\xff\xfe", "é中😀"),
    ("utf-16-be", b"\xfe\xff", "é中"),
    ("utf-16-le", b"", "é"),
    ("utf-32-le", b"\xff\xfe\0\0", "😀"),
    ("cp1252", b"", "é€"),
    ("cp932", b"", "表ソ"),
    ("big5", b"", "功許"),
    ("iso2022_jp", b"", "表"),
]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.txt"


def test_an_edit_changes_its_passage_and_no_other_byte(path):
    rng = random.Random(1)
    for _ in range(600):
        encoding, mark, letters = rng.choice(ENCODINGS)
        endings = rng.choice([*([ending] for ending in ENDINGS), ENDINGS])
        lines = [f"<{number}{''.join(rng.choices(letters + ' a', k=3))}>" for number in range(rng.randint(1, 8))]
        ends = [rng.choice(endings) for _ in lines[1:]] + [rng.choice(["", *endings])]
        start = rng.randrange(len(lines))
        old = lines[start : rng.randint(start + 1, len(lines))]
        at, new = start + rng.randrange(len(old)), list(old)
        edited, edited_ends = list(lines), list(ends)
        match rng.choice(["change", "add", "remove"]):
            case "add" if ends[at] and at < start + len(old) - 1:
                new.insert(at - start + 1, "added")
                edited.insert(at + 1, "added")
                edited_ends.insert(at + 1, ends[at])
            case "remove" if at < start + len(old) - 1:
                del new[at - start], edited[at], edited_ends[at]
            case _:
                new[at - start] = edited[at] = f"changed {letters}"
        path.write_bytes(mark + "".join(map(str.__add__, lines, ends)).encode(encoding))
        named = rng.choice([encoding, encoding.removesuffix("-le").removesuffix("-be") if mark else encoding])
        typed = rng.choice(ENDINGS)
        edit_file(str(path), typed.join(old), typed.join(new), encoding=named)
        assert path.read_bytes() == mark + "".join(map(str.__add__, edited, edited_ends)).encode(encoding)


@pytest.mark.parametrize(
    ("before", "args", "after"),
    [
        (b"a\r\nb", {"old": "b", "new": "b\nc"}, b"a\r\nb\r\nc"),
        (b"a\rb\nb\r\n", {"old": "b", "new": "c\nd", "all": True}, b"a\rc\nd\nc\r\nd\r\n"),
        (b"a", {"old": "a", "new": "a\r\nb"}, b"a\r\nb"),
        (b"a\r\nb\r\n", {"old": "a\r", "new": "c\r"}, b"c\r\nb\r\n"),
        (b"a", {"old": "a", "new": "b", "encoding": "utf-8-sig"}, b"b"),
        (b"\x81a\x8d", {"old": "a", "new": "é", "encoding": "cp1252"}, b"\x81\xe9\x8d"),
        (b"\x87\x90a\xee\xf9a.", {"old": "a", "new": "b", "all": True, "encoding": "cp932"}, b"\x87\x90b\xee\xf9b."),
    ],
)
def test_an_edit_keeps_odd_endings_stray_bytes_and_second_spellings(path, before, args, after):
    path.write_bytes(before)
    edit_file(str(path), **args)
    assert path.read_bytes() == after


def test_an_edit_that_would_do_nothing_or_harm_is_refused(path):
    path.write_bytes(before := b"a\r\n" + b"." * 2**20 + b"caf\xe9")
    with pytest.raises(FileToolError, match="only in line endings"):
        edit_file(str(path), "\r\n", "\n", all=True)
    with pytest.raises(FileToolError, match="would spoil it"):
        edit_file(str(path), "a\n", "é\n")
    assert path.read_bytes() == before


@pytest.mark.slow
@shared_loop
async def test_a_guess_is_named_and_an_edit_does_not_rest_on_it(agent):
    text = "Привет! Это отчёт о продажах за первый квартал этого года.\r\ntotal = 1\r\n"
    await agent.put({"a": text.encode("cp1251")})
    data = await agent.ok("read_file", path="a")
    assert data["content"] == text and "guess" in data["notes"][0]
    await agent.ok("edit_file", path="a", old="года.\ntotal = 1", new="года.\ntotal = 2")
    assert "encoding='cp1251'" in await agent.refused("edit_file", path="a", old="total", new="итог")
    await agent.ok("edit_file", path="a", old="total", new="итог", encoding="cp1251")
    assert await agent.files() == {"a": text.replace("total = 1", "итог = 2").encode("cp1251")}


@pytest.mark.slow
@shared_loop
async def test_chinese_words_that_are_found_bear_a_guess_out(agent):
    text = "地区,金额\r\n华东地区的销售额,200\r\n华北地区的销售额,100\r\n"
    await agent.put({"a": text.encode("gbk")})
    assert "would spoil it" in await agent.refused("edit_file", path="a", old="200", new="两百")
    await agent.ok("edit_file", path="a", old="华北", new="西南")
    assert await agent.files() == {"a": text.replace("华北", "西南").encode("gbk")}


def test_pages_are_whole_lines_and_hold_the_whole_text(path, monkeypatch):
    rng = random.Random(2)
    monkeypatch.setattr(reading, "PAGE", 20)
    monkeypatch.setattr(reading, "_BLOCK", 7)
    for _ in range(300):
        text = "".join("x" * rng.choice([0, 1, 5, 19, 20, 40]) + rng.choice([*ENDINGS, ""]) for _ in range(12))
        path.write_bytes(text.encode())
        lines, line, pages = text.splitlines(keepends=True), 1, []
        while line:
            page = reading.read_file(str(path), line)
            following = page.get("next_line")
            assert page["content"] == "".join(lines[line - 1 : following and following - 1])
            pages.append(page["content"])
            line = following
        assert "".join(pages) == text
        with pytest.raises(FileToolError, match=f"only {len(lines)} lines"):
            reading.read_file(str(path), len(lines) + 1)


def test_a_line_in_pieces_matches_as_it_would_whole(path, monkeypatch):
    rng = random.Random(3)
    monkeypatch.setattr(searching, "PIECE", 64)
    monkeypatch.setattr(searching, "OVERLAP", 32)
    for _ in range(300):
        lines = ["".join(rng.choices(["x", " ", "ab", "a"], [30, 2, 1, 1], k=rng.randint(0, 200))) for _ in range(4)]
        path.write_bytes("\n".join(lines).encode())
        wanted = re.compile(rng.choice(["ab", "^x", "^a", "a$", r"\bab\b", "ab.*", "(?<=b)a", "a(?!b)", "x $"]))
        (search := searching.Search(wanted, wanted.pattern != "ab", 60)).add(str(path))
        found = [match["line"] for match in search.answer()["matches"]]
        assert found == [number for number, line in enumerate(lines, 1) if wanted.search(line)]


@pytest.mark.slow
@shared_loop
async def test_a_huge_line_is_searched_and_read_past(agent):
    huge = agent.data / "huge.txt"
    with huge.open("wb") as file:
        file.writelines([*[b"x" * 10**6] * 300, b"needle\n", b"last needle\n"])
    try:
        found = await agent.ok("search_files", pattern="needle", path="/data/huge.txt")
        first, second = [await agent.ok("read_file", path="/data/huge.txt", line=line) for line in (1, 2)]
    finally:
        huge.unlink()
    assert [(match["line"], match.get("column")) for match in found["matches"]] == [(1, 300_000_001), (2, None)]
    assert "Only the start" in first["notes"][0] and first["next_line"] == 2
    assert second["content"] == "last needle\n"


@pytest.mark.slow
@shared_loop
async def test_a_slow_regular_expression_is_named_as_the_cause(agent):
    await agent.put({"a": b"a" * 60 + b"!"})
    assert "too slow on a line of 'a'" in await agent.refused("search_files", pattern="(a+)+$", regex=True)


@pytest.mark.slow
async def test_a_search_that_runs_out_of_time_gives_what_it_found(configured):
    agent = await configured(sandbox={"limits": {"timeout": 3}})
    await agent.put({"a": b"aa\n" + (b"a" * 16 + b"!\n") * 100_000})
    found = await agent.ok("search_files", pattern="^(a+)+$", regex=True)
    assert len(found["matches"]) == 1 and "The rest of a, and any files after it" in found["notes"][0]
