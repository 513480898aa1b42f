from base64 import b64encode

import pytest

from reachbox import Caller
from tests.adapters.manual import example
from tests.adapters.rigs import declare, note_tool, refusal
from tests.support.calls import ANA

standard = pytest.importorskip("standardwebhooks")

KEY = b"0123456789abcdef01234567"
WHSEC = f"whsec_{b64encode(KEY).decode()}"


@pytest.mark.parametrize("secret", [WHSEC, KEY.decode()])
async def test_a_standard_library_verifies_the_manuals_event(upstream, project, open_reach, monkeypatch, secret):
    monkeypatch.setenv("HOOK_URL", f"{upstream.url}/hooks/crm/")
    monkeypatch.setenv("HOOK_SECRET", secret)
    (project.tools / "hooks.yaml").write_text(example("Webhook", "yaml"))
    reply = await (await open_reach()).call("announce_refund", {"order_id": "单1"}, Caller("ana", {"crm:notify"}))
    (seen,) = upstream.seen
    event = standard.Webhook(WHSEC).verify(seen.body, seen.headers)
    assert event == {"type": "order.refunded", "data": {"order_id": "单1"}}
    sent_key = seen.headers["webhook-id"]
    assert (seen.target, sent_key.replace("-", "")) == ("/hooks/crm/", reply.key)
    assert reply.data == {"id": sent_key, "answer": {"ok": True}}
    with pytest.raises(standard.WebhookVerificationError):
        standard.Webhook(WHSEC).verify(seen.body.replace(b"1", b"2"), seen.headers)


async def test_a_receiver_that_deduplicates_gets_the_same_event_again(upstream, project, open_reach):
    connection = {"type": "webhook", "base_url": upstream.url, "secret": WHSEC, "idempotency_header": "Webhook-Id"}
    declare(project, connection, note_tool({"event": "note.added"}, max_retry=1))
    upstream.answer(status=503)
    assert (await (await open_reach()).call("add_note", {"text": "a"}, ANA)).status == "succeeded"
    first, second = upstream.seen
    assert (first.body, first.headers["webhook-id"]) == (second.body, second.headers["webhook-id"])


def test_a_guessable_secret_is_refused(project):
    declare(project, {"type": "webhook", "base_url": "http://127.0.0.1", "secret": "short"})
    assert "at least 16 bytes" in refusal(project)
