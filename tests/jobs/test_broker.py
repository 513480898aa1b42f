"""What a node sends to its broker, and that a worker starts."""

import asyncio
import socket
import ssl
import sys
import threading
from contextlib import suppress

import pytest
from kombu.exceptions import OperationalError

from reachbox.errors import ConfigError
from tests.jobs.conftest import ended, later
from tests.support.calls import read_tool, until
from tests.support.services import Service, free_port, redis_server, write_certificates

App = pytest.importorskip("reachbox.jobs.cluster.app").App


@pytest.fixture
def listener(tmp_path):
    """A TLS server for the name `localhost`, which keeps what each connection sent first."""
    ca, certificate = write_certificates(tmp_path, ["localhost"])
    tls, heard = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), []
    tls.load_cert_chain(certificate)

    def serve():
        with suppress(OSError):
            while True:
                sock, data = server.accept()[0], b""
                with suppress(OSError), tls.wrap_socket(sock, True) as secured:
                    data = secured.recv(4096)
                heard.append(data)

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve, daemon=True).start()
        yield server.getsockname()[1], ca, heard
        server.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize(
    ("host", "trusted", "sent"), [("localhost", False, False), ("127.0.0.1", True, False), ("localhost", True, True)]
)
async def test_the_password_goes_only_to_a_verified_broker_on_every_connection(listener, host, trusted, sent):
    port, ca, heard = listener
    app = App(f"rediss://:hunter%3B2@{host}:{port}/0" + f"?ssl_ca_certs={ca}" * trusted)

    def as_a_worker_or_listener():
        with app.connection_for_read() as connection:
            connection.clone().ensure_connection(max_retries=0)

    for connect in (lambda: app.send_task("job"), as_a_worker_or_listener, app.control.ping):
        heard.clear()
        with pytest.raises(OperationalError):
            await asyncio.to_thread(connect)
        await until(lambda: heard)
        assert any(b"hunter;2" in data for data in heard) == sent


def test_what_a_worker_says_of_its_connection_holds_no_password_of_a_key():
    connection = App("rediss://localhost?ssl_keyfile=key.pem&ssl_password=hunter2").connection()
    assert "hunter2" not in str(connection.info()) and connection.clone().ssl["ssl_password"] == "hunter2"


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("rediss://:hunter2@localhost?ssl_cert_reqs=none", "always verified"),
        ("rediss://:hunter2@localhost?ssl_cert_reqs=CERT_OPTIONAL", "always verified"),
        ("rediss://:hunter2@localhost?ssl_check_hostname=false", "always verified"),
        ("rediss://:hunter2@localhost?ssl_ca_certs=absent.pem", "absent.pem is no readable PEM"),
        ("rediss://:hunter2@localhost?ssl_ca_cert=ca.pem", "unknown option"),
        ("redis://:hunter2@localhost?ssl_ca_certs=ca.pem", "start it with rediss"),
        ("redis://:hunter2/x@localhost", "percent-encode"),
        ("redis://:12#hunter2@localhost", "percent-encode"),
    ],
)
def test_a_url_that_would_not_be_verified_or_is_misread_is_refused_unquoted(url, message):
    with pytest.raises(ConfigError, match=message) as refused:
        App(url)
    assert "hunter2" not in str(refused.value)


@pytest.mark.slow
async def test_a_job_crosses_a_broker_with_a_private_ca_whatever_celerys_own_variable_says(
    cluster, project, upstream, tmp_path, listener
):
    elsewhere, ca, heard = listener
    port, pem = free_port(), tmp_path / "server.pem"
    options = ["--tls-cert-file", pem, "--tls-key-file", pem, "--tls-auth-clients", "no", "--requirepass", "pw"]
    with redis_server(port, "--port", 0, "--tls-port", port, *options):
        cluster.variables["REACHBOX_BROKER_URL"] = f"rediss://:pw@localhost:{port}/3?ssl_ca_certs={ca}"
        cluster.configure()
        project.declare(upstream.url, read_tool())
        server, _ = await cluster.start("serve", "worker", CELERY_BROKER_URL=f"redis://127.0.0.1:{elsewhere}")
        ana = await cluster.user(server)
        assert (await ended(ana, await later(ana, "get_thing"), 20))["status"] == "succeeded"
        assert heard == []


async def test_a_worker_starts_and_drains_on_a_loop_without_signal_handlers(cluster, tmp_path):
    """Simulates Windows, whose loops raise NotImplementedError from add_signal_handler."""
    code = """
import asyncio, sys
import reachbox.cli, reachbox.cli.worker
class Loop(asyncio.SelectorEventLoop):
    add_signal_handler = asyncio.AbstractEventLoop.add_signal_handler
reachbox.cli.worker.auto_loop_factory = lambda: Loop
reachbox.cli.main()
"""
    cluster.configure()
    command = ["env", *(f"{name}={value}" for name, value in cluster.variables.items()), sys.executable, "-c", code]
    worker = Service([*command, "worker"], "reachbox: working", tmp_path / "log")
    try:
        await asyncio.to_thread(worker.wait)
        worker.process.terminate()
        assert await asyncio.to_thread(worker.process.wait, 30) == 0
    finally:
        worker.kill()
    assert "draining" in worker.log.read_text()
