"""What an HTTP answer says of a write, and what of it reaches the model and the trace."""

import pytest

from tests.adapters.rigs import declare, outcome, refusal
from tests.support.calls import ANA, read_tool, schema, write_tool

UNKNOWN, DONE = ("unknown", "OUTCOME_UNKNOWN"), ("succeeded", None)
PAGE = b"\n<!DOCTYPE html><title>Sign in</title>"


@pytest.fixture
def opened(project, upstream, open_reach):
    async def declared(*tools, **connection):
        project.declare(upstream.url, *(tools or (write_tool(), read_tool())), breaker={"failures": 99}, **connection)
        return await open_reach()

    return declared


async def test_only_a_status_that_proves_a_refusal_frees_a_write(opened, upstream):
    reach = await opened()
    for n, status in enumerate((499, 460, 406, 424, 207, 400, 402, 404, 409, 422)):
        upstream.answer({}, status)
        assert (await reach.call("put_thing", {"n": n}, ANA)).status == ("unknown" if n < 5 else "failed"), status


async def test_a_conflict_over_a_key_is_unknown_and_is_not_sent_again(opened, upstream):
    reach = await opened(idempotency_header="Idempotency-Key")
    upstream.answer({"message": "a request with this key is in progress"}, 409, times=2)
    assert [outcome(await reach.call("put_thing", {}, ANA)) for _ in range(2)] == [UNKNOWN] * 2
    assert len(upstream.seen) == 1
    assert outcome(await reach.call("get_thing", {}, ANA)) == ("failed", "CONFLICT")


async def test_a_success_that_reports_a_failure_is_not_one(opened, upstream):
    reach = await opened()
    bodies = [
        {"ok": False, "error": "channel_not_found"},
        {"success": False},
        {"Success": "false"},
        {"data": {"refund": None}, "errors": [{"message": "card expired"}]},
        {"errors": [{"message": "timed out"}]},
        {"data": {"refundCreate": {"refund": None, "userErrors": [{"message": "too much"}]}}},
        {"jsonrpc": "2.0", "id": 1, "error": {"code": -32000, "message": "no"}},
        {"errcode": 40001, "errmsg": "bad token"},
        {"id": "p1", "status": "failed"},
        {"errors": True, "items": []},
        [{"success": True}, {"success": False}],
    ]
    replies = []
    for n, body in enumerate(bodies):
        upstream.answer(body)
        replies.append(await reach.call("put_thing", {"n": n}, ANA))
        assert outcome(replies[-1]) == outcome(await reach.call("put_thing", {"n": n}, ANA)) == UNKNOWN, body
    assert len(upstream.seen) == len(bodies)
    for n, said in ((0, "channel_not_found"), (3, "card expired"), (5, "too much")):
        assert said in replies[n].error.message
    upstream.answer(PAGE, headers={"content-type": "text/html"})
    assert outcome(await reach.call("put_thing", {}, ANA)) == UNKNOWN
    upstream.answer({"errors": [{"message": "no field x", "extensions": {"code": "GRAPHQL_VALIDATION_FAILED"}}]})
    assert outcome(await reach.call("put_thing", {"n": "typo"}, ANA)) == ("failed", "INVALID_ARGS")


async def test_a_plain_success_stays_one(opened, upstream):
    reach = await opened(write_tool(), write_tool("put_sure", receipt="id"))
    bodies = [
        {"success": True, "errors": [], "error": None},
        {"errcode": 0, "errmsg": "ok"},
        {"error": {"code": "ok", "message": ""}},
        {"error_code": "ERROR_CODE_UNSPECIFIED"},
        {"id": 1, "last_run": {"ok": False}},
        [{"status": "failed"}, {"error": "disk full"}],
    ]
    for n, body in enumerate(bodies):
        upstream.answer(body)
        assert outcome(await reach.call("put_thing", {"n": n}, ANA)) == DONE, body
    upstream.answer({"id": 7, "status": "failed"}, times=2)
    assert outcome(await reach.call("put_thing", {"n": {"status": "failed"}}, ANA)) == DONE  # as it was sent
    assert outcome(await reach.call("put_sure", {}, ANA)) == DONE


async def test_a_write_that_is_only_accepted_says_so_again_on_a_replay(opened, upstream):
    reach = await opened()
    upstream.answer({"job": 1}, 202)
    for _ in range(2):
        reply = await reach.call("put_thing", {}, ANA)
        assert reply.status == "succeeded"
        assert "only accepted" in " ".join(reply.notes)


async def test_a_webhooks_receiver_is_judged_alike(project, upstream, open_reach):
    connection = {"type": "webhook", "base_url": upstream.url, "secret": "0123456789abcdef"}
    declare(project, connection, write_tool(request={"event": "thing.put"}))
    reach = await open_reach()
    upstream.answer({"ok": False})
    upstream.answer(b"", 202)
    assert outcome(await reach.call("put_thing", {"n": 1}, ANA)) == UNKNOWN
    assert "only accepted" in (await reach.call("put_thing", {"n": 2}, ANA)).notes[0]


async def test_a_read_does_not_hide_what_its_fields_leave_out(opened, upstream):
    tools = (
        read_tool(),
        read_tool("at", result={"at": "data"}),
        read_tool("some", result={"fields": ["id", "who.name"]}),
    )
    reach = await opened(*tools)

    async def read(name, body, **keys):
        upstream.answer(body, **keys)
        reply = await reach.call(name, {}, ANA)
        return reply.status, reply.data, " ".join(reply.notes)

    assert await read("get_thing", {"ok": False}) == ("succeeded", {"ok": False}, "")
    assert (await read("some", {"ok": False, "error": "ratelimited"}))[0] == "failed"
    assert (await read("at", {"data": {"order": None}, "errors": [{"message": "down"}]}))[0] == "failed"
    assert "incomplete" in (await read("at", {"data": {"a": 1, "b": None}, "errors": [{"message": "down"}]}))[2]
    assert "none of the fields" in (await read("some", {"ID": 1}))[2]
    assert "plain value for who" in (await read("some", {"id": 1, "who": "cus_1"}))[2]
    assert "further pages" in (await read("at", {"data": [1], "has_more": True}))[2]
    assert "further pages" in (await read("get_thing", [1], headers={"Link": '</things?page=2>; rel="next"'}))[2]
    assert "only a part" in (await read("get_thing", b"abc", status=206))[2]
    assert (await read("at", {"data": [1], "has_more": False, "next": None}))[2] == ""
    assert (await read("get_thing", b"1.10", headers={"content-type": "text/plain"}))[1] == "1.10"


@pytest.mark.parametrize("status", [500, 401, 403])
async def test_an_errors_body_is_in_the_trace_redacted_and_not_in_the_reply(opened, upstream, status):
    reach = await opened(headers={"Authorization": "Bearer written-in-the-file"})
    upstream.answer({"message": "replica lag", "saw": "written-in-the-file", "password": "hunter2"}, status)
    upstream.answer(b"<h1>Gateway \xff down</h1>", status)
    for name, said in (("put_thing", "replica lag"), ("get_thing", "Gateway")):
        reply = await reach.call(name, {}, ANA)
        (record,) = await reach.audit.search(trace_id=reply.trace_id)
        assert said in repr(record.hops)
        assert said not in repr(reply)
        assert "written-in" not in repr(record) and "hunter2" not in repr(record)


@pytest.mark.parametrize("status", [404, 400])
async def test_a_tool_can_say_how_counted_pages_end(opened, upstream, status):
    def paged(name, **keys):
        return read_tool(name, request={"path": "/", "paging": {"param": "page", **keys}})

    reach = await opened(paged("ends", end_status=[status]), paged("plain"))
    for _ in range(2):
        upstream.answer([1, 2])
        upstream.answer([3])
        upstream.answer({"detail": "Invalid page."}, status)
    assert (await reach.call("ends", {}, ANA)).data["items"] == [1, 2, 3]
    assert "end_status" in (await reach.call("plain", {}, ANA)).error.message
    upstream.answer({}, status)
    assert (await reach.call("ends", {}, ANA)).status == "failed"  # on the first page it is an error


async def test_a_page_that_reports_a_failure_does_not_end_a_list(opened, upstream):
    reach = await opened(read_tool(request={"path": "/", "paging": {"param": "page", "items": "rows"}}))
    upstream.answer({"ok": True, "rows": [1]})
    upstream.answer({"ok": False, "rows": []})
    assert outcome(await reach.call("get_thing", {}, ANA)) == ("failed", "UPSTREAM_ERROR")


@pytest.mark.parametrize(
    ("paging", "said"), [({"end_status": [404]}, "counted pages"), ({"param": "p", "end_status": [429]}, "429")]
)
def test_an_end_that_could_cut_a_list_short_is_refused(project, paging, said):
    project.declare("http://127.0.0.1", read_tool(request={"path": "/", "paging": paging}))
    assert said in refusal(project)


async def test_an_argument_with_the_path_style_stays_below_its_place(opened, upstream):
    request = {"path": "/files/{file}", "styles": {"file": "path"}}
    reach = await opened(read_tool(request=request, params_schema=schema("file")))
    for bad in ("a/../b", "..", "a/%2e%2e/b", "a/./b", "/a", "a//b", "a/", "a%2Fb", "a\\b", "a/..;x/b"):
        assert outcome(await reach.call("get_thing", {"file": bad}, ANA)) == ("failed", "INVALID_ARGS"), bad
    await reach.call("get_thing", {"file": "src/a b?#.py"}, ANA)
    assert upstream.seen[-1].target == "/files/src/a%20b%3F%23.py"


async def test_a_number_keeps_the_digits_that_a_float_would_lose(opened, upstream):
    upstream.answer(b"[1.000000000000000001, 0.10000000000000001, 2.50000000000000000000, 1.2345678901234567e-100]")
    reply = await (await opened()).call("get_thing", {}, ANA)
    assert reply.data["items"] == ["1.000000000000000001", 0.1, 2.5, 1.2345678901234567e-100]


async def test_a_key_typed_as_a_query_parameter_is_hidden_where_it_is_echoed(project, upstream, open_reach):
    project.declare(
        upstream.url, read_tool(), query={"appid": "typed-key", "routing_key": "paging-key", "spaceKey": "ENGINEERING"}
    )
    upstream.answer({"asked": "appid=typed-key&spaceKey=ENGINEERING", "route": "paging-key"})
    reply = await (await open_reach()).call("get_thing", {}, ANA)
    assert reply.data == {"asked": "appid=[redacted]&spaceKey=ENGINEERING", "route": "[redacted]"}
