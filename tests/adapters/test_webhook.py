from base64 import b64encode

from tests.adapters.rigs import declare, note_tool, refusal
from tests.support.calls import ANA

KEY = b"0123456789abcdef01234567"
WHSEC = f"whsec_{b64encode(KEY).decode()}"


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
