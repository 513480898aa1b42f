"""Imported tools send what the spec describes."""

import base64
import json
import random
from email import message_from_bytes, policy

import pytest

from tests.openapi.conftest import LIBRARY, body, one, ref, spec

TEXT, LIST, OBJECT = {"type": "string"}, {"type": "array"}, {"type": "object"}
BYTES = {"type": "string", "format": "binary"}
RAW = b"\x89PNG\r\n\x00\xff"
RAW64 = base64.b64encode(RAW).decode()


@pytest.fixture
async def library(imported, monkeypatch):
    monkeypatch.setenv("API_MEMBER", "member-token")
    monkeypatch.setenv("API_STAFF", "staff&key")
    return await imported(LIBRARY)


async def test_parameters_and_credentials(library):
    seen = await library("list_books", genre=["sci fi", "诗"], page_size=5, **{"X-Language": "1e3"})
    assert seen.target == "/books?genre=sci%20fi,%E8%AF%97&page%5Bsize%5D=5"
    assert (seen.headers["x-language"], seen.headers["authorization"]) == ("1e3", "Bearer member-token")
    assert (await library("list_books", genre=["a"])).target == "/books?genre=a"
    for wrong in ({}, {"genre": ["a"], "page_size": 51}, {"genre": ["a"], "Accept": "x"}):
        assert (await library("list_books", **wrong)).code == "INVALID_ARGS"
    seen = await library("member_login", pin="1")
    assert (seen.query, seen.headers.get("authorization")) == ([("pin", "1"), ("staff_key", "staff&key")], None)
    seen = await library("delete_books_by_id", id=7)
    assert (seen.method, seen.target, seen.body) == ("DELETE", "/books/7?staff_key=staff%26key", b"")
    assert list(library.tools["delete_books_by_id"].params["properties"]) == ["id"]


async def test_a_body_has_only_what_was_given(library):
    assert json.loads((await library("add_book", title="Emma")).body) == {"title": "Emma"}
    assert json.loads((await library("add_book", title="Emma", state=None)).body) == {"title": "Emma", "state": None}
    for wrong in ({"created": "now"}, {"price": 0}, {"state": "lost"}, {"title": None}):
        assert (await library("add_book", **{"title": "Emma", **wrong})).code == "INVALID_ARGS"


async def test_a_body_whose_field_clashes_with_a_parameter_stays_whole(library):
    seen = await library("replace_book", id=1, body={"id": 2, "title": "Emma"})
    assert (seen.method, seen.target, json.loads(seen.body)) == ("PUT", "/books/1", {"id": 2, "title": "Emma"})


async def test_a_cyclic_schema_is_checked_at_every_depth(library):
    shelf = {"label": "a", "parent": None, "below": [{"label": "b", "parent": {"label": "c"}}]}
    seen = await library("add_shelf", **shelf)
    assert (json.loads(seen.body), seen.headers.get("authorization")) == (shelf, None)
    error = await library("add_shelf", label="a", below=[{"label": "b", "below": [{"label": 3}]}])
    assert error.message.startswith("below.0.below.0.label")


async def test_a_parent_that_lists_its_children(imported):
    pet = {"oneOf": [ref("Cat"), ref("Dog")], "discriminator": {"propertyName": "kind"}, "required": ["kind"]}
    cat, dog = ({"allOf": [ref("Pet"), {"required": [field]}]} for field in ("lives", "bark"))
    send = await imported(spec(one("post", requestBody=body(ref("Pet"))), schemas={"Pet": pet, "Cat": cat, "Dog": dog}))
    assert (await send(body={"kind": "Dog", "bark": 1})).body == b'{"kind":"Dog","bark":1}'
    assert (await send(body={"kind": "Dog"})).code == "INVALID_ARGS"


async def test_the_keywords_of_3_1(imported):
    fields = {"a": {"type": ["string", "null"]}, "b": {**ref("N"), "exclusiveMaximum": 5}, "c": {"const": None}}
    fields |= {"$ref": TEXT, "d": False, "e": {"type": "string", "pattern": "(?<"}}
    given = spec(one("post", requestBody=body({"properties": fields})), "3.1.1", schemas={"N": {"type": "integer"}})
    send = await imported(given)
    good = {"a": None, "b": 4, "c": None, "$ref": "x", "e": "x"}
    assert json.loads((await send(body=good)).body) == good
    for wrong in ({"b": 5}, {"b": "4"}, {"c": 1}, {"d": 1}, {"$ref": 1}):
        assert (await send(body=wrong)).code == "INVALID_ARGS"


STYLES = [
    ("query", {}, ["a", "b"], "/x?c=a&c=b"),
    ("query", {"explode": False}, ["a", "b"], "/x?c=a,b"),
    ("query", {"explode": False}, [], "/x"),
    ("query", {}, {"R": 1, "G": True}, "/x?R=1&G=true"),
    ("query", {"explode": False}, {"R": 1, "G": 2}, "/x?c=R,1,G,2"),
    ("query", {"style": "spaceDelimited"}, ["a", "b"], "/x?c=a%20b"),
    ("query", {"style": "pipeDelimited"}, ["a", "b"], "/x?c=a%7Cb"),
    ("query", {"style": "deepObject"}, {"R": 1, "G": [{"x": 2}]}, "/x?c%5BR%5D=1&c%5BG%5D%5B0%5D%5Bx%5D=2"),
    ("query", {"content": {"application/json": {}}}, [1, "a"], "/x?c=%5B1%2C%20%22a%22%5D"),
    ("query", {"content": {"application/json": {}}}, "a", "/x?c=%22a%22"),
    ("path", {}, [1, 2], "/x/1,2"),
    ("path", {"explode": True}, {"R": 1, "G": 2}, "/x/R=1,G=2"),
    ("path", {"style": "label"}, "a", "/x/.a"),
    ("path", {"style": "matrix"}, ["a", "b"], "/x/;c=a,b"),
    ("header", {}, ["a", "b"], "a,b"),
    ("cookie", {}, "a; admin=1", "c=a%3B%20admin%3D1"),
]


@pytest.mark.parametrize(("place", "keys", "value", "sent"), STYLES)
async def test_styles(place, keys, value, sent, imported):
    schema = {list: LIST, dict: OBJECT, str: TEXT}[type(value)]
    parameter = {"name": "c", "in": place, "schema": schema, **keys}
    send = await imported(spec(one(path="/x/{c}" if place == "path" else "/x", parameters=[parameter])))
    seen = await send(c=value)
    assert {"header": seen.headers.get("c"), "cookie": seen.headers.get("cookie")}.get(place, seen.target) == sent


async def test_a_list_arrives_as_the_same_items_or_is_refused(imported):
    send = await imported(spec(one(parameters=[{"name": "c", "in": "query", "explode": False, "schema": LIST}])))
    rng = random.Random(1)
    for _ in range(60):
        items = ["".join(rng.choices("ab,&=%2C+ #订", k=3)) for _ in range(rng.randint(1, 3))]
        seen = await send(c=items)
        if any("," in item for item in items):
            assert seen.message == "an item of c cannot hold ',', which separates its items"
        else:
            assert [(name, value.split(",")) for name, value in seen.query] == [("c", items)]


async def test_an_object_cannot_stand_in_for_another_parameter_or_a_credential(imported, monkeypatch):
    monkeypatch.setenv("API_K", "secret-1")
    monkeypatch.setenv("API_S", "secret-2")
    given = [
        {"name": "where", "schema": OBJECT},
        {"name": "limit"},
        {"name": "d", "style": "deepObject", "schema": OBJECT},
    ]
    given = [*({"in": "query", **each} for each in given), {"name": "theme", "in": "cookie"}]
    schemes = {
        "k": {"type": "apiKey", "in": "query", "name": "key"},
        "s": {"type": "apiKey", "in": "cookie", "name": "s"},
    }
    send = await imported(spec(one(parameters=given, security=[{"k": [], "s": []}]), securitySchemes=schemes))
    for wrong in ({"where": {"limit": 1}}, {"where": {"KEY": 1}}, {"where": {"d[a]": 1}}, {"d": {"a][b": 1}}):
        assert (await send(**wrong)).code == "INVALID_ARGS"
    seen = await send(where={"a": 1}, theme="dark")
    assert (seen.target, seen.headers["cookie"]) == ("/x?a=1&key=secret-1", "s=secret-2; theme=dark")


async def test_one_name_in_three_places_and_a_path_as_people_write_it(imported):
    given = [{"name": "id", "in": place} for place in ("query", "header")]
    send = await imported(spec(one(path="/a b/{id}/{user id}.json?kind=all#second", parameters=given)))
    seen = await send(id="1", user_id="2", id_query=3, id_header=4)
    assert (seen.target, seen.headers["id"]) == ("/a%20b/1/2.json?kind=all&id=3", "4")


FORM = "application/x-www-form-urlencoded"
FIELDS = {"type": "object", "properties": {"a": TEXT, "tags": LIST, "meta": OBJECT}}
ENCODING = {"tags": {"explode": False}, "meta": {"style": "deepObject"}}
FILLED, FILLED_FORM = {"a": "b c", "tags": [1, 2], "meta": {"k": "v"}}, b"a=b%20c&tags=1,2&meta%5Bk%5D=v"
BODIES = [
    ("post", None, {}, None, b""),
    ("post", body(LIST), {"body": [1]}, "application/json", b"[1]"),
    ("post", body(TEXT, "*/*"), {"body": ""}, "application/json", b'""'),
    ("post", body({**FIELDS, "required": ["a"]}, required=False), {}, None, b""),
    ("post", body({**FIELDS, "additionalProperties": "true"}), {"z": 1}, "application/json", b'{"z":1}'),
    ("delete", body(FIELDS), {"body": {}}, "application/json", b"{}"),
    ("patch", body(FIELDS, "application/merge-patch+json"), {"a": "b"}, "application/merge-patch+json", b'{"a":"b"}'),
    ("post", body(FIELDS, FORM, encoding=ENCODING), FILLED, FORM, FILLED_FORM),
    ("post", body({**FIELDS, "minProperties": 1}, FORM, encoding=ENCODING), {"body": FILLED}, FORM, FILLED_FORM),
    ("post", body(FIELDS, "application/xml"), {"body": "<a>é</a>"}, "application/xml", "<a>é</a>".encode()),
    ("put", body(BYTES, "image/png"), {"body": RAW64}, "image/png", RAW),
]


@pytest.mark.parametrize(("method", "declared", "args", "media", "content"), BODIES)
async def test_bodies(method, declared, args, media, content, imported):
    send = await imported(spec(one(method, requestBody=declared, parameters=[{"name": "q", "in": "query"}])))
    seen = await send(q=1, **args)
    assert (seen.target, seen.headers.get("content-type"), seen.body) == ("/x?q=1", media, content)


async def test_a_multipart_body(imported):
    fields = {"note": TEXT, "meta": OBJECT, "cover": BYTES, "pages": {"type": "array", "items": ref("Page")}}
    declared = body({"properties": fields}, "multipart/form-data", encoding={"cover": {"contentType": "image/png"}})
    page = {"contentMediaType": "application/octet-stream"}
    send = await imported(spec(one("post", requestBody=declared), "3.1.0", schemas={"Page": page}))
    files = [{"filename": name, "base64": RAW64} for name in ("c", "1.pdf", '2".gif')]
    seen = await send(note="é\r\n--", meta={"k": 1}, cover=files[0], pages=files[1:])
    head = f"content-type: {seen.headers['content-type']}\r\n\r\n".encode()
    assert [
        (
            part["content-disposition"].params["name"],
            part.get_filename(),
            part["content-type"],
            part.get_payload(decode=True),
        )
        for part in message_from_bytes(head + seen.body, policy=policy.HTTP).iter_parts()
    ] == [
        ("note", None, None, "é\r\n--".encode()),
        ("meta", None, "application/json", b'{"k": 1}'),
        ("cover", "c", "image/png", RAW),
        ("pages", "1.pdf", "application/pdf", RAW),
        ("pages", "2%22.gif", "image/gif", RAW),
    ]
    assert (await send()).body == b"--empty--\r\n"
    for wrong in ({"base64": "not base64!"}, {"filename": "../c"}, {"filename": "a\r\nb"}):
        assert (await send(cover={**files[0], **wrong})).code == "INVALID_ARGS"
