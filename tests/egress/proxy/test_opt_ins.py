"""Passthrough and WebSocket, which a rule must ask for."""

import ssl
import threading

import httpx
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect
from websockets.sync.server import serve


def test_passthrough_shows_the_upstreams_own_certificate_and_counts_bytes(rig, stage):
    stage.rules({"passthrough": True}, budget={"received": "1m"})
    way = rig.way()
    assert "Reachbox" not in str(way.secured().getpeercert()["issuer"])
    assert way.http.put("https://ok.test/anything").text == "hello"
    with pytest.raises(httpx.TransportError):
        way.http.get(f"https://ok.test/sized?bytes={2**21}")
    assert [(record.method, record.allowed) for record in way.end()] == [("CONNECT", ok) for ok in (True, True, False)]


def test_passthrough_judges_the_address_too(rig, stage):
    stage.rules({"passthrough": True, "addresses": None})
    with pytest.raises(OSError):
        rig.way().secured()
    assert stage.secure.connections == 0


@pytest.fixture
def echo_port(certificates):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificates[1])
    with serve(lambda peer: [peer.send(message) for message in peer], "127.0.0.1", 0, ssl=tls) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.socket.getsockname()[1]


def test_websocket_needs_its_opt_in_and_keeps_to_the_budget(rig, stage, echo_port):
    def opened(way):
        return connect(f"wss://ok.test:{echo_port}/", sock=way.tunnel(f"ok.test:{echo_port}"), ssl=way.tls)

    stage.rules({"ports": [echo_port]})
    with pytest.raises(InvalidStatus, match="403"), opened(rig.way()):
        pass
    stage.rules({"ports": [echo_port], "websocket": True}, budget={"sent": "100k"})
    way = rig.way()
    with opened(way) as peer:
        peer.send("hi")
        assert peer.recv() == "hi"
        with pytest.raises(ConnectionClosed):
            peer.send("x" * 200_000)
            peer.recv()
    assert [(record.allowed, record.url[:4]) for record in way.end()] == [(True, "wss:"), (False, "wss:")]
