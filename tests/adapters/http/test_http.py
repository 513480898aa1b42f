import gzip
import json
import random
from urllib.parse import unquote

import pytest

from tests.support.calls import ANA, BO, read_tool, schema, write_tool


@pytest.fixture
def serve(project, upstream, open_reach):
    """Declares one tool, and gives a function that calls it."""

    async def declare(tool, base="", **connection):
        project.declare(upstream.url + base, tool, **connection)
        reach = await open_reach()
        return lambda caller=ANA, **args: reach.call(tool["name"], args, caller)

    return declare


async def test_arguments_go_where_the_tool_says(serve, upstream):
    request = {"path": "/a/{id}", "query": {"v": 2, "q[x]": "{x}", "opt": "{absent}"}, "headers": {"X-Lang": "{lang}"}}
    params = schema("id", "x", "lang", tags={}, flag={}, absent={}, v={})
    call = await serve(read_tool(request=request, params_schema=params), "/api/", query={"key": "k"})
    await call(id="订 单", x="a&b=c", lang="zh", tags=["p", "q"], flag=True, v=3)
    [seen] = upstream.seen
    assert seen.target.startswith("/api/a/%E8%AE%A2%20%E5%8D%95?")
    assert sorted(seen.query) == [
        ("flag", "true"),
        ("key", "k"),
        ("q[x]", "a&b=c"),
        ("tags", "p"),
        ("tags", "q"),
        ("v", "2"),
    ]
    assert seen.headers["x-lang"] == "zh"


@pytest.mark.parametrize(
    ("request_keys", "body", "kind"),
    [
        ({}, b'{"n":{"a":"b c"}}', "json"),
        ({"body": "n"}, b'{"a":"b c"}', "json"),
        ({"body": "n", "encoding": "form"}, b"a=b%20c", "urlencoded"),
    ],
)
async def test_bodies(request_keys, body, kind, serve, upstream):
    call = await serve(write_tool(request={"method": "post", "path": "/", **request_keys}))
    await call(n={"a": "b c"})
    assert upstream.seen[0].body == body
    assert upstream.seen[0].headers["content-type"].endswith(kind)


async def test_an_argument_cannot_add_a_segment_query_or_header(serve, upstream):
    request = {"path": "/a/{id}/b", "headers": {"X-Note": "{note}"}}
    open_schema = {**schema("id", q={}, note={}), "additionalProperties": True}
    call = await serve(read_tool(request=request, params_schema=open_schema))
    for bad in ("", ".", "..", "%2e%2e", "..;x", "a/b", "a%2Fb", "a\\b", "a\nb", "x" * 20_000):
        assert (await call(id=bad)).error.code == "INVALID_ARGS"
    assert (await call(id="1", note="a\r\nX-Admin: 1")).error.code == "INVALID_ARGS"
    assert (await call(id="1", admin="1")).error.code == "INVALID_ARGS"
    assert upstream.seen == []

    rng = random.Random(3)
    for _ in range(150):
        text = "".join(rng.choices([*"?#&=@:.%; +a订/", "{q}", "%2F", "${env:HOME}"], k=rng.randint(1, 4)))
        if (await call(id=text, q=text)).status == "succeeded":
            path = upstream.seen[-1].target.partition("?")[0]
            assert [unquote(part) for part in path.split("/")] == ["", "a", text, "b"]
            assert upstream.seen[-1].query == [("q", text)]
    assert len(upstream.seen) > 75


async def test_connections_are_reused_but_cookies_redirects_and_proxy_variables_are_not(serve, upstream, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", upstream.url)
    call = await serve(read_tool())
    upstream.answer({}, headers={"Set-Cookie": "session=ana"})
    upstream.answer(status=302, headers={"Location": f"{upstream.url}/elsewhere"})
    await call()
    assert "redirects are not followed" in (await call(BO)).error.message
    assert [(seen.target, seen.headers.get("cookie")) for seen in upstream.seen] == [("/things", None)] * 2
    assert upstream.connections == 1


JSON, GZIP = {"content-type": "application/json"}, {"content-encoding": "gzip"}


@pytest.mark.parametrize(
    ("body", "headers", "data"),
    [
        (b"", JSON, None),
        (b"\xef\xbb\xbf" + b'{"a": 1}', {}, {"a": 1}),
        ("已付款".encode("gbk"), {"content-type": "text/plain; charset=gbk"}, "已付款"),
        (gzip.compress(b'{"a": 1}'), GZIP, {"a": 1}),
    ],
    ids=["empty", "bom", "gbk", "gzip"],
)
async def test_answers_that_are_not_plain_json(body, headers, data, serve, upstream):
    upstream.answer(body, headers=headers)
    reply = await (await serve(read_tool()))()
    assert (reply.status, reply.data) == ("succeeded", data)


@pytest.mark.parametrize(
    ("body", "headers", "code"),
    [
        (b"<html>Sign in</html>", {}, "UPSTREAM_ERROR"),
        (b'{"id": ', JSON, "UPSTREAM_ERROR"),
        (b"[" * 50_000, JSON, "UPSTREAM_ERROR"),
        (b"\x89PNG\xff", {}, "UPSTREAM_ERROR"),
        (b"not gzip", GZIP, "UPSTREAM_ERROR"),
        (gzip.compress(gzip.compress(b"{}")), {"content-encoding": "gzip, gzip"}, "UPSTREAM_ERROR"),
        (b" " * 200_000, JSON, "RESULT_TOO_LARGE"),
        (gzip.compress(b" " * 5_000_000), GZIP, "RESULT_TOO_LARGE"),
    ],
    ids=["html", "cut", "deep", "binary", "damaged", "stacked", "large", "inflated"],
)
async def test_an_unusable_answer_fails_a_read_but_never_hides_a_write(
    body, headers, code, project, upstream, open_reach
):
    listed = {"result": {"fields": ["id"]}}
    project.declare(upstream.url, read_tool(**listed), write_tool(**listed), max_response="100k")
    reach = await open_reach()
    upstream.answer(body, headers=headers, times=2)
    read, write = await reach.call("get_thing", {}, ANA), await reach.call("put_thing", {}, ANA)
    assert (read.status, read.error.code, read.data) == ("failed", code, None)
    assert (write.status, write.error.code, write.data) == ("succeeded", "RESULT_WITHHELD", None)


async def test_an_error_carries_the_upstreams_sentence_but_no_stack(serve, upstream):
    call = await serve(read_tool())
    upstream.answer({"error": {"message": "amount is too high"}}, 422)
    upstream.answer({"message": 'Traceback: File "app.py", line 3'}, 400)
    upstream.answer({"message": "at db.internal"}, 500)
    told, stack, broken = [(await call()).error for _ in range(3)]
    assert (told.code, told.message.endswith("amount is too high")) == ("INVALID_ARGS", True)
    assert stack.message == "the upstream answered 400 Bad Request"
    assert (broken.message, broken.retryable) == ("the upstream answered 500 Internal Server Error", True)


async def test_the_clients_own_timeout_ends_an_attempt(serve, upstream):
    upstream.answer(delay=3)
    error = (await (await serve(read_tool(), timeout_s=0.1))()).error
    assert (error.code, error.message) == ("UPSTREAM_TIMEOUT", "the upstream did not answer in time")


async def test_money_keeps_more_digits_than_a_float(serve, upstream):
    upstream.answer(b'{"total": 12345678901234567.89, "weight": 1.5}')
    reply = await (await serve(read_tool(result={"money": {"total": {"currency": "USD", "minor": 0}}})))()
    assert reply.data == {"total": {"amount": "12345678901234567.89", "currency": "USD"}, "weight": 1.5}


@pytest.mark.parametrize(
    ("paging", "pages", "queries"),
    [
        (
            {"items": "rows", "next": "more", "param": "after"},
            [{"rows": [1, 2], "more": "c&1"}, {"rows": [3]}],
            ["", "after=c%261"],
        ),
        ({"items": "rows", "next": "more"}, [{"rows": [1, 2], "more": "/things?p=2"}, {"rows": [3]}], ["", "p=2"]),
        ({"param": "page"}, [[1, 2], [3], []], ["page=1", "page=2", "page=3"]),
        ({"param": "skip", "by": "offset"}, [[1, 2], [3], []], ["skip=0", "skip=2", "skip=3"]),
        ({}, [[1, 2], [3]], ["", "linked"]),
    ],
)
async def test_pages_are_gathered(paging, pages, queries, serve, upstream):
    for page in pages:
        upstream.answer(page, headers={"Link": '<?linked>; rel="next"'} if page is pages[0] else {})
    reply = await (await serve(read_tool(request={"path": "/things", "paging": paging})))()
    assert reply.data == {"items": [1, 2, 3], "total": 3, "cursor": None}
    assert [seen.target.partition("?")[2] for seen in upstream.seen] == queries


async def test_paging_stays_on_its_origin_and_never_passes_part_for_the_whole(serve, upstream):
    call = await serve(read_tool(request={"path": "/things", "paging": {"max_pages": 3}}), max_response="1k")
    upstream.answer([1], headers={"Link": f'<{upstream.url.replace("127.0.0.1", "localhost")}/x>; rel="next"'})
    assert "another origin" in (await call()).error.message
    assert len(upstream.seen) == 1
    for page, times in (([1], 3), (json.dumps(["x" * 600]).encode(), 2)):
        upstream.answer(page, headers={"Link": '</things>; rel="next"'}, times=times)
        assert (await call()).error.code == "RESULT_TOO_LARGE"
