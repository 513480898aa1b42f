"""Names, effects, what is skipped, and the files that are written."""

import copy
import json
import random
import re

import pytest

from reachbox import ConfigError, Reach
from reachbox.config.yaml import Document
from reachbox.errors import BadRequest
from tests.openapi.conftest import LIBRARY, body, one, ref, spec
from tests.support.calls import read_tool


def tools_of(report):
    return [tool for path in report.files for tool in Document.read(path).data["tools"]]


def test_every_tool_of_a_large_import_can_be_listed(cli, run_import):
    run_import(spec({f"/p{n}": {"get": {}} for n in range(20)}))
    for words in (["list", "--json"], ["export", "--all"]):
        assert len(json.loads(cli("tools", *words, "--domain", "api").stdout)) == 20


def test_the_command_fails_when_nothing_fits(cli, project, tmp_path):
    (tmp_path / "a.json").write_text(json.dumps({**spec(one(path="/\x1b[2J")), "servers": [{"url": "/v3"}]}))
    done = cli("tools", "import-openapi", tmp_path / "a.json")
    assert (done.returncode, list(project.tools.iterdir())) == (1, [])
    assert "skipped GET /\\x1b[2J: the spec names no server with a full address (/v3); pass --base-url" in done.stdout


@pytest.mark.parametrize(
    ("method", "path", "name", "effect", "mode"),
    [
        ("get", "/x", "getStartTime", "read", None),
        ("head", "/settings", None, "read", None),
        ("get", "/x", "userSignOut", "write", "key"),
        ("get", "/x/delete/{id}", None, "write", "key"),
        ("post", "/x", "searchBooks", "write", "key"),
        ("patch", "/x", None, "write", "key"),
        ("put", "/x", None, "write", "natural"),
        ("post", "/x", "send_mail", "external", "key"),
    ],
)
def test_effects_are_cautious(method, path, name, effect, mode, run_import):
    [tool] = tools_of(run_import(spec(one(method, path, operationId=name))))
    assert (tool["effect"], tool.get("idempotency", {}).get("mode")) == (effect, mode)
    assert (tool.get("reversible", False), tool.get("max_retry", 0)) == (False, effect == "read")


def test_what_an_approver_and_the_audit_see(run_import):
    tools = {tool["name"]: tool for tool in tools_of(run_import(LIBRARY))}
    assert tools["replace_book"]["impact"] == "Replace a book. Sends PUT /books/{id}"
    assert tools["member_login"]["redact"] == ["pin"]
    assert "deprecated" in tools["delete_books_by_id"]["avoid_when"]


def test_names_are_short_and_distinct(run_import, project):
    project.declare("https://api.example", read_tool("get_thing"))
    ids = ["getHTTPStatus", "get-http-status", "Get HTTP status", "readResult", "getThing", "查询", "créerLivre"]
    ids += ["a" * 70 + "1", "a" * 70 + "2"]
    report = run_import(spec({f"/p{n}": {"get": {"operationId": name}} for n, name in enumerate(ids)}))
    *names, first_long, second_long = (tool["name"] for tool in tools_of(report))
    assert names == [
        "get_http_status",
        "api_get_http_status",
        "get_http_status_get_p2",
        "api_read_result",
        "api_get_thing",
        "get_p5",
        "creer_livre",
    ]
    assert first_long != second_long
    assert {first_long, second_long} < Reach.load().registry.catalogue.tools.keys()


def doubling(levels):
    """Each level holds the one below twice."""
    below = {f"S{n}": {"properties": {"a": ref(f"S{n + 1}"), "b": ref(f"S{n + 1}")}} for n in range(levels)}
    return {**below, f"S{levels}": {"type": "string"}}


def test_shared_schemas_are_written_once(run_import):
    [tool] = tools_of(run_import(spec(one("post", requestBody=body(ref("S0"))), schemas=doubling(300))))
    assert len(json.dumps(tool)) < 40_000


SKIPPED = [
    (one("trace"), "TRACE is not a method"),
    (one("gett"), "gett is not a method"),
    ({"x": {"get": {}}}, "must start with /"),
    ({"/x": {"$ref": "paths.yaml#/x"}}, "nothing is fetched"),
    (one(path="/../admin"), "must start with / and hold no"),
    (one(requestBody=body({})), "a GET request cannot have"),
    (one("post", requestBody=body({"$ref": "https://api.example/a.json"})), "nothing is fetched"),
    (one("post", requestBody=body(ref("Missing"))), "Missing points to nothing"),
    (one("post", requestBody=body(ref("Loop"))), "Loop is defined only by itself"),
    (one("post", requestBody=body(ref("S0"))), "over 5,000 schemas"),
    (one("post", requestBody=body({"type": "text"})), "not a valid JSON Schema"),
    (one("post", requestBody=body({}, "multipart/mixed")), "multipart/mixed, which cannot be sent"),
    (one(parameters=[{"name": "a", "in": "body"}]), "to be in path, query, header or cookie"),
    (one(parameters=[{"name": "a b", "in": "header"}]), "not a header that can be set"),
    (one(parameters=[{"name": "a", "in": "query", "required": "maybe"}]), "must be true or false, not 'maybe'"),
    (one(security=[{"tls": []}]), "tls is mutualtls, which cannot be sent; pass --no-auth"),
    (one(security=[{"leak": []}]), "leak has no usable name"),
    (one(servers=[{"url": "https://api.example/${env:HOME}"}]), "pass --base-url"),
    (one(servers=[{"url": "https://a.example/{v}", "variables": {"v": {"default": "${file:x}"}}}]), "pass --base-url"),
]


@pytest.mark.parametrize(("paths", "reason"), SKIPPED)
def test_what_is_skipped_has_a_reason_and_spares_the_rest(paths, reason, run_import):
    schemes = {"tls": {"type": "mutualTLS"}, "leak": {"type": "apiKey", "in": "cookie", "name": "${env:HOME}"}}
    schemas = {"Loop": ref("Loop"), **doubling(2000)}
    report = run_import(spec({**paths, "/ok": {"get": {}}}, schemas=schemas, securitySchemes=schemes))
    assert [tool["name"] for tool in tools_of(report)] == ["get_ok"]
    [(_, given)] = report.skipped
    assert reason in given


def test_webhooks_are_listed_as_skipped(run_import):
    report = run_import({**spec(one(), "3.1.0"), "webhooks": {"paid": {"post": {}}}})
    assert report.skipped == [("webhook paid", "the API sends it, so it cannot be called")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no openapi key"),
        ("[1]", "has no openapi key"),
        ("swagger: '2.0'", ":1: swagger: this is Swagger 2; convert it"),
        ("openapi: 3.10.0", "version 3.10.0 is not read"),
        ("openapi: 3.0\npaths: [1]", ":2: paths: it must be a mapping"),
    ],
)
def test_other_files_are_refused(text, message, run_import, tmp_path):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(ConfigError, match=message):
        run_import(tmp_path / "a.yaml")


def test_a_spec_gives_the_same_tools_however_it_was_saved(run_import, tmp_path):
    expected = tools_of(run_import(LIBRARY))
    as_json = json.dumps(Document.read(LIBRARY).data, indent="\t")
    for name, text in {"a.yml": LIBRARY.read_text(), "a.JSON": as_json, "api-docs": as_json}.items():
        (tmp_path / name).write_text(text, encoding="utf-8-sig", newline="\r\n")
        assert tools_of(run_import(tmp_path / name, force=True)) == expected


def test_edits_are_never_overwritten_unasked(run_import, project):
    first, second = run_import(LIBRARY).files
    first.unlink()
    second.write_text(edited := f"{second.read_text()}# reviewed\n")
    with pytest.raises(BadRequest, match="already exists; pass --force"):
        run_import(LIBRARY)
    assert [path.read_text() for path in project.tools.iterdir()] == [edited]
    with pytest.raises(BadRequest, match=r"api\.yaml already has add_shelf; remove that file"):
        run_import(spec(one(operationId="addShelf", tags=["moved"])), force=True)


def test_the_spec_itself_is_never_replaced(run_import, tmp_path):
    (own := tmp_path / "api.yaml").write_bytes(LIBRARY.read_bytes())
    with pytest.raises(BadRequest, match="would replace the spec"):
        run_import(own, out=tmp_path, force=True)
    assert own.read_bytes() == LIBRARY.read_bytes()


def test_options(run_import, tmp_path):
    report = run_import(spec(one(tags=["../订单"], security=[{"undefined": []}])), auth=False, out=tmp_path / "a" / "b")
    assert list(report.files) == [tmp_path / "a" / "b" / "api.订单.yaml"]
    for wrong, message in (
        ({"name": "../a"}, "--name"),
        ({"base_url": "a.example"}, "--base-url"),
        ({"out": LIBRARY}, "--out"),
    ):
        with pytest.raises(BadRequest, match=message):
            run_import(LIBRARY, **wrong)


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def test_a_damaged_spec_gives_tools_that_load_or_a_reason(run_import, project, monkeypatch):
    rng, whole = random.Random(5), Document.read(LIBRARY).data
    junk = [
        None,
        True,
        7,
        float("inf"),
        "\ud800",
        "",
        "x",
        "{a}",
        [],
        [None],
        [{}],
        {},
        {"a": 1},
        ref("Book"),
        {"$ref": "#/paths"},
    ]
    loaded = 0
    for _ in range(200):
        damaged = copy.deepcopy(whole)
        for holder, key in rng.sample(list(places(damaged)), 3):
            holder[key] = rng.choice(junk)
        try:
            report = run_import(damaged)
        except ConfigError:
            continue
        for variable in re.findall(r"^set (\w+)", "\n".join(report.lines()), re.MULTILINE):
            monkeypatch.setenv(variable, "secret")
        assert Reach.load().registry.catalogue.tools.keys() >= {tool["name"] for tool in tools_of(report)}
        loaded += bool(report.files)
        for path in report.files:
            path.unlink()
    assert loaded > 150


def test_a_replaced_file_keeps_its_mode_and_its_link(run_import, tmp_path):
    [path] = run_import(spec(one())).files
    kept = path.rename(tmp_path / "kept.yaml")
    path.symlink_to(kept)
    kept.chmod(0o600)
    run_import(spec(one(operationId="other")), force=True)
    assert (path.is_symlink(), kept.stat().st_mode & 0o777, "other" in kept.read_text()) == (True, 0o600, True)
