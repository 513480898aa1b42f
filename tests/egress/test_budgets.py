"""What one run may use, and what it can make the runner hold."""

import socket

import httpx
import psutil
import pytest

from reachbox.egress import dispatcher, log, traffic
from tests.egress.rig import eventually
from tests.egress.upstream import raw_reply


def test_requests_are_counted_for_each_run(rig, stage):
    stage.rules({}, budget={"requests": 2})
    for way in rig.way(), rig.way():
        assert [way.http.get("https://ok.test/").status_code for _ in range(3)] == [200, 200, 403]
        assert way.end()[-1].reason == "it would exceed the run's budget of 2 requests"


def test_an_upload_over_the_budget_does_not_start(rig, stage):
    stage.rules({"methods": ["POST"]}, budget={"sent": "1k"})
    assert "1,024 bytes sent" in rig.way().http.post("https://ok.test/", content=b"x" * 2000).text
    assert stage.untouched


def test_an_upload_of_unknown_length_stops_at_the_budget(rig, stage):
    stage.rules({"methods": ["POST"]}, budget={"sent": "100k"})
    assert "bytes sent" in rig.way().http.post("https://ok.test/", content=iter([b"x" * 2**14] * 20)).text
    assert stage.secure.requests == []


def test_urls_and_headers_count_as_sent(rig, stage):
    stage.rules({}, budget={"sent": "3k"})
    way = rig.way()
    assert [way.http.get("https://ok.test/?" + "x" * 2000).status_code for _ in range(2)] == [200, 403]


def test_a_download_known_to_be_over_the_budget_is_refused_with_the_reason(rig, stage):
    stage.rules({}, budget={"received": "100k"})
    assert "102,400 bytes received" in rig.way().http.get("https://ok.test/sized?bytes=200000").text


@pytest.mark.parametrize("kind", ["chunked", "unframed"])
def test_a_download_cut_at_the_budget_never_looks_whole(rig, stage, kind):
    stage.rules({}, budget={"received": "1m"})
    way, url = rig.way(), f"https://ok.test/{kind}?bytes={2**16 * 10}"
    assert len(way.http.get(url).content) == 2**16 * 10
    with pytest.raises(httpx.TransportError):
        way.http.get(url)
    assert "bytes received" in way.end()[-1].reason


def test_a_download_is_streamed_not_held(rig, stage):
    stage.rules({})
    way, size = rig.way(), 2**27
    way.http.get("https://ok.test/")
    proxy = psutil.Process(rig.egress.proxy_pid)
    before = proxy.memory_info().rss
    with way.http.stream("GET", f"https://ok.test/chunked?bytes={size}") as reply:
        readings = [(len(chunk), proxy.memory_info().rss) for chunk in reply.iter_bytes(2**22)]
    assert sum(length for length, _ in readings) == size
    assert max(rss for _, rss in readings) - before < size / 2


def test_an_upload_is_not_held_while_its_upstream_is_slow_to_answer(rig, stage):
    with socket.create_server(("127.0.0.1", 0)) as silent:  # it never shakes hands
        port = silent.getsockname()[1]
        stage.rules({"methods": ["POST"], "ports": [port]}, budget={"sent": "1g"})
        sock = rig.way().secured(f"ok.test:{port}")
        sock.sendall(b"POST / HTTP/1.1\r\nHost: ok.test:%d\r\nContent-Length: %d\r\n\r\n" % (port, 2**26))
        sock.settimeout(1)
        with pytest.raises(TimeoutError):
            sock.sendall(bytes(2**26))


def test_open_connections_are_bounded_for_each_run(rig, stage, monkeypatch):
    monkeypatch.setattr(dispatcher, "MAX_CONNECTIONS", 3)
    stage.rules({})
    way = rig.way()
    tunnels = [way.tunnel() for _ in range(3)]
    assert b"3 connections open" in raw_reply(way.connect())
    assert rig.way().http.get("https://ok.test/").text == "hello"
    for sock in tunnels:
        sock.close()
    eventually(lambda: way.access.traffic.in_proxy == 0)
    assert way.http.get("https://ok.test/").text == "hello"


def test_records_are_bounded_and_denials_cannot_flood_the_log(rig, stage, monkeypatch):
    monkeypatch.setattr(traffic, "MAX_RECORDS", 2)
    stage.rules({})
    way = rig.way()
    for method in ["GET"] * 3 + ["POST"] * 5:
        way.http.request(method, "https://ok.test/")
    assert [(record.allowed, record.omitted) for record in way.end()] == [(True, 0), (True, 1), (False, 0), (False, 3)]
    assert [record.allowed for record in log.decisions()] == [True] * 3 + [False] * 2
