"""Values come out of a spool as they went in, whatever the disk does."""

import asyncio
import errno
import json
import math
import random
from base64 import b64encode

import pytest

from reachbox import spool
from reachbox.spool import PIECE, Spool, Spooled, as_files, contents_of
from reachbox.spooled_json import Base64, JsonText, Marks, SpooledDict, escaped, plain


@pytest.mark.parametrize("seed", range(20))
def test_values_come_back_whole_even_if_the_disk_fills(seed, monkeypatch):
    rng, append, writes = random.Random(seed), spool._SpoolFile.append, 0
    fails_at = rng.choice([math.inf, rng.randrange(30)])

    def filling(file, data):
        nonlocal writes
        if (writes := writes + 1) > fails_at:
            raise OSError(errno.ENOSPC, "No space left on device")
        append(file, data)

    monkeypatch.setattr(spool._SpoolFile, "append", filling)
    one, values = (
        Spool(rng.randrange(300)),
        [[rng.randbytes(rng.randrange(60)) for _ in range(n % 5)] for n in range(30)],
    )
    kept = [one.keep(chunks) for chunks in values]
    for data, whole in zip(kept, map(b"".join, values), strict=True):
        start, end = rng.randrange(-99, 200), rng.randrange(-99, 200)
        assert (bytes(data), len(data), data[start:end]) == (whole, len(whole), whole[start:end])
    assert fails_at < math.inf or sum(len(data) for data in kept if isinstance(data, bytes)) < 300


def test_a_folder_that_cannot_be_written_is_passed_over(monkeypatch, tmp_path):
    for variable in "REACHBOX_CACHE", "REACHBOX_STATE":
        monkeypatch.setenv(variable, str(tmp_path / "absent"))
    assert isinstance(Spool(0).keep([b"a"]), Spooled)


def test_files_in_a_spool_are_a_mapping_of_bytes():
    one = Spool(1)
    files = as_files({"a": one.keep([b"1"]), "b": one.keep([b"23"])})
    assert files == {"a": b"1", "b": b"23"} and "b" in files and "c" not in files
    assert isinstance(contents_of(files)["b"], Spooled) and type(as_files({"a": b"1"})) is dict


@pytest.mark.parametrize("seed", range(8))
async def test_json_in_pieces_is_the_json_of_the_plain_value(seed):
    rng, one = random.Random(seed), Spool(10)
    sizes = [rng.choice([0, 1, 2, 3, 100, PIECE - 1, PIECE, 2 * PIECE + 1]) for _ in range(6)]
    files = {f'"一\u2028%b{n}': rng.randbytes(size) for n, size in enumerate(sizes)}
    lookalike = Marks().add(b"other")
    value = SpooledDict(files=[{name: Base64(one.moved(data))} for name, data in files.items()], text=lookalike)
    wanted = {"files": [{name: b64encode(data).decode()} for name, data in files.items()], "text": lookalike}
    assert plain(value) == wanted
    for text in JsonText.of(value), JsonText.in_ascii(value):
        sent = [piece async for piece in text.stream()]
        assert json.loads(b"".join(sent)) == wanted and sum(map(len, sent)) == text.size
        assert all(0 < len(piece) < 3 * PIECE for piece in sent)


async def test_other_tasks_get_turns_while_a_long_text_is_sent():
    other = asyncio.create_task(asyncio.sleep(0))
    assert [other.done() async for _ in JsonText.of(Base64(bytes(5 * PIECE))).stream()][-1]


def test_text_is_escaped_across_the_ends_of_pieces_and_bad_text_is_refused():
    text = "a" + '😀"\\\n\u2028' * (PIECE // 4)
    assert json.loads(b'"%b"' % bytes(escaped(text.encode()))) == text
    with pytest.raises(UnicodeDecodeError):
        escaped(text.encode()[:-1])
