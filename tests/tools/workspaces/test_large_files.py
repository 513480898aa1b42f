"""Files that pass through a spool on their way into a workspace, and out of it into a container."""

import random
from pathlib import Path

import pytest

from reachbox.store import blobs
from tests.tools.conftest import shared_loop

pytestmark = shared_loop

SIZES = {"a": 700_000, "b": 0, **{f"c{n}": 90_000 for n in range(12)}}
FILES = {name: random.Random(size).randbytes(size) for name, size in SIZES.items()}


@pytest.mark.parametrize("agent", ["native", pytest.param("docker", marks=pytest.mark.slow)], indirect=True)
async def test_they_are_saved_delivered_and_sent_again(agent, monkeypatch):
    monkeypatch.setattr(blobs, "_BATCH", 200_000)
    monkeypatch.setattr(agent.sandbox.workspaces._cache, "_in_memory", 100_000)
    monkeypatch.setattr(agent.sandbox.runtime.mounting, "copied_up_to", 10**9)
    each = f"import random\nfor name, size in {SIZES}.items(): "
    data = await agent.python(each + "open(name, 'wb').write(random.Random(size).randbytes(size))")

    assert {file["path"]: file["size"] for file in data["files"]} == SIZES
    assert {name: await agent.sandbox.download(agent.caller, name) for name in SIZES} == FILES
    assert {Path(path).name: Path(path).read_bytes() for path in data["saved_to"]} == FILES
    again = await agent.python(each + "assert open(name, 'rb').read() == random.Random(size).randbytes(size)")
    assert again["status"] == "ok"


@pytest.mark.slow
async def test_a_large_image_is_attached_whether_shown_or_saved(agent):
    image = "import os\nfrom PIL import Image\nimage = Image.frombytes('L', ({0}, {1}), os.urandom({0} * {1}))\n"
    for size, ending in ((600, 600), "image.save('a.png')"), ((600, 600), "image"), ((9000, 60), "image.save('a.png')"):
        [attached] = (await agent.call("run_python", code=image.format(*size) + ending)).attachments
        assert type(attached.data) is bytes and attached.data.startswith((b"\x89PNG", b"\xff\xd8"))
