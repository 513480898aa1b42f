"""The runner's loop never waits for a lock, a file or the proxy, and connections reach the proxy on any host."""

import asyncio
import errno
import fcntl
import os
import signal
import socket
import termios
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from filelock import BaseFileLock, FileLock

from reachbox.config import secrets
from reachbox.egress import log, state
from tests.egress.rig import Rig, eventually


def test_no_lock_is_taken_and_no_secret_is_read_on_the_loop(stage, monkeypatch, tmp_path):
    (tmp_path / "key").write_text("a-secret")
    stage.rules({"inject": {"X-Key": f"${{file:{tmp_path}/key}}"}})
    threads = {"acquire": set(), "_read": set()}
    with Rig(stage.allowlist) as rig:
        for owner, name in (BaseFileLock, "acquire"), (secrets, "_read"):

            def watched(*args, name=name, real=getattr(owner, name), **options):  # noqa: B008
                threads[name].add(threading.current_thread())
                return real(*args, **options)

            monkeypatch.setattr(owner, name, watched)
        way = rig.way()
        assert way.http.get("https://ok.test/").text == "hello"
        assert [*way.end()] == log.decisions()
        assert all(used and rig.thread not in used for used in threads.values())


def test_a_decision_is_logged_although_a_stopped_process_holds_the_lock(rig, stage, monkeypatch):
    monkeypatch.setattr(log, "_LOCK_SECONDS", 0.05, raising=False)
    stage.rules({})
    way = rig.way()
    state.folder().mkdir(parents=True, exist_ok=True)
    with FileLock(state.folder() / "decisions.jsonl.lock"):
        way.http.get("https://ok.test/")
        way.end()
        assert [record.url for record in log.decisions()] == ["https://ok.test/"]


def test_the_loop_goes_on_while_the_proxy_is_slow_to_take_an_order(rig, stage):
    stage.rules({})
    way = rig.way()
    assert way.http.get("https://ok.test/").text == "hello"
    os.kill(pid := rig.egress.proxy_pid, signal.SIGSTOP)
    try:
        stage.rules({}, {"host": "other.test", "paths": ["/" + "x" * 2**20]})  # more than a socket's buffer holds
        eventually(lambda: len(rig.egress.policy.rules) == 2)
        rig.wait(asyncio.sleep(0))
    finally:
        os.kill(pid, signal.SIGCONT)
    assert (rig.way().http.get("https://ok.test/").text, rig.egress.proxy_pid) == ("hello", pid)


@pytest.mark.parametrize("quirk", ["a full buffer", "an early close"])
def test_connections_reach_a_busy_proxy_on_macos(rig, stage, monkeypatch, quirk):
    """Simulated: with bytes still unread, macOS refuses to pass a socket, and loses one that its sender closes."""
    real_send, real_close, passed = socket.send_fds, socket.socket.close, {}

    def unread(channel):
        return fcntl.ioctl(channel, termios.TIOCOUTQ, bytes(4)) != bytes(4)

    def send_fds(channel, buffers, descriptors):
        if descriptors and quirk == "a full buffer" and unread(channel):
            raise OSError(errno.EMSGSIZE, os.strerror(errno.EMSGSIZE))
        passed.update(dict.fromkeys(descriptors, channel))
        return real_send(channel, buffers, descriptors)

    def close(sock):
        if (channel := passed.pop(sock.fileno(), None)) and quirk == "an early close" and unread(channel):
            sock.shutdown(socket.SHUT_RDWR)
        real_close(sock)

    stage.rules({"schemes": ["http"]})
    way = rig.way()
    assert way.http.get("http://ok.test/closing").text == "hello"
    monkeypatch.setattr(socket, "send_fds", send_fds)
    monkeypatch.setattr(socket.socket, "close", close)
    os.kill(pid := rig.egress.proxy_pid, signal.SIGSTOP)
    with ThreadPoolExecutor(4) as pool:
        replies = [pool.submit(way.http.get, "http://ok.test/closing") for _ in range(4)]
        try:
            eventually(lambda: way.access.traffic.in_proxy >= 4 or any(reply.done() for reply in replies))
        finally:
            os.kill(pid, signal.SIGCONT)
        assert [reply.result().text for reply in replies] == ["hello"] * 4
    assert rig.egress.proxy_pid == pid
