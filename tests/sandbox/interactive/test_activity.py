"""The host's end of an activity, against a supervisor that keeps to its window and one that does not."""

import random

import pytest

from reachbox.sandbox.backends.channel import Broken
from reachbox.sandbox.interactive.activity import Activity
from reachbox_guest import wire
from reachbox_guest.interactive import protocol


@pytest.mark.parametrize("seed", range(20))
async def test_output_arrives_whole_and_its_window_never_stays_shut(seed):
    rng, sent, taken, in_flight = random.Random(seed), [], [], 0

    def credit(frame):
        nonlocal in_flight
        in_flight -= int(frame[wire.HEADER.size + protocol.HEADER.size :])

    activity = Activity(1, credit)
    while len(taken) < 200:
        if in_flight < protocol.WINDOW and (rng.random() < 0.6 or len(sent) == len(taken)):
            sent.append((protocol.STDOUT, bytes([len(sent) % 256]) * rng.choice([1, 100, 2**16, 2**20])))
            in_flight += protocol.cost(sent[-1][1])
            activity.hear(*sent[-1])
        else:
            assert len(sent) > len(taken)
            taken.append(await activity.read())
    assert taken == sent[:200]


@pytest.mark.parametrize(
    "frames",
    [
        [(protocol.STDOUT, bytes(2**20))] * 30,
        [(protocol.STDERR, b"")] * 200_000,
        [(protocol.REPORT, bytes(2**20))] * 2,
        [(protocol.STARTED, b'{"pid": 5}')] * 2,
        [(protocol.STARTED, b'{"pid": -1}')],
        [(protocol.ENDED, b'{"exit_code": 256}')],
        [(protocol.START, b"")],
    ],
    ids=["large", "many", "report", "twice", "pid", "code", "kind"],
)
def test_what_no_supervisor_sends_breaks_the_channel(frames):
    activity = Activity(1, print)
    with pytest.raises(Broken):
        for frame in frames:
            activity.hear(*frame)
