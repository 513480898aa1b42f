"""Documents, and the command's own WebSocket client against the websockets package."""

import random
import threading

import pytest
from websockets.sync.server import serve

from reachbox import Unavailable
from reachbox.sandbox.remote import frames, websocket
from reachbox.server_address import ServerAddress

SIZES = 0, 1, 125, 126, 127, 65535, 65536, frames.PAYLOAD - 1, frames.PAYLOAD


def test_a_document_of_any_size_comes_back_whole():
    chance, documents = random.Random(0), frames.Documents()
    for _ in range(60):
        body = [chance.randbytes(chance.choice(SIZES) * chance.choice((1, 1, 3))) for _ in range(chance.randrange(4))]
        fields = {"text": "é\ud800" * chance.choice(SIZES[:6])}
        sent = [*frames.document(frames.REPLY, 7, fields, body)]
        *before, (said, whole) = [documents.add(kind, payload) for kind, _, payload in map(frames.parsed, sent)]
        assert max(map(len, sent)) <= frames.MAX_FRAME and not any(before)
        assert (said, frames.split(whole, map(len, body))) == (fields, body)


@pytest.fixture(params=[websocket.DirectSocket.open, websocket._ThroughProxy], ids=["direct", "library"])
def connect(request):
    def echo(peer):
        for message in peer:
            if message == b"end":
                peer.close(reason="enough")
                return
            assert peer.ping().wait(60)
            peer.send([message[:1], message[1:]])

    def refuse(peer, asked):
        return None if asked.path == frames.PATH else peer.respond(404, "no")

    with serve(echo, "127.0.0.1", 0, process_request=refuse) as server:
        threading.Thread(target=server.serve_forever).start()
        yield lambda path="": request.param(
            ServerAddress(f"http://127.0.0.1:{server.socket.getsockname()[1]}{path}", "k")
        )


def test_messages_of_every_length_pass_with_pings_and_fragments(connect):
    client, chance = connect(), random.Random(0)
    for size in (*SIZES, *(chance.randrange(frames.PAYLOAD) for _ in range(10))):
        client.send(message := chance.randbytes(size))
        assert client.receive() == message
    client.send(b"end")
    with pytest.raises(OSError, match="enough"):
        client.receive()
    client.close()
    with pytest.raises(Unavailable, match="HTTP 404"):
        connect("/elsewhere")
