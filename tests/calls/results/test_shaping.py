import json
import re

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reachbox.calls.call import CallRequest
from reachbox.calls.results.fields import convert, pick
from reachbox.calls.results.paging import Cutter, Handle
from reachbox.calls.spec import ResultSpec, Sizes
from tests.support.calls import ANA, read_tool, write_tool


async def test_340_rows_of_32_fields_reach_the_model_as_20_and_the_rest_can_be_paged(
    database, project, shop, open_reach
):
    project.add_shop(shop)
    raw = shop.http.get("/orders", params={"customer_id": "ana"})
    assert (len(raw.json()), len(raw.json()[0])) == (340, 32)
    reply = await (await open_reach()).call("query_orders", {}, ANA)
    page = reply.data
    assert (len(page["items"]), page["total"]) == (20, 340)
    assert len(json.dumps(reply.to_dict())) < len(raw.content) / 10

    other, rows = await open_reach(), page["items"]
    while page["cursor"]:
        page = (await other.call("read_result", {"handle": page["cursor"]}, ANA)).data
        rows += page["items"]
    assert [row["id"] for row in rows] == [f"A{n}" for n in range(1, 341)]
    assert {tuple(row) for row in rows} == {("id", "state", "created", "total")}
    assert (await other.submit(CallRequest("query_orders", {}, ANA, full=True))).data == rows


async def test_long_text_keeps_200_and_a_handle_that_lasts_as_long_as_it_should(project, upstream, open_reach, clock):
    project.settings(calls={"result_s": 60})
    project.declare(upstream.url, read_tool(), write_tool())
    reach, text = await open_reach(clock=clock), "".join(map(str, range(300)))
    upstream.answer({"short": "x" * 500, "long": text}, times=2)
    read, write = [(await reach.call(name, {}, ANA)).data for name in ("get_thing", "put_thing")]
    assert read["short"] == "x" * 500
    assert read["long"].startswith(f"{text[:200]}… [590 more characters")
    assert (await reach.call("put_thing", {}, ANA)).data == write
    clock.advance(61)
    of_read, of_write = [re.search(r"handle=(\S+)]", data["long"])[1] for data in (read, write)]
    assert (await reach.call("read_result", {"handle": of_write}, ANA)).data["text"] == text[200:]
    for bad in (of_read, "nonsense", of_write.replace(".1.", ".9."), of_write.replace(".1.c", ".1-0.i")):
        assert (await reach.call("read_result", {"handle": bad}, ANA)).error.code == "NOT_FOUND"


def test_a_tool_may_keep_head_and_tail():
    shown = Cutter("r_1", Sizes(max_text=8000, keep_tail=True)).first("a" * 4000 + "b" * 5 + "c" * 4000)
    assert shown == "a" * 4000 + "… [5 more characters: read_result handle=r_1..c4000] …" + "c" * 4000


TEXT = st.builds(str.__mul__, st.text("a订\n\0😀", max_size=4), st.sampled_from([1, 30, 400]))
VALUES = st.recursive(
    st.none() | st.integers() | TEXT,
    lambda inner: st.lists(inner, max_size=9) | st.dictionaries(st.sampled_from("abcdefgh"), inner),
    max_leaves=25,
)


@given(VALUES, st.sampled_from([1, 3, 20]), st.sampled_from([10, 500, 5000]))
@settings(derandomize=True, deadline=None, max_examples=150)
def test_every_page_is_under_the_cap_and_the_pages_add_up_to_the_whole(value, max_items, max_text):
    sizes = Sizes(max_items=max_items, max_text=max_text, max_bytes=1024)

    def capped(page):
        assert len(msgspec.json.encode(page)) <= sizes.max_bytes
        return page

    def gathered(page, part):
        rest = page["cursor"] and gathered(
            capped(Cutter("r_1", sizes).follow(value, Handle.parse(page["cursor"]))), part
        )
        return page[part] + rest if rest else page[part]

    def check(shown, whole):
        if isinstance(shown, dict) and "text" in shown:
            text = gathered(shown, "text")
            assert (text if isinstance(whole, str) else json.loads(text)) == whole
        elif isinstance(whole, list):
            for pair in zip(gathered(shown, "items") if isinstance(shown, dict) else shown, whole, strict=True):
                check(*pair)
        elif isinstance(whole, dict):
            for name in whole:
                check(shown[name], whole[name])
        elif shown != whole:
            head, handle = re.fullmatch(r"(?s)(.*)… \[.*handle=(.*)]", shown).groups()
            assert gathered({"text": head, "cursor": handle}, "text") == whole
        else:
            assert shown == whole

    check(capped(Cutter("r_1", sizes).first(value)), value)


def test_only_listed_fields_at_any_depth():
    data = {"id": 1, "cost": 2, "lines": [{"sku": "a", "cost": 3}], "owner": "whole text", "tags": {"a": 1}}
    fields = ("id", "lines.sku", "owner.name", "tags", "tags.b", "absent")
    assert pick(data, fields) == {"id": 1, "lines": [{"sku": "a"}], "owner": None, "tags": {"a": 1}}


def yuan(amount):
    return {"amount": amount, "currency": "CNY"}


CENTS, WHOLE = ({"money": {"v": {"currency": "CNY", "minor": minor}}} for minor in (2, 0))
SECONDS, ISO = {"times": {"v": "s"}}, {"times": {"v": "iso"}}


@pytest.mark.parametrize(
    ("spec", "value", "shown"),
    [
        (CENTS, 1999, yuan("19.99")),
        (CENTS, "-5", yuan("-0.05")),
        (CENTS, 10**30 + 1, yuan(f"{10**28}.01")),
        (CENTS, None, None),
        (CENTS, 19.99, {"unreadable": 19.99}),
        (WHOLE, 19.99, yuan("19.99")),
        (WHOLE, "1,999", {"unreadable": "1,999"}),
        (WHOLE, "1e999999", {"unreadable": "1e999999"}),
        (WHOLE, True, {"unreadable": True}),
        (SECONDS, 0, "1970-01-01T00:00:00+00:00"),
        (SECONDS, 1767225600000, {"unreadable": 1767225600000}),
        ({"times": {"v": "ms"}, "zone": "Asia/Shanghai"}, "1767225600500", "2026-01-01T08:00:00.500000+08:00"),
        (ISO, "2026-01-01T08:00:00Z", "2026-01-01T08:00:00+00:00"),
        (ISO, "2026-01-01 08:00", {"unreadable": "2026-01-01 08:00"}),
        ({**ISO, "zone": "Asia/Shanghai"}, "2026-01-01 08:00", "2026-01-01T08:00:00+08:00"),
    ],
)
def test_times_and_money_are_exact_and_never_guessed(spec, value, shown):
    rows = [{"v": value, "other": 1999}]
    assert convert(rows, ResultSpec(**spec)) == ["v"] * ("unreadable" in str(shown))
    assert rows == [{"v": shown, "other": 1999}]


async def test_a_renamed_field_raises_an_alert(project, upstream, open_reach):
    project.declare(upstream.url, read_tool(result={"at": "data"}, output_schema={"required": ["state"]}))
    reach = await open_reach()
    upstream.answer({"data": {"status": "paid"}})
    upstream.answer({"data": None})
    upstream.answer({"payload": {"state": "paid"}})
    assert [(await reach.call("get_thing", {}, ANA)).status for _ in range(3)] == ["succeeded", "succeeded", "failed"]
    second, first = await reach.alerts.recent()
    assert '"state" is a required property' in first.message
    assert second.kind == "output"
