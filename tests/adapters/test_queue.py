import pytest

from tests.adapters.rigs import declare, note_tool, refusal
from tests.support.calls import ANA
from tests.support.services import free_port, redis_server

kombu = pytest.importorskip("kombu")


async def test_a_brokers_certificate_is_verified(certificates, project, open_reach):
    (ca, pem), port = certificates, free_port()
    tls = ["--port", 0, "--tls-port", port, "--tls-cert-file", pem, "--tls-key-file", pem, "--tls-auth-clients", "no"]
    with redis_server(port, *tls):
        for query, status in (("", "failed"), (f"?ssl_ca_certs={ca}", "succeeded")):
            declare(project, {"type": "queue", "url": f"rediss://127.0.0.1:{port}/0{query}"}, note_tool({"queue": "q"}))
            assert (await (await open_reach()).call("add_note", {"text": "a"}, ANA)).status == status


@pytest.mark.parametrize(
    ("url", "queue", "said"),
    [("memory://", "q", "must look like"), ("redis://:a/b@h", "q", "url"), ("redis://h", "{text}", "request.queue")],
)
def test_a_wrong_broker_or_queue_is_refused(project, url, queue, said):
    declare(project, {"type": "queue", "url": url}, note_tool({"queue": queue}))
    assert said in refusal(project)


def test_a_url_that_cannot_be_read_is_not_quoted(project):
    declare(project, {"type": "queue", "url": "redis://:a[hunter22]b@h"})
    assert "percent-encode" in refusal(project)
    assert "hunter22" not in refusal(project)
