"""If a script took its supervisor over, the host would still hold. Here the test plays that supervisor."""

import asyncio
import io
import json
import random
import socket
import struct
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from reachbox import ContainerLost, Limits, Unavailable
from reachbox.config.settings import SandboxSettings
from reachbox.egress import Egress
from reachbox.sandbox.backends.base import Autopsy, Spec
from reachbox.sandbox.backends.channel import Broken, SupervisorChannel
from reachbox.sandbox.backends.docker.attach import AttachStream
from reachbox.sandbox.backends.docker.tunnels import Tunnels
from reachbox.sandbox.execution import collector
from reachbox.sandbox.execution.collector import Capture
from reachbox.sandbox.execution.needs import NOTHING
from reachbox.sandbox.execution.pool import ContainerPool
from reachbox.sandbox.execution.run import Run, Unseen
from reachbox.sandbox.host.data import DataFolder
from reachbox.sandbox.request import RunRequest
from reachbox_guest import wire


def done(**changes):
    return wire.frame(
        wire.DONE, json.dumps({"exit_code": 0, "stopped_by": None, "wall": 0, "complete": True} | changes).encode()
    )


def described(name, mode=0o100644):
    return wire.frame(wire.ATTRIBUTES, wire.STAT.pack(mode, 0) + name)


class Impostor:
    def __init__(self):
        ours, self.theirs = socket.socketpair()
        self.theirs.setblocking(False)
        self.channel, self.killed = SupervisorChannel(ours), False

    async def autopsy(self):
        self.killed = True
        return Autopsy()

    def connection(self, label):
        return None

    def close(self):
        self.channel.close()


async def play(sent, timeout=5, **options):
    container = Impostor()
    sending = asyncio.ensure_future(asyncio.get_running_loop().sock_sendall(container.theirs, sent))
    try:
        run = Run(RunRequest("pass", Limits(work="1m", timeout=timeout), **options))
        return await run.play(container, "test", Egress(None)), container
    finally:
        sending.cancel()
        await asyncio.gather(sending, return_exceptions=True)
        container.channel.close()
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
        done(deleted_folders=["../x"]),
        described(b"a") + done(),
        done(rewritten=["../x"]),
        done(status="ok"),
        done(oom_kills=-1),
        done(cpu_ns=2**63),
        done(wall=1e300),
        done(skipped=[["a", "x" * 3000]]),
        done(skipped=[["a", "b"]] * 2001),
        done(samples=[[0] * 8] * 1001),
        wire.frame(wire.FILE, b"/".join([b"x" * 200] * 6)) + done(),
        wire.frame(wire.CONNECT, wire.TUNNEL.pack(0) + wire.TO_CALLER) + done(),
    ],
    ids=lambda sent: repr(sent[:8] + sent[-24:]),
)
async def test_what_no_supervisor_sends_loses_the_container(sent):
    with pytest.raises(ContainerLost):
        await play(sent)


@pytest.mark.parametrize(
    "sent",
    [
        *(described(name) for name in (b"", b"../a", b"\xff")),
        *(described(b"a", mode) for mode in (0o644, 0o104755, 0o042755, 0o120777, 0o010644)),
        wire.frame(wire.ATTRIBUTES, b"a"),
        described(b"a") * 2,
        b"".join(described(b"%d" % n) for n in range(11)),
    ],
    ids=lambda sent: repr(sent[-16:]),
)
async def test_attributes_that_no_file_may_have_lose_the_container(sent, monkeypatch):
    monkeypatch.setattr("reachbox_guest.names.MAX_ENTRIES", 10)
    with pytest.raises(ContainerLost):
        await play(sent + done(), attributes={})


async def test_a_supervisor_that_never_reports_is_killed_by_the_host(monkeypatch):
    monkeypatch.setattr("reachbox.sandbox.execution.run._GRACE", 0.1)
    result, container = await play(wire.frame(wire.STDOUT, b"so far") + wire.frame(wire.FILE, b"cut"), timeout=0.1)
    assert (result.status, result.stdout, result.files, result.files_complete) == ("timeout", "so far", {}, False)
    assert container.killed


@pytest.mark.parametrize(
    "sent",
    [wire.frame(wire.STDOUT, bytes(2**16)), wire.frame(wire.FILE, b"a") + wire.frame(wire.DATA, b"x") * 20_000],
    ids=["output", "crumbs of a file"],
)
async def test_a_supervisor_earns_time_only_by_the_bytes_of_its_files(monkeypatch, sent):
    monkeypatch.setattr("reachbox.sandbox.execution.run._GRACE", 0)
    monkeypatch.setattr(Run, "_transfer_time", lambda _, size: 3600 if size >= 2**16 else size / 2**21)
    assert (await asyncio.wait_for(play(sent, timeout=0.05), 10))[0].status == "timeout"


async def test_a_supervisor_that_ignores_a_cancel_is_killed_by_the_host(monkeypatch):
    monkeypatch.setattr("reachbox.sandbox.execution.run._GRACE", 0.05)
    container, run = Impostor(), Run(RunRequest("pass", Limits(timeout=3600)))
    run.cancel()
    with container.theirs:
        result = await asyncio.wait_for(run.play(container, "test", Egress(None)), 10)
    container.close()
    assert (result.status, container.killed) == ("cancelled", True)


async def test_a_supervisor_cannot_start_reader_after_reader_of_the_hosts_input():
    with pytest.raises(ContainerLost, match="input twice"):
        await play(wire.frame(wire.WANTS_STDIN) * 2 + done(), stdin=io.BytesIO())


@pytest.mark.parametrize(
    ("first", "repeated"),
    [(b"", True), (wire.frame(wire.WANTS_STDIN), False), (wire.frame(wire.CONNECT, bytes(4) + wire.TO_PROXY), False)],
    ids=["nothing", "input", "a connection"],
)
async def test_a_lost_run_may_be_run_again_only_if_it_took_no_input_and_made_no_connection(first, repeated):
    with pytest.raises(ContainerLost) as lost:
        await play(first + wire.frame(wire.REFUSED), stdin=io.BytesIO())
    assert isinstance(lost.value, Unseen) == repeated


async def test_a_refusal_reaches_the_caller_short_and_printable():
    with pytest.raises(ContainerLost) as lost:
        await play(wire.frame(wire.REFUSED, b"a\x1b[2J\n" * 10_000))
    assert str(lost.value).isprintable()
    assert len(str(lost.value)) < 1100


async def test_a_value_and_the_displays_are_bounded_in_bytes(monkeypatch):
    monkeypatch.setattr(collector, "MAX_DISPLAY_BYTES", 25)
    displays = wire.frame(wire.DISPLAY, b"text/html\0" + b"x" * 10) * 3
    result, _ = await play(displays + wire.frame(wire.VALUE, b"x" * (wire.MAX_VALUE + 1)) + done())
    assert (len(result.value), len(result.displays), result.limits_hit) == (wire.MAX_VALUE, 2, ("output",))


async def test_a_supervisor_that_floods_its_channel_starves_no_other_run():
    container, others = Impostor(), []
    with container.theirs:
        container.theirs.sendall(wire.frame(wire.STDOUT, bytes(5000)))
        asyncio.get_running_loop().call_soon(others.append, "had a turn")
        await container.channel.receive()
        assert others
    container.close()


@pytest.mark.parametrize(
    ("ready", "cause"),
    [
        ({"version": wire.VERSION + 1}, "another version"),
        ({"version": wire.VERSION, "data": ["'of another machine'"]}, "cannot see"),
        (b'{"unknown": ' + b"[" * 100_000, "malformed"),
    ],
    ids=["version", "data", "nesting"],
)
async def test_a_container_that_is_not_what_the_host_expects_gets_no_run(tmp_path, ready, cause):
    container = Impostor()

    async def start(*_, **__):
        return container

    pool = ContainerPool(
        SimpleNamespace(start=start, name="docker"), SandboxSettings(pool=0), DataFolder(tmp_path, []), lambda: True
    )
    with container.theirs:
        container.theirs.sendall(wire.frame(wire.READY, ready if type(ready) is bytes else json.dumps(ready).encode()))
        with pytest.raises(Unavailable, match=cause):
            await pool.take(pool.plan.kind(Spec.of(Limits()), NOTHING))


@pytest.mark.parametrize(
    ("labels", "data"),
    [
        ([b"short"], []),
        ([bytes(4)] * 2, []),
        ([wire.TUNNEL.pack(n) for n in range(9)], []),
        ([bytes(4)], [b"x"] * 20),
        ([bytes(4)], [bytes(wire.CHUNK + 1)]),
    ],
    ids=["odd label", "label twice", "too many", "past the window", "too large"],
)
async def test_tunnels_make_the_host_hold_only_so_much(monkeypatch, labels, data):
    monkeypatch.setattr(wire, "MAX_TUNNELS", 2)
    container = Impostor()
    tunnels = Tunnels(container.channel)
    with ExitStack() as stack, container.theirs, pytest.raises(Broken):
        stack.callback(container.close)
        stack.callback(tunnels.close)
        for label in labels:
            stack.enter_context(tunnels.open(label))
        for chunk in data:
            tunnels.handle(wire.TUNNEL_DATA, labels[0] + chunk)


def test_only_the_end_of_a_containers_own_errors_is_kept():
    engine, stream = socket.socketpair()
    attachment = AttachStream(stream, lambda: None)
    with engine, attachment.socket:
        engine.sendall(struct.pack(">BxxxI", 2, 50_003) + b"x" * 50_000 + b"end")
        engine.shutdown(socket.SHUT_WR)
        assert attachment.socket.recv(1) == b""
    assert attachment.stderr == b"x" * 997 + b"end"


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
