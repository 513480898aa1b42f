"""If a script took its supervisor over, the host would still hold. Here the test plays that supervisor."""

import asyncio
import json
import random
import socket

import pytest

from reachbox import ContainerLost, Limits
from reachbox.egress import Egress
from reachbox.sandbox import job as job_module
from reachbox.sandbox.backend import Autopsy
from reachbox.sandbox.capture import Capture
from reachbox.sandbox.job import Job
from reachbox.sandbox.link import Link
from reachbox.sandbox.request import checked
from reachbox_guest import wire


def done(**changes):
    return wire.frame(
        wire.DONE, json.dumps({"exit_code": 0, "stopped_by": None, "wall": 0, "complete": True} | changes).encode()
    )


class Impostor:
    def __init__(self):
        ours, self.theirs = socket.socketpair()
        self.theirs.setblocking(False)
        self.link, self.killed = Link(ours), False

    async def autopsy(self):
        self.killed = True
        return Autopsy()


async def play(sent, timeout=5):
    container = Impostor()
    sending = asyncio.ensure_future(asyncio.get_running_loop().sock_sendall(container.theirs, sent))
    try:
        job = Job(checked("pass", Limits(work="1m", timeout=timeout)))
        return await job.play(container, "test", Egress(None), None), container
    finally:
        sending.cancel()
        await asyncio.gather(sending, return_exceptions=True)
        container.link.close()
        container.theirs.close()


@pytest.mark.parametrize(
    "sent",
    [
        wire.HEADER.pack(wire.STDOUT, 2**31),
        wire.frame(99),
        wire.frame(wire.DATA, b"no file was named"),
        wire.frame(wire.FILE, b"../../etc/cron.d/x") + done(),
        wire.frame(wire.FILE, b"/etc/x") + done(),
        wire.frame(wire.FILE, b"\xff") + done(),
        wire.frame(wire.FILE, b"a") * 2 + done(),
        wire.frame(wire.FILE, b"a") + wire.frame(wire.DATA, bytes(2**19)) * 3 + done(),
        b"".join(wire.frame(wire.FILE, b"%d" % n) for n in range(10_001)) + done(),
        wire.frame(wire.DONE, b"\x80\x04cos\nsystem\n."),
        wire.frame(wire.DONE, b"[" * 100_000),
        done(exit_code=-1),
        done(exit_code="0"),
        done(deleted=["../x"]),
        done(status="ok"),
    ],
    ids=lambda sent: repr(sent[:24]),
)
async def test_what_no_supervisor_sends_loses_the_container(sent):
    with pytest.raises(ContainerLost):
        await play(sent)


async def test_a_supervisor_that_never_reports_is_killed_by_the_host(monkeypatch):
    monkeypatch.setattr(job_module, "_GRACE", 0.1)
    result, container = await play(wire.frame(wire.STDOUT, b"so far") + wire.frame(wire.FILE, b"cut"), timeout=0.1)
    assert (result.status, result.stdout, result.files, result.files_complete) == ("timeout", "so far", {}, False)
    assert container.killed


async def test_a_display_must_be_what_it_says():
    forged = (b"image/svg+xml\0<svg/>", b"image/png\0<script>", b"text/html\0<p>")
    result, _ = await play(b"".join(wire.frame(wire.DISPLAY, display) for display in forged) + done())
    assert [display.mime for display in result.displays] == ["text/html"]


@pytest.mark.parametrize("seed", range(30))
def test_frames_and_captures_do_not_depend_on_how_bytes_are_cut(seed):
    chance = random.Random(seed)
    sent = [
        (chance.randrange(256), b"%d" % chance.getrandbits(chance.randrange(1, 99))) for _ in range(chance.randrange(9))
    ]
    stream, frames, capture, received = b"".join(wire.frame(*frame) for frame in sent), wire.Frames(99), Capture(40), []
    while stream:
        cut = chance.randrange(1, 12)
        frames.feed(stream[:cut])
        received += iter(frames.next, None)
        stream = stream[cut:]
    assert received == sent
    for _, payload in received:
        capture.add(payload)
    whole = b"".join(payload for _, payload in sent).decode()
    cut_short = f"{whole[:20]}\n[... {len(whole) - 40} bytes left out ...]\n{whole[-20:]}"
    assert (capture.text(), capture.truncated) == ((cut_short, True) if len(whole) > 40 else (whole, False))
