"""Both ends of the attach stream, joined by a socket. The test stands where the keeper and the containers would."""

import asyncio
import contextlib
import os
import random
import socket
import struct
import threading

import pytest

from reachbox.sandbox.backends.docker.attach import EngineOutput, framed_socket
from reachbox.sandbox.backends.links import PACKETS, STREAM, SocketLink
from reachbox.sandbox.backends.nested import frames
from reachbox.sandbox.backends.nested.multiplexer import Multiplexer
from reachbox.sandbox.backends.nested.relay import SocketRelay
from reachbox_guest import wire

MIB = 2**20


class Rig:
    def __init__(self, stream, keeper):
        self.stream, self.keeper, self.opened = stream, keeper, contextlib.ExitStack()

    async def pair(self, kind=STREAM):
        """A link, and the socket that the keeper got for it."""
        (link,) = await self.stream.keeper.send_with(b"open", kind)
        packet, (descriptor,), _, _ = await asyncio.to_thread(socket.recv_fds, self.keeper, 99, 2)
        assert packet == b"open"
        return link, self.opened.enter_context(socket.socket(fileno=descriptor))

    def connect(self, lifeline):
        """The script's end of a connection that is passed as a supervisor would."""
        ours, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(lifeline, [b"c"], [theirs.fileno()])
        return self.opened.enter_context(ours)

    async def round_trip(self):
        link, far = await self.pair()
        far.send(b"alive")
        assert await link.receive() == b"alive"
        link.close()


@pytest.fixture
async def rig():
    (near, far), (keeper, to_keeper) = socket.socketpair(), socket.socketpair(type=PACKETS)
    relay = threading.Thread(target=SocketRelay(far.fileno(), far.fileno(), {frames.KEEPER: to_keeper}).serve)
    relay.start()
    _, stream = await asyncio.get_running_loop().create_connection(Multiplexer, sock=near)
    rig = Rig(stream, keeper)
    with far, keeper, rig.opened:
        yield rig
        stream.abort()
        await stream.lost.wait()
        await stream.pumps.finish()
        relay.join()


async def read_all(link):
    data = bytearray()
    while piece := await link.receive():
        data += piece
    return bytes(data)


def fill(sock):
    """How much it takes without waiting."""
    sent = 0
    with contextlib.suppress(BlockingIOError):
        while True:
            sent += sock.send(bytes(2**16), socket.MSG_DONTWAIT)
    return sent


@pytest.mark.parametrize("seed", range(5))
async def test_every_link_carries_its_own_bytes_in_order_both_ways(rig, seed):
    chance = random.Random(seed)

    async def pour(link, data):
        while data:
            size = chance.choice((1, 100, 5000, wire.CHUNK, wire.CHUNK + 1, MIB))
            await link.send(data[:size])
            data = data[size:]
        link.finish()

    async def exchange(link, far):
        there, back = (chance.randbytes(chance.choice((0, 1, 70_000, 5 * MIB))) for _ in range(2))
        _, _, *got = await asyncio.gather(pour(link, there), pour(far, back), read_all(far), read_all(link))
        assert got == [there, back]
        link.close()

    pairs = [await rig.pair() for _ in range(4)]
    await asyncio.gather(*(exchange(link, SocketLink(far)) for link, far in pairs))
    assert rig.stream.is_idle


async def test_packets_keep_their_bounds_and_an_answer_follows_a_half_close(rig):
    link, far = await rig.pair(PACKETS)
    far = SocketLink(far)
    for packet in (b"a", b"bc"):
        await link.send(packet)
    link.finish()
    assert [await far.receive() for _ in range(3)] == [b"a", b"bc", b""]
    await far.send(b"!verdict")
    far.close()
    assert [await link.receive() for _ in range(2)] == [b"!verdict", b""]


async def test_a_flood_that_nobody_reads_is_held_to_a_window_and_stalls_no_other_link(rig):
    link, far = await rig.pair()
    sent = 0
    for _ in range(100):
        sent += fill(far)
        await rig.round_trip()
    assert 4 * MIB <= sent < 5 * MIB
    far.close()
    assert len(await read_all(link)) == sent


async def test_a_container_that_does_not_read_holds_up_only_its_own_sender(rig):
    link, far = await rig.pair()
    sending = asyncio.create_task(link.send(bytes(8 * MIB)))
    for _ in range(100):
        await rig.round_trip()
    assert not sending.done()
    far.send(b"last words")
    far.close()
    with contextlib.suppress(ConnectionError):
        await sending
    assert await read_all(link) == b"last words"


@pytest.mark.parametrize("taken_first", [True, False])
async def test_a_passed_connection_is_joined_whichever_of_it_and_its_news_comes_first(rig, taken_first):
    lifeline, far = await rig.pair(PACKETS)
    host = lifeline.take_socket() if taken_first else None
    script = SocketLink(rig.connect(far))
    await script.send(b"request")
    script.finish()
    await rig.round_trip()
    host = SocketLink(host or lifeline.take_socket())
    assert await read_all(host) == b"request"
    reading = asyncio.create_task(read_all(script))
    await host.send(response := os.urandom(2 * MIB))
    host.close()
    assert await reading == response


async def test_connections_past_the_limit_wait_for_their_turn(rig, monkeypatch):
    monkeypatch.setattr(frames, "MAX_PASSED", 3)
    lifeline, far = await rig.pair(PACKETS)
    for number in range(8):
        rig.connect(far).send(b"%d" % number)
    await rig.round_trip()
    assert sum(number % 2 for number in rig.stream.links) <= 3
    for number in range(8):
        host = SocketLink(lifeline.take_socket())
        assert await host.receive() == b"%d" % number
        host.close()


async def test_news_of_connections_that_never_come_is_bounded(rig, monkeypatch):
    monkeypatch.setattr(frames, "MAX_PASSED", 1)
    lifeline, far = await rig.pair(PACKETS)
    with open(os.devnull) as file:
        socket.send_fds(far, [b"c"], [file.fileno()])
    taken = [rig.opened.enter_context(lifeline.take_socket()) for _ in range(4)]
    with pytest.raises(ValueError, match="may not"):
        lifeline.take_socket()
    await rig.round_trip()
    lifeline.close()
    assert [sock.recv(1) for sock in taken] == [b""] * 4


async def test_closing_a_lifeline_ends_its_connections(rig):
    lifeline, far = await rig.pair(PACKETS)
    script, host = SocketLink(rig.connect(far)), SocketLink(lifeline.take_socket())
    await rig.round_trip()
    lifeline.close()
    assert [await end.receive() for end in (script, host, SocketLink(far))] == [b""] * 3
    host.close()


@pytest.mark.parametrize(
    "said",
    [
        frames.frame(frames.DATA, frames.KEEPER, bytes(wire.CHUNK)) * 18,
        frames.frame(frames.PASS, frames.KEEPER, frames.passing([(frames.LAYERS, STREAM)], b"")),
        frames.frame(frames.CREDIT, frames.KEEPER, b"x"),
        wire.frame(frames.DATA, b"x"),
        wire.HEADER.pack(frames.DATA, 2**31),
    ],
    ids=["past its window", "a link of the runner's", "a short credit", "no number", "a huge frame"],
)
async def test_an_outer_container_that_breaks_the_rules_is_given_up(said):
    near, far = socket.socketpair()
    _, stream = await asyncio.get_running_loop().create_connection(Multiplexer, sock=near)
    with contextlib.closing(outer := SocketLink(far)), contextlib.suppress(ConnectionError):
        await outer.send(said)
        await stream.lost.wait()
    await stream.lost.wait()
    with pytest.raises(ConnectionError):
        await stream.keeper.send(b"x")


@pytest.mark.parametrize("seed", range(20))
def test_the_engines_framing_comes_off_however_the_stream_is_cut(seed):
    chance = random.Random(seed)
    written = [(chance.choice((1, 1, 2)), chance.randbytes(chance.choice((0, 1, 8, 30)))) for _ in range(20)]
    rest = memoryview(b"".join(struct.pack(">BxxxI", stream, len(data)) + data for stream, data in written))
    output, stdout = EngineOutput(), b""
    while rest:
        size = chance.choice((1, 3, 8, 50))
        stdout, rest = stdout + b"".join(output.stdout(rest[:size])), rest[size:]
    assert [stdout, output.stderr] == [b"".join(data for its, data in written if its == stream) for stream in (1, 2)]


def test_a_stream_that_is_no_plain_socket_keeps_its_framing_through_the_threads():
    """A subclass stands for TLS."""
    engine, near = socket.socketpair()
    with engine, framed_socket(type("Wrapped", (socket.socket,), {})(fileno=near.detach())) as ours:
        engine.sendall(said := struct.pack(">BxxxI", 2, 5) + b"hello")
        ours.sendall(b"back")
        assert (ours.recv(len(said), socket.MSG_WAITALL), engine.recv(4)) == (said, b"back")
