"""What the host and the supervisor of an interactive session say to each other, inside ``wire.ACTIVITY`` frames.

An *activity* is a cell, a command or a file operation. Each has a number and a window of its own, so one whose output
nobody takes holds up no other. Number 0 is the container as a whole.
"""

import struct

from reachbox_guest import wire

HEADER = struct.Struct("<IB")  # an activity's number, and one of the kinds below

# To the supervisor
START = 1  # what to do, as JSON
INPUT = 2  # one at a time; with no bytes, the end of input, which is not answered
CREDIT = 3  # the cost, as text, of the output that the host has taken
SIGNAL = 4  # its number, as text; a cell is interrupted by any
FREEZE, THAW = 5, 6  # the container waits for a slot, and has one again
# To the host
STARTED = 10  # JSON
STDOUT, STDERR = 11, 12
RESULT, ERROR = 13, 14  # of a cell, as JSON
REPORT = 15  # how a program's start or a file operation went, as JSON; with no bytes, that is all of it
TAKEN = 16  # an INPUT has been written; with a payload, it could not be
ENDED = 17  # JSON
LOAD = 18  # JSON, every TICK

TICK = 0.25
WINDOW = 2**19  # the cost of an activity's output that may be on its way, before one more read
MOST_UNREAD = WINDOW + wire.MAX_FRAME + 2**23  # a display comes whole, and after what its pipes held
DEFAULT_CONTEXT = "python"
PACKED = ("/tmp", "/dev/shm")  # the folders beside /work whose files a snapshot is given
NOTHING_PACKED = "links, metadata and the files in /tmp"  # among what a snapshot lacks

# How a context's process labels what it sends to the supervisor.
A_RESULT, AN_ERROR, ITS_THREADS = b"result", b"error", b"threads"
# Forms of a result, beside the usual MIME types.
COLUMNS = "application/vnd.reachbox.columns+json"  # a table: each column's name, and its values
CHART = "application/vnd.reachbox.chart+json"  # what a figure plots


def frame(number: int, kind: int, payload: bytes = b"") -> bytes:
    return wire.frame(wire.ACTIVITY, HEADER.pack(number, kind) + payload)


def cost(payload: bytes) -> int:
    """Of one piece of output. Even a short one takes some of the host's memory."""
    return len(payload) + 256
