"""Servers and a browser of the tests' own. A conftest gets them by `from tests.support.services import *`."""

import contextlib
import getpass
import os
import shutil
import tempfile
import uuid

import pytest

from reachbox.benchmarks.egress_baseline import write_certificates as write_certificates
from reachbox.benchmarks.processes import LOOPBACK, Service, free_port

__all__ = ["_mariadb", "_redis", "browser", "chromium", "mariadb_url", "page", "redis_url"]

# Without these, Chromium calls its maker's hosts at every start.
CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
]


def program(name):
    """Its path, or a skip."""
    return shutil.which(name) or shutil.which(name, path="/usr/sbin") or pytest.skip(f"{name} is not installed")


@contextlib.contextmanager
def serving(command, port, **options):
    """Runs `command` for the length of the block, which starts once it listens on `port` of loopback."""
    with Service.running(command, (LOOPBACK, port), **options) as service:
        yield service.process


def redis_server(port, *words):
    """A Redis that keeps nothing, for `with`. Tests that stop or configure one start their own."""
    return serving([program("redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", "", *words], port)


@pytest.fixture(scope="session")
def _redis():
    with redis_server(port := free_port()):
        yield f"redis://127.0.0.1:{port}/0"


@pytest.fixture
def redis_url(_redis):
    """The URL of an empty Redis."""
    with pytest.importorskip("redis").Redis.from_url(_redis) as client:
        client.flushall()
    return _redis


@pytest.fixture(scope="session")
def _mariadb():
    pymysql, port = pytest.importorskip("pymysql"), free_port()
    with tempfile.TemporaryDirectory() as folder:
        options = ["--no-defaults", f"--datadir={folder}", f"--user={getpass.getuser()}", "--innodb-log-file-size=4M"]
        options += ["--bind-address=127.0.0.1", f"--port={port}", f"--socket={folder}/socket", "--skip-name-resolve"]
        # With no grant tables it admits any user and password, and needs no slow installation.
        with (
            serving([program("mariadbd"), *options, "--skip-grant-tables"], port),
            pymysql.connect(host="127.0.0.1", port=port, user="test", autocommit=True) as admin,
        ):
            yield admin


@pytest.fixture
def mariadb_url(_mariadb):
    """The URL of an empty MariaDB database."""
    name = f"test_{uuid.uuid4().hex}"
    _mariadb.query(f"CREATE DATABASE {name} CHARACTER SET utf8mb4")
    return f"mariadb://test@127.0.0.1:{_mariadb.port}/{name}"


@pytest.fixture(scope="session")
def chromium():
    """Keywords for Playwright's `chromium.launch`, sync or async."""
    pytest.importorskip("playwright")
    return {"executable_path": program("chromium"), "args": CHROMIUM_FLAGS, "chromium_sandbox": os.geteuid() != 0}


@pytest.fixture
async def browser(chromium):
    from playwright.async_api import async_playwright

    async with async_playwright() as playwright, await playwright.chromium.launch(**chromium) as launched:
        yield launched


@pytest.fixture
async def page(browser):
    """A page of Playwright's async API, in a new headless Chromium."""
    return await browser.new_page()
