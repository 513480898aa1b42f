"""Egress without a container: a loopback port stands for a run's proxy port, so ordinary clients can use it."""

import asyncio
import json
import socket
import ssl
import threading
import time
from itertools import count
from pathlib import Path

import httpx

from reachbox.egress import Egress
from reachbox.egress.proxy import process

_real_command = process.command


def eventually(condition, seconds=10):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.02)
    return found


class Stage:
    """An allowlist, and a proxy whose every name leads to the test's own servers."""

    def __init__(self, folder, secure, plain, ca_file):
        self.folder, self.secure, self.plain, self.ca_file = folder, secure, plain, ca_file
        self.allowlist = folder / "allowlist.yaml"
        self.fault = ()
        self.reset()

    def reset(self):
        self.rules()
        self.resolve()
        self.forget()

    def forget(self):
        (self.folder / "lookups").write_text("")
        self.secure.forget()
        self.plain.forget()

    def command(self):
        *python, main = _real_command()
        return [*python, Path(__file__).with_name("staged_proxy.py"), main, self.folder, *self.fault]

    def rules(self, *rules, **rest):
        """Each rule may reach the test's servers, unless it says otherwise; None takes a default away."""
        defaults = {"host": "ok.test", "addresses": ["127.0.0.1"], "ca_file": str(self.ca_file)}
        rules = [{key: value for key, value in (defaults | rule).items() if value is not None} for rule in rules]
        self.write(json.dumps({"version": 1, "rules": rules, **rest}))

    def write(self, text):
        (self.folder / "next").write_text(text)
        (self.folder / "next").replace(self.allowlist)

    def resolve(self, names=None):
        ports = {443: self.secure.port, 8443: self.secure.port, 80: self.plain.port, 8080: self.plain.port}
        (self.folder / "stage.json").write_text(json.dumps({"names": names or {}, "ports": ports}))

    @property
    def lookups(self):
        return (self.folder / "lookups").read_text().split()

    @property
    def untouched(self):
        return (self.lookups, self.secure.connections, self.plain.connections) == ([], 0, 0)


class Rig:
    def __init__(self, allowlist, **options):
        self.egress = Egress(allowlist, **options)
        self.loop = asyncio.new_event_loop()
        self.thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self.thread.start()
        self._numbers, self._ways = count(), []

    def wait(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result(120)

    def way(self, subject="local", allow=()):
        self._ways.append(self.wait(Way.open(self, f"run-{next(self._numbers)}", subject, allow)))
        return self._ways[-1]

    def close_ways(self):
        while self._ways:
            self._ways.pop().close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close_ways()
        self.wait(self.egress.close())
        self.loop.call_soon_threadsafe(self.loop.stop)
        self.thread.join()
        self.loop.close()


class Way:
    """One run's access, with an httpx client that goes through it."""

    @classmethod
    async def open(cls, rig, run_id, subject, allow):
        self = cls()
        self._rig, self._sockets = rig, []
        self.access = rig.egress.access(run_id, subject, allow)
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=512)
        self.address = self._listener.getsockname()
        self.url = f"http://127.0.0.1:{self.address[1]}"
        rig.loop.add_reader(self._listener, lambda: self.access.accept(self._listener.accept()[0]))
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self.tls.verify_flags |= ssl.VERIFY_X509_STRICT
        if self.access.trust:
            self.tls.load_verify_locations(cadata=self.access.trust.decode("ascii", "ignore"))
        self.http = httpx.Client(proxy=self.url, verify=self.tls, trust_env=False, timeout=60)
        return self

    def connect(self):
        self._sockets.append(socket.create_connection(self.address, timeout=60))
        return self._sockets[-1]

    def tunnel(self, target="ok.test:443"):
        sock = self.connect()
        sock.sendall(f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n\r\n".encode())
        assert sock.recv(4096).startswith(b"HTTP/1.1 200")
        return sock

    def secured(self, target="ok.test:443", name="ok.test"):
        self._sockets.append(self.tls.wrap_socket(self.tunnel(target), server_hostname=name))
        return self._sockets[-1]

    def end(self):
        """End the run, and give its records."""
        return self._rig.wait(self.access.close())

    def verdicts(self):
        return [str(record) for record in self.end()]

    def close(self):
        async def stop_listening():
            self._rig.loop.remove_reader(self._listener)

        self._rig.wait(stop_listening())
        self.end()
        for opened in (self.http, self._listener, *self._sockets):
            opened.close()
