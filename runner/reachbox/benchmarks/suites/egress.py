"""What egress costs on the native backend, against bare mitmproxy in the same run."""

import json
import os
import re
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

from reachbox.benchmarks import timing
from reachbox.benchmarks.egress_baseline import HOST, bare_mitmproxy, upstream, write_certificates
from reachbox.benchmarks.figures import Figure
from reachbox.egress import Egress
from reachbox.errors import Unavailable
from reachbox.installing.environments import call
from reachbox.sandbox.blocking import Runner

# Fetches SIZE bytes COUNT times on one connection, and prints the seconds that took.
_CLIENT = """
import http.client, os, sys, time
host, port, size, count = sys.argv[1], *map(int, sys.argv[2:])
connection = http.client.HTTPSConnection(os.environ["HTTPS_PROXY"].removeprefix("http://"))
connection.set_tunnel(host, port)
buffer = bytearray(2**18)

def fetch(size):
    connection.request("GET", f"/{size}")
    reply = connection.getresponse()
    assert reply.status == 200, reply.reason
    assert sum(iter(lambda: reply.readinto(buffer), 0)) == size

fetch(1)
start = time.perf_counter()
for _ in range(count):
    fetch(size)
print(time.perf_counter() - start)
"""
_MB = 10**6
_SMALL = 100  # bytes


def measure(quick: bool = False) -> list[Figure]:
    rounds, requests, megabytes, download, runs = (1, 100, 20, 100, 20) if quick else (5, 1500, 200, 1000, 400)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        ca, certificate = write_certificates(folder, [HOST])
        with upstream(certificate) as port, bare_mitmproxy(folder, ca) as (bare_port, bare_ca):
            egress = _allowing(folder, port, ca)
            with Runner("native", egress) as runner, Runner("native") as without:
                ours = partial(_in_container, runner, port)
                bare = partial(_on_host, bare_port, bare_ca, port)
                small = _in_turn(rounds, partial(ours, _SMALL, requests), partial(bare, _SMALL, requests))
                large = _in_turn(rounds, partial(ours, megabytes * _MB, 1), partial(bare, megabytes * _MB, 1))
                ours(download * _MB, 1)
                peak = _peak_mib(egress.proxy_pid)
                hellos = (partial(timing.ms, partial(each.run, "print('hello')")) for each in (runner, without))
                idle, plain = _in_turn(runs, *hellos)
    return [
        _rate("small requests through the proxy", "requests/s", requests, *small),
        _rate("download through the proxy", "MB/s", megabytes, *large),
        Figure(f"proxy's peak memory over a {download} MB download", peak, "MiB", target="< 150", met=peak < 150),
        Figure("run that leaves its egress unused", idle, "ms", plain, "no allowlist", "< 115%", idle < 1.15 * plain),
    ]


def _allowing(folder: Path, port: int, ca: Path) -> Egress:
    rule = {"host": HOST, "ports": [port], "addresses": [HOST], "ca_file": str(ca)}
    (folder / "allowlist.yaml").write_text(json.dumps({"rules": [rule], "budget": {"requests": 10**6}}))
    return Egress(folder / "allowlist.yaml")


def _in_turn(rounds: int, *measures: Callable[[], float]) -> list[float]:
    return [*map(median, timing.in_turn(rounds, *measures))]


def _rate(name: str, unit: str, amount: int, seconds: float, bare_seconds: float) -> Figure:
    ours, bare = amount / seconds, amount / bare_seconds
    return Figure(name, ours, unit, bare, "bare mitmproxy", ">= 90%", ours >= 0.9 * bare)


def _in_container(runner: Runner, port: int, size: int, count: int) -> float:
    result = runner.run(_CLIENT, args=[HOST, str(port), str(size), str(count)], subject="bench", timeout=300)
    if result.exit_code:
        raise Unavailable(f"the egress benchmark's client failed: {result.stderr.strip()[-200:]!r}")
    return float(result.stdout)


def _on_host(proxy_port: int, proxy_ca: Path, port: int, size: int, count: int) -> float:
    variables = {**os.environ, "HTTPS_PROXY": f"{HOST}:{proxy_port}", "SSL_CERT_FILE": str(proxy_ca)}
    return float(call([sys.executable, "-c", _CLIENT, HOST, str(port), str(size), str(count)], env=variables))


def _peak_mib(pid: int | None) -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024
