"""`read_file` and `search_files` on images, PDFs, and Word and PowerPoint files."""

import gzip
import io
import shutil
import struct
import zlib
from pathlib import Path

import pytest
import pytest_asyncio
from PIL import Image

from tests.tools.conftest import on_both, shared_loop

pytestmark = [shared_loop, pytest.mark.slow]

_made = {}


@pytest_asyncio.fixture(loop_scope="package")
async def samples(agent):
    """The files that samples.py makes, at /data/samples."""
    if not _made:
        result = await agent.sandbox.runtime.runner.run(Path(__file__).with_name("samples.py").read_text("utf-8"))
        assert result.status == "ok", result.stderr
        _made.update(result.files)
    (folder := agent.data / "samples").mkdir()
    for name, data in _made.items():
        (folder / name).write_bytes(data)
    yield _made
    shutil.rmtree(folder)


async def read(agent, name, **args):
    reply = await agent.call("read_file", path=f"/data/samples/{name}", **args)
    assert reply.status == "succeeded", reply.error
    return reply.data, [Image.open(io.BytesIO(each.data)).convert("RGB") for each in reply.attachments]


def lines(data):
    return [line for line in data["content"].split("\n") if line]


@on_both
async def test_a_pdf_is_read_by_page_in_reading_order(agent, samples):
    first, _ = await read(agent, "report.pdf")
    assert (first["page"], first["pages"], first["next_page"]) == (1, 4, 2)
    assert lines(first)[1:] == [
        *(f"{side} column, line {number}" for side in ("Left", "Right") for number in range(3)),
        "Footer drawn first",
    ]
    rest, images = await read(agent, "report.pdf", page=2, last_page=99)
    assert lines(rest) == [
        *("[Page 2]", "| Region | Debit | Credit |", "| North East |  | 20 |", "| West | 1,300 |  |"),
        *("[Field payee: Acme Ltd]", "[Comment: Check this sum]"),
        *("[Page 3]", "First turned line", "Second turned line", "[Page 4]"),
    ]
    assert (rest["notes"][-1], "next_page" in rest, images) == ("Page 4 has no text.", False, [])


async def test_a_scan_is_shown_unasked_and_any_page_on_request(agent, samples):
    data, (image,) = await read(agent, "scan.pdf")
    assert "scanned" in data["notes"][0] and image.getpixel((800, 500)) == (255, 0, 0)
    data, (image,) = await read(agent, "restricted.pdf", image=True)
    assert "Left column" in data["content"] and max(image.size) == 1600


@on_both
async def test_nothing_of_a_word_file_is_left_out(agent, samples):
    data, (picture,) = await read(agent, "report.docx", last_page=4)
    assert lines(data) == [
        *("[Page 1]", "[Header: Company header]", "# Results", "Sales rose[^1] fast[Text box: Boxed words]"),
        *("| Totals | (merged left) |", "| East | 1 |", "| (merged up) | 2 |"),
        *("1. First step", "2. Second step begins", "[^1]: Unaudited.", "[Footer: Company footer]"),
        *("[Page 2]", "and ends", "3. Third step", "In a control", "10^6", "(1)/(2)"),
        *("[Page 3]", "[Page 4]", "[Picture]"),
    ]
    assert "tracked changes" in str(data["notes"]) and picture.size == (60, 40)
    assert lines((await read(agent, "report.docx", page=2))[0])[:2] == ["and ends", "3. Third step"]


async def test_a_word_file_with_no_breaks_comes_in_pages_that_hold_all_of_it(agent, samples):
    pages = [(await read(agent, "long.docx"))[0]]
    while number := pages[-1].get("next_page"):
        pages.append((await read(agent, "long.docx", page=number))[0])
    assert len(pages) == pages[0]["pages"] == 4
    assert [int(line.split()[1]) for page in pages for line in lines(page)] == list(range(300))
    assert (await read(agent, "long.docx", last_page=4))[0]["next_page"] == 2


@on_both
async def test_nothing_of_a_slide_is_left_out(agent, samples):
    data, (picture,) = await read(agent, "deck.pptx", last_page=3)
    assert lines(data) == [
        *("[Page 1]", "# Choices", "For", "Quick", "Against", "Costly", "[Speaker notes: Say this aloud]"),
        *("[Page 2]", "Grouped twice", "|  | Right cell |", "[Chart]", "Units: East = 7; West = 24"),
        *("[Page 3]", "[Hidden slide]", "[Description: image.png][Picture]"),
    ]
    assert picture.size == (60, 40)


@pytest.mark.parametrize(
    ("name", "colour"),
    [
        *((f"plain.{suffix}", (255, 0, 0)) for suffix in ("png", "jpg", "gif", "webp", "bmp", "tiff")),
        *((name, (255, 0, 0)) for name in ("turned.jpg", "turned.tiff", "cmyk.jpg")),
        ("deep.png", (128, 128, 128)),
        ("clear.png", (255, 255, 255)),
    ],
)
async def test_an_image_is_shown_upright_in_its_colours(agent, samples, name, colour):
    data, (image,) = await read(agent, name)
    assert (data["width"], data["height"]) == image.size == (60, 40)
    assert image.getpixel((10, 20)) == pytest.approx(colour, abs=12)


async def test_a_large_image_is_scaled_and_a_tiff_has_pages(agent, samples):
    data, (image,) = await read(agent, "large.png")
    assert (data["width"], image.size, image.getpixel((10, 1330))) == (6000, (2000, 1334), (255, 0, 0))
    data, (image,) = await read(agent, "pages.tiff", page=2)
    assert (data["pages"], image.size) == (2, (20, 10))


async def test_an_image_that_does_not_fit_in_memory_is_said_to_be_too_large(agent):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    side, packer = 30_000, zlib.compressobj()
    rows = b"".join(packer.compress(bytes(1 + side // 8)) for _ in range(side)) + packer.flush()
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 1, 0, 0, 0, 0))
    await agent.put({"a.png": b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", rows) + chunk(b"IEND", b"")})
    assert "too large to open in the sandbox's 512m" in await agent.refused("read_file", path="a.png")


def compound(stream):
    return b"\xd0\xcf\x11\xe0".ljust(1152, b"\0") + stream.encode("utf-16-le").ljust(128, b"\0")


async def test_a_file_that_cannot_be_read_gets_a_message_that_says_what_to_do(agent, samples):
    cases = [
        (samples["locked.pdf"], "password; ask the user for it"),
        (samples["report.pdf"][:500], "damaged or incomplete"),
        (samples["report.docx"][:5000], "damaged or incomplete"),
        (samples["plain.png"][:70], "damaged or incomplete"),
        (samples["archive.zip"], "python -m zipfile"),
        (gzip.compress(b"a"), "compressed"),
        (Path(__file__).parents[1].joinpath("old.xls").read_bytes(), "a workbook; use inspect_table"),
        (compound("EncryptedPackage"), "with a password"),
        (compound("WordDocument"), "save it as docx"),
        (compound("PowerPoint Document"), "save it as pptx"),
    ]
    await agent.put({f"{at}.txt": data for at, (data, _) in enumerate(cases)})
    for at, (_, said) in enumerate(cases):
        assert said in await agent.refused("read_file", path=f"{at}.txt")
    await agent.put({"empty.pdf": b""})
    assert "empty or damaged" in await agent.refused("read_file", path="empty.pdf")
    await agent.put({"a": samples["report.pdf"], "b.pdf": b"BM is not a PDF\n"})
    assert "only 4 pages" in await agent.refused("read_file", path="a", page=5)
    assert "pass page" in await agent.refused("read_file", path="a", line=2)
    assert "changes only text" in await agent.refused("edit_file", path="a", old="PDF", new="", encoding="latin-1")
    assert (await agent.ok("read_file", path="b.pdf"))["content"] == "BM is not a PDF\n"


async def test_a_search_looks_inside_documents_and_names_what_it_cannot(agent, samples):
    found = await agent.ok("search_files", pattern="West|Unaudited", regex=True, path="/data/samples")
    assert [(Path(match["path"]).name, match["page"]) for match in found["matches"]] == [
        ("deck.pptx", 2),
        ("report.docx", 1),
        ("report.pdf", 2),
        ("restricted.pdf", 2),
    ]
    why = found["not_searched"]["why"]
    assert all(words in why for words in ("archive.zip (a ZIP", "(an image)", "locked.pdf (it is a PDF with", "scans"))
