"""Guards of the real proxy against a script or an upstream that sends what no ordinary one does."""

import os
import socket
import ssl
import threading
from contextlib import suppress

import httpx
import psutil
import pytest

from tests.egress.upstream import raw_reply

SECRET = "typed-token"
INJECT = {"inject": {"Authorization": SECRET}}
SOCKETS = {"websocket": True}
UPGRADE = ("Upgrade: websocket", "Connection: Upgrade", "Sec-WebSocket-Version: 13", "Sec-WebSocket-Key: " + "A" * 22)
SWITCHED = b"HTTP/1.1 101 Switching\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\n"


def head(line, *headers):
    return "\r\n".join([f"{line} HTTP/1.1", *headers, "", ""]).encode()


def read_head(sock):
    data = b""
    while not data.endswith(b"\r\n\r\n") and (byte := sock.recv(1)):
        data += byte
    return data


def frame(size):
    """The start of a binary WebSocket message from a server."""
    return bytes([0x82, size]) if size < 126 else b"\x82\x7f" + size.to_bytes(8)


@pytest.fixture
def exchange(rig, stage, certificates):
    """`exchange(pieces, rules, *headers)` gives a run, and its socket to an upstream that answers with those bytes."""

    def answer(pieces):
        with suppress(OSError), tls.wrap_socket(listener.accept()[0], server_side=True) as sock:
            read_head(sock)
            for piece in pieces:
                sock.sendall(piece)
            raw_reply(sock)

    def start(pieces, rules, *headers, **rest):
        port = listener.getsockname()[1]
        stage.rules(*({"ports": [443, port], **rule} for rule in rules), **rest)
        threading.Thread(target=answer, args=[pieces], daemon=True).start()
        way = rig.way()
        sock = way.secured(f"ok.test:{port}")
        sock.sendall(head("GET /", f"Host: ok.test:{port}", *headers))
        return way, sock

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificates[1])
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(60)
        yield start


def test_a_tunnel_whose_host_header_names_another_is_denied(rig, stage):
    stage.rules({})
    sock = rig.way().connect()
    sock.sendall(head("CONNECT ok.test:443", "Host: other.test"))
    assert read_head(sock).startswith(b"HTTP/1.1 403")


def test_a_tunnel_leads_to_the_host_as_it_was_judged_not_as_it_was_spelt(rig, stage):
    stage.rules({"passthrough": True})
    assert ("DNS", "ok.test") in rig.way().secured("OK.Test.:443").getpeercert()["subjectAltName"]
    assert stage.lookups == ["ok.test"]


@pytest.mark.parametrize(("name", "reason"), [(None, "must send its host"), ("other test", "is not the tunnel's host")])
def test_passthrough_needs_a_server_name_that_can_be_read(rig, stage, name, reason):
    stage.rules({"passthrough": True})
    way = rig.way()
    way.tls.check_hostname = False
    with pytest.raises(OSError):
        way.secured(name=name)
    assert reason in way.end()[-1].reason
    assert stage.untouched


def test_a_client_hello_that_goes_on_and_on_is_cut_off(rig, stage):
    stage.rules({})
    way = rig.way()
    sock, hello = way.tunnel(), b"\x01" + (2**19 - 4).to_bytes(3) + bytes(2**19 - 4)
    sock.sendall(b"".join(b"\x16\x03\x01\x40\x00" + hello[at : at + 2**14] for at in range(0, len(hello), 2**14)))
    raw_reply(sock)
    assert way.end()[-1].reason == "one message is over 65,536 bytes"


def test_tls_inside_tls_is_not_unwrapped_again(rig, stage):
    stage.rules({})
    way, hello = rig.way(), ssl.MemoryBIO()
    with pytest.raises(ssl.SSLWantReadError):
        way.tls.wrap_bio(ssl.MemoryBIO(), hello, server_hostname="ok.test").do_handshake()
    sock = way.secured()
    sock.sendall(hello.read())
    assert b"something other than HTTP" in sock.recv(4096)


@pytest.mark.parametrize(
    "header",
    [
        "Not A Name: 1",
        *(f"{name}: DELETE" for name in ("X-HTTP-Method", "X-Method-Override", "X_HTTP_Method_Override")),
        *(f"{name}: /admin" for name in ("X-Original-URL", "X-Rewrite-URL")),
    ],
)
def test_a_header_that_could_change_the_request_is_denied_before_any_look_up(rig, stage, header):
    stage.rules({"schemes": ["http"]})
    way = rig.way()
    sock = way.connect()
    sock.sendall(head("GET http://ok.test/", "Host: ok.test", header))
    assert read_head(sock).startswith(b"HTTP/1.1 403")
    assert [record.allowed for record in way.end()] == [False]
    assert stage.untouched


def test_the_query_of_an_invalid_request_stays_out_of_its_record(rig, stage):
    stage.rules({})
    way = rig.way()
    sock = way.secured()
    sock.sendall(head("GET /a?key=hunter2 surplus", "Host: ok.test"))
    raw_reply(sock)
    (verdict,) = way.verdicts()
    assert "not valid HTTP" in verdict and "hunter2" not in verdict


def test_a_look_up_that_fails_is_recorded_since_the_name_has_left(rig, stage):
    stage.rules({})
    stage.resolve({"ok.test": []})
    way = rig.way()
    assert way.http.get("https://ok.test/").status_code == 502
    assert [(record.allowed, record.host) for record in way.end()] == [(True, "ok.test")]


def test_an_upload_is_not_held_while_its_host_is_looked_up(rig, stage):
    stage.rules({"methods": ["POST"], "schemes": ["http"]}, budget={"sent": "1g"})
    lookups, way = stage.folder / "lookups", rig.way()
    way.http.post("http://ok.test/")
    lookups.unlink()
    os.mkfifo(lookups)  # the staged resolver waits until this has a reader
    try:
        sock = way.connect()
        sock.sendall(head("POST http://ok.test/", "Host: ok.test", f"Content-Length: {2**26}"))
        sock.settimeout(0.5)
        with pytest.raises(TimeoutError):
            for _ in range(2**6):
                sock.sendall(bytes(2**20))
    finally:
        way.end()
        lookups.read_text()
        lookups.unlink()


def test_a_secret_cannot_be_asked_for_packed(rig, stage):
    stage.rules(INJECT)
    headers = {"TE": "gzip"}
    rig.way().http.get("https://ok.test/", headers=headers)
    assert [name for name in headers if name in stage.secure.requests[0].headers] == []


@pytest.mark.parametrize("name", ["Range", "X-Ms-Range", "Request-Range"])
def test_a_range_under_any_of_its_names_is_widened_past_the_secret(rig, stage, name):
    stage.rules(INJECT)
    rig.way().http.get("https://ok.test/", headers={name: "bytes=500-500"})
    first, last = map(int, stage.secure.requests[0].headers[name].removeprefix("bytes=").split("-"))
    assert min(500 - first, last - 500) >= len(SECRET) - 1


@pytest.mark.parametrize("status", [200, 206])
def test_a_range_that_starts_inside_a_secret_is_denied_whatever_its_status(exchange, status):
    piece = f"HTTP/1.1 {status} OK\r\nContent-Range: bytes 95-99/100\r\nContent-Length: 5\r\n\r\n{SECRET[-5:]}"
    _, sock = exchange([piece.encode()], [INJECT], "Range: bytes=95-")
    assert b"another range than was asked for" in read_head(sock)


def test_no_digest_of_the_bytes_around_a_range_reaches_the_script(exchange):
    digests = "".join(f"{name}: of-the-margins\r\n" for name in ("Content-MD5", "Content-Digest", "X-Ms-Content-Crc64"))
    piece = f"HTTP/1.1 206 OK\r\nContent-Range: bytes 0-3/4\r\nContent-Length: 4\r\n{digests}\r\nabcd"
    _, sock = exchange([piece.encode()], [INJECT], "Range: bytes=1-2")
    told = read_head(sock)
    assert b"bytes 1-2/4" in told and b"of-the-margins" not in told


def test_a_reply_packed_for_the_transfer_is_refused_under_a_secret(exchange):
    _, sock = exchange([b"HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n"], [INJECT])
    assert b"the reply is compressed" in read_head(sock)


def test_a_secret_echoed_as_a_headers_name_is_masked(exchange):
    _, sock = exchange([f"HTTP/1.1 204 OK\r\n{SECRET}: 1\r\n\r\n".encode()], [INJECT])
    assert b"\r\n***********: 1\r\n" in read_head(sock)


def test_an_upstream_cannot_switch_protocols_unasked(exchange):
    _, sock = exchange([SWITCHED], [SOCKETS])
    assert b"the upstream switched to another protocol" in read_head(sock)


def test_heads_count_as_received_and_no_request_leaves_once_all_is_spent(exchange, stage):
    header = b"X-Padding: " + b"x" * 1011 + b"\r\n"
    way, sock = exchange([b"HTTP/1.1 204 OK\r\n" + header + b"\r\n"], [{}], budget={"received": len(header)})
    assert read_head(sock).startswith(b"HTTP/1.1 204")
    assert "1,024 bytes received" in way.http.get("https://ok.test/").text
    assert stage.secure.connections == 0


def test_a_denial_is_never_written_into_a_body(rig, stage):
    stage.rules({}, budget={"received": "100k"})
    sock = rig.way().secured()
    sock.sendall(head(f"GET /chunked?bytes={2**18}", "Host: ok.test"))
    received = raw_reply(sock)
    assert b"Reachbox denied" not in received or received.startswith(b"HTTP/1.1 403")
    assert not received.endswith(b"\r\n0\r\n\r\n")


def test_a_secret_echoed_over_a_websocket_is_masked(exchange):
    _, sock = exchange([SWITCHED, frame(len(SECRET)), SECRET.encode()], [INJECT, SOCKETS], *UPGRADE)
    read_head(sock)
    with sock.makefile("rb") as stream:
        assert stream.read(2 + len(SECRET))[2:] == b"*" * len(SECRET)


def test_a_huge_websocket_message_is_cut_off(exchange):
    way, sock = exchange([SWITCHED, frame(17 * 2**20), bytes(17 * 2**20)], [SOCKETS], *UPGRADE)
    read_head(sock)
    assert sock.recv(1) == b""
    assert way.end()[-1].reason == "one message is over 16,777,216 bytes"


def test_websocket_messages_are_passed_on_not_kept(exchange, rig):
    size, count = 2**18, 2**8
    _, sock = exchange([SWITCHED, *[frame(size) + bytes(size)] * count], [SOCKETS], *UPGRADE)
    read_head(sock)
    proxy = psutil.Process(rig.egress.proxy_pid)
    before = proxy.memory_info().rss
    with sock.makefile("rb") as stream:
        assert all(len(stream.read(size)) == size for _ in range(count))
    assert proxy.memory_info().rss - before < size * count / 2


@pytest.mark.parametrize("change", [{"addresses": None}, {"passthrough": True}], ids=str)
def test_a_download_is_cut_when_its_rule_would_lead_another_way(rig, stage, change):
    stage.rules({"name": "docs"})
    way = rig.way()
    with way.http.stream("GET", "https://ok.test/endless") as reply:
        stage.rules({"name": "docs", **change})
        with pytest.raises(httpx.TransportError):
            reply.read()
    assert way.end()[-1].reason == "rule docs changed while it was under way"
