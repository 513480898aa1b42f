"""What a spec does not state outright: which parameters are not the model's, and which reads act."""

import uuid

import pytest

from tests.openapi.conftest import body, one, spec
from tests.openapi.test_importing import tools_of

BEARER = {"securitySchemes": {"oauth": {"type": "http", "scheme": "bearer"}}}


def parameter(name, place="query", **keys):
    return {"name": name, "in": place, "schema": {"type": "string"}, **keys}


def warnings(report):
    return "\n".join(line for line in report.lines() if line.startswith("warning: "))


async def test_arguments_that_differ_only_in_signs_can_be_told_apart(imported):
    names = ("DateSent", "DateSent<", "DateSent>", "名称", "价格")
    send = await imported(spec(one(parameters=[parameter(name, description="Filter.") for name in names])))
    properties = send.tools["it"].params["properties"]
    assert list(properties)[:3] == ["DateSent", "date_sent_less_than", "date_sent_greater_than"]
    assert all(name in part["description"] for name, part in list(zip(names, properties.values(), strict=True))[1:])
    assert (await send(date_sent_less_than="1", date_sent_greater_than="0")).query == [
        ("DateSent<", "1"),
        ("DateSent>", "0"),
    ]


@pytest.mark.parametrize("header", ["PayPal-Request-Id", "Idempotency-Key", "X-Idempotency-Key"])
async def test_an_idempotency_header_is_the_connections(imported, header):
    keyed = [parameter(header, "header", required=True)]
    send = await imported(spec({**one("put", parameters=keyed), "/y": {"post": {}}}))
    assert send.tools["it"].params["properties"] == {}
    assert uuid.UUID((await send()).headers[header.lower()])
    assert header.lower() not in (await send("post_y")).headers


async def test_a_parameter_that_is_a_credential_is_the_connections(imported, monkeypatch):
    for name in ("TOKEN", "AUTHORIZATION", "API_KEY"):
        monkeypatch.setenv(f"API_{name}", f"my-{name}")
    ours = [parameter("token"), parameter("Authorization", "header"), parameter("X-API-Key", "header")]
    theirs = [parameter("token", description="The next page."), parameter("page_token"), parameter("key")]
    send = await imported(spec({**one(parameters=ours), "/y/{api_key}": {"get": {"parameters": theirs}}}))
    seen = await send()
    assert send.tools["it"].params["properties"] == {}
    assert seen.query == [("token", "my-TOKEN")]
    assert (seen.headers["authorization"], seen.headers["x-api-key"]) == ("my-AUTHORIZATION", "my-API_KEY")
    assert set(send.tools["get_y_by_api_key"].params["properties"]) == {"api_key", "token", "page_token", "key"}
    assert "it: the parameter token is taken for a credential" in warnings(send.report)


def test_a_token_that_the_connection_already_sends_is_not_asked_for(run_import):
    fields = {"token": {"description": "Authentication token."}, "text": {}}
    posted = body({"type": "object", "properties": fields, "required": ["token"]}, "application/x-www-form-urlencoded")
    given = spec(one("post", parameters=[parameter("token", "header")], requestBody=posted), **BEARER)
    report = run_import({**given, "security": [{"oauth": []}]})
    assert list(tools_of(report)[0]["params_schema"]["properties"]) == ["text"]
    assert [each.variable for (draft,) in report.files.values() for each in draft.credentials] == ["API_OAUTH"]


def test_what_may_surprise_is_warned_of(run_import):
    assert "no security scheme" in warnings(run_import(spec(one())))
    assert warnings(run_import(spec(one()), auth=False, force=True)) == ""
    given = {**spec(one(requestBody=body({}, required=False)), **BEARER), "security": [{"oauth": []}]}
    said = warnings(run_import(given, base_url="http://api.example", force=True))
    assert "unencrypted" in said and "optional body is left out" in said


@pytest.mark.parametrize(("path", "keys"), [("/c/{path}", {"x-multi-segment": True}), ("/c/{path+}", {})])
async def test_a_parameter_of_several_segments_takes_slashes_but_no_dots(imported, path, keys):
    send = await imported(spec(one(path=path, parameters=[parameter("path", "path", **keys)])))
    assert (await send(path="src/main.py")).target == "/c/src/main.py"
    assert (await send(path="src/../../admin")).code == "INVALID_ARGS"


@pytest.mark.parametrize(
    ("effect", "path", "name", "summary"),
    [
        ("write", "/files.remote.share", "files_remote_share", None),
        ("write", "/x", "files.remote.share", None),
        ("write", "/dialog.open", None, None),
        ("write", "/workflows.stepFailed", "workflows_stepFailed", None),
        ("write", "/orders/{id}/refund.json", None, None),
        ("write", "/v1/{name}:archive", None, None),
        ("write", "/x", "mergeBranches", None),
        ("write", "/x", "thing", "Deletes the thing."),
        ("read", "/files.remote.info", "files_remote_info", None),
        ("read", "/conversations.replies", None, None),
        ("read", "/chat.getPermalink", None, None),
        ("read", "/orders/{id}/refund", "getRefund", None),
        ("read", "/orders/{id}/refund", None, "Returns the order's refund."),
        ("read", "/Messages/{Sid}.json", "FetchMessage", None),
        ("read", "/feed.xml", None, None),
        ("read", "/shares", "share_list", None),
        ("read", "/x", "colours", "Sets of colours"),
    ],
)
def test_a_get_that_may_act_needs_approval(run_import, effect, path, name, summary):
    [tool] = tools_of(run_import(spec(one(path=path, operationId=name, summary=summary))))
    assert tool["effect"] == effect
