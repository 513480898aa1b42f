"""A value comes back from its row as it went in."""

import pytest

from reachbox.spooled_json import Base64, SpooledDict, plain
from reachbox.store import Store
from reachbox.store.blobs import FolderBlobs
from reachbox.store.large_values import LARGE, LargeValues


@pytest.fixture
async def values(tmp_path):
    async with Store(None) as store:
        yield LargeValues(store, FolderBlobs(tmp_path))


@pytest.mark.parametrize("size", [0, 5, LARGE, 5 * LARGE])
@pytest.mark.parametrize("files_fit", [True, False])
async def test_files_and_any_text_come_back(values, size, files_fit):
    value = SpooledDict(a=[Base64(b"\xff" * size), "\ud800\0一"], b={"c": Base64(b"12"[:size]), "d": 2**70})
    row = await values.for_row(value, 60, files_fit=files_fit)
    assert ("blob" in row) == (size >= LARGE or bool(size and not files_fit))
    assert plain(await values.from_row(row)) == plain(value)


async def test_a_job_s_reply_from_an_earlier_release_opens(values):
    reply = {"status": "succeeded", "data": "x" * LARGE}
    assert await values.from_row({"blob": await values.put(reply, 60)}) == reply
