"""Documents, and the command's own WebSocket client against the websockets package."""

import contextlib
import random
import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest
from websockets.asyncio.server import serve

from reachbox import Unavailable
from reachbox.benchmarks import egress_baseline
from reachbox.benchmarks.egress_baseline import HOST
from reachbox.sandbox.blocking import LoopThread
from reachbox.sandbox.remote import frames
from reachbox.sandbox.remote.websocket import BlockingWebSocket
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


@pytest.fixture(params=["http", "https"])
def url(request, tmp_path, monkeypatch):
    """Of a server that echoes each message in two fragments, after a ping."""

    async def echo(peer):
        async for message in peer:
            if message == b"end":
                await peer.close(reason="enough")
                return
            await peer.ping()
            await peer.send([message[:1], message[1:]])

    def refuse(peer, asked):
        return None if asked.path == frames.PATH else peer.respond(404, "no")

    context = None
    if request.param == "https":
        ca, certificate = egress_baseline.write_certificates(tmp_path, [HOST])
        monkeypatch.setenv("SSL_CERT_FILE", str(ca))
        (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(certificate)

    async def start():
        return await serve(echo, HOST, 0, process_request=refuse, ssl=context)

    async def stop():
        server.close()
        await server.wait_closed()

    server = (thread := LoopThread()).call(start())
    yield f"{request.param}://{HOST}:{server.sockets[0].getsockname()[1]}"
    thread.stop(stop)


def test_messages_of_every_length_pass_both_ways_at_once(url):
    client, chance = BlockingWebSocket(ServerAddress(url, "k")), random.Random(0)
    sent = [chance.randbytes(size) for size in (*SIZES, *(chance.randrange(frames.PAYLOAD) for _ in range(100)))]
    with ThreadPoolExecutor(1) as sender, contextlib.closing(client):
        sender.map(client.send, sent)
        assert [client.receive() for _ in sent] == sent
        client.send(b"end")
        with pytest.raises(OSError, match="enough"):
            client.receive()
    with pytest.raises(Unavailable, match="HTTP 404"):
        BlockingWebSocket(ServerAddress(f"{url}/elsewhere", "k"))
