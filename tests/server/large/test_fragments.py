"""A client's frames mean the same once the long ones are split."""

import random

import pytest
from websockets.frames import Frame, Opcode
from websockets.protocol import Protocol, Side

from reachbox.server.fragments import FRAGMENT, Splitter

MOST = 4 * FRAGMENT


def understood(chunks):
    """The messages and pings, the code of a refusal, and the longest frame."""
    protocol, found, message, longest = Protocol(Side.SERVER, max_size=MOST), [], [], 0
    for chunk in chunks:
        protocol.receive_data(chunk)
    for frame in protocol.events_received():
        longest = max(longest, len(frame.data))
        if frame.opcode == Opcode.PING:
            found.append((frame.opcode, bytes(frame.data)))
        elif message.append(frame) or frame.fin:
            found.append((message[0].opcode, b"".join(each.data for each in message)))
            message = []
    return found, protocol.close_sent and protocol.close_sent.code, longest


@pytest.mark.parametrize("seed", range(60))
def test_the_library_understands_the_same_messages_and_refuses_the_same(seed):
    rng, frames = random.Random(seed), []
    sizes = [0, 1, 125, 126, FRAGMENT, FRAGMENT + 1, FRAGMENT + 126, 65536, 2 * FRAGMENT, 2 * FRAGMENT + 125]
    for _ in range(3):
        for at in range(count := rng.choice([1, 1, 2, 3])):
            opcode = Opcode.CONT if at else rng.choice([Opcode.TEXT, Opcode.BINARY])
            frames.append(Frame(opcode, rng.randbytes(rng.choice(sizes)), fin=at == count - 1).serialize(mask=True))
            frames += [Frame(Opcode.PING, b"%d" % at).serialize(mask=True)] * rng.randrange(2)
    long = Frame(Opcode.TEXT, bytes(FRAGMENT + 1))
    wrong = [
        long.serialize(mask=False),
        b"\xc1" + long.serialize(mask=True)[1:],
        b"\x89" + long.serialize(mask=True)[1:],
    ]
    frames += rng.choice([[], [], [rng.choice(wrong)], [Frame(Opcode.TEXT, bytes(MOST + 1)).serialize(mask=True)[:14]]])
    chunks = [part for frame in frames for cut in [rng.randrange(16)] for part in (frame[:cut], frame[cut:])]
    chunks = [b"".join(chunks[at : at + 3]) for at in range(0, len(chunks), 3)]
    splitter = Splitter(MOST)

    *found, longest = understood(b"".join(splitter.feed(chunk)) for chunk in chunks)

    assert found == [*understood(chunks)[:2]] and longest <= FRAGMENT
