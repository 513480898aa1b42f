"""inspect_table on files as people save them. Its pandas call must find the same table."""

import json
from pathlib import Path

import pytest

from tests.tools.conftest import on_both, shared_loop

pytestmark = shared_loop

CSV = "日期,地区,数量,金额\n2026-01-15,华北,1200,1234.5\n2026-02-03,华南,5,2.25\n"
TYPES = {"日期": "date", "地区": "text", "数量": "integer", "金额": "number"}
ROWS = [["2026-01-15", "华北", 1200, 1234.5], ["2026-02-03", "华南", 5, 2.25]]
SAVED = {
    "plain": CSV.encode(),
    "bom, crlf": CSV.replace("\n", "\r\n").encode("utf-8-sig"),
    "gbk": CSV.encode("gbk"),
    "utf-16 with tabs": CSV.replace(",", "\t").encode("utf-16"),
    "old mac": CSV.replace("\n", "\r").encode(),
    "spaces": CSV.replace(",", ", ").encode(),
    "hint": f"sep=|\n{CSV.replace(',', '|')}".encode(),
    "titles, blank rows": f"一月报表,,,\n导出:,2026-03-01,,\n,,,\n{CSV},,,\n\n".encode(),
    "empty columns": "".join(f",{line},\n" for line in CSV.splitlines()).encode(),
    "german": "日期;地区;数量;金额\n15.01.2026;华北;1.200;1.234,5\n03.02.2026;华南;5;2,25\n".encode(),
    "american": '日期,地区,数量,金额\n1/15/2026,华北,"1,200","1,234.50"\n2/3/2026,华南,5,2.25\n'.encode(),
    "json lines": "\n\n".join(json.dumps(dict(zip(TYPES, row, strict=True))) for row in ROWS).encode("utf-8-sig"),
    "xls": Path(__file__).with_name("old.xls").read_bytes(),
}


def types(table):
    return {column["name"]: column["type"] for column in table["columns"]}


async def inspected(agent, data, **args):
    await agent.put({"t.csv": data.encode() if isinstance(data, str) else data})
    return await agent.ok("inspect_table", path="t.csv", **args)


async def assert_is_the_table(agent, table):
    assert (table["rows"], types(table), table["sample"]) == (2, TYPES, ROWS)
    code = f"import pandas as pd\nt = {table['read_with']}\nt['日期'] = t['日期'].dt.strftime('%F')\n"
    read = await agent.python(code + "print(t.to_json(orient='values'))")
    assert json.loads(read["stdout"] or "0") == ROWS, read["stderr"]


@pytest.mark.parametrize("form", SAVED)
async def test_every_form_gives_the_same_table(agent, form):
    await assert_is_the_table(agent, await inspected(agent, SAVED[form]))


@on_both
async def test_workbooks_and_parquet(agent):
    await agent.put({"t.csv": CSV.encode()})
    await agent.python("""
import pandas as pd
t = pd.read_csv('t.csv', parse_dates=['日期'])
t.to_parquet('t.parquet')
with pd.ExcelWriter('表.xlsx') as book:
    pd.DataFrame().to_excel(book, sheet_name='空')
    t.to_excel(book, sheet_name='销售', index=False, startrow=2, startcol=1)
""")
    table = await agent.ok("inspect_table", path="表.xlsx")
    assert (table["sheet"], table["sheets"]) == ("销售", ["空", "销售"])
    await assert_is_the_table(agent, table)
    table = await agent.ok("inspect_table", path="t.parquet")
    assert (table["rows"], types(table)["数量"], table["sample"][1][1:]) == (2, "int64", ROWS[1][1:])


async def test_codes_and_missing_values_keep_their_meaning(agent):
    table = await inspected(agent, "zip,area,n,n\n007,NA,N/A,true\n120,EU,2,FALSE\n")
    assert table["sample"] == [["007", "NA", None, True], ["120", "EU", 2, False]]
    read = await agent.python(f"import pandas as pd\nprint({table['read_with']}.to_json(orient='values'))")
    assert json.loads(read["stdout"]) == table["sample"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("a,b\nx,01/02/2026\n", "may be %d/%m/%Y or %m/%d/%Y"),
        ("a;b\nx;1.234\n", "may group thousands"),
        ("a,b\nx,1\ny,2\nz,about 3\n", "holds 'about 3'"),
        ("a,b\nx,1 200\n", "holds '1 200'"),
        ("a,b\nx,1\n合计,1\n", "looks like a total"),
        ("a,b\nx,1\ny,2,3\nz,4\n", "more cells than the header"),
        ("x,1\ny,2\n", "header_row=0"),
        ("1,2\n3,4\n", "No row was taken"),
    ],
)
async def test_what_is_ambiguous_is_said(agent, text, said):
    assert said in " ".join((await inspected(agent, text))["notes"])


async def test_the_header_and_encoding_can_be_named(agent):
    table = await inspected(agent, "Müller,1\nZoë,2\n".encode("cp1252"), encoding="cp1252", header_row=0)
    assert (table["rows"], table["sample"][0]) == (2, ["Müller", 1])


@pytest.mark.parametrize(
    ("data", "args", "said"),
    [
        (b"\n", {}, "is empty"),
        (b'a,b\n1,"x\n2,y\n', {}, "quotation mark from line 2"),
        (b'{"a": 1}\n{"a":\n', {}, "line 2"),
        (b"PK\3\4 cut short", {}, "damaged"),
        (b"<html><table>", {}, "HTML"),
        (SAVED["xls"], {"sheet": "x"}, "it has '封面', '销售'"),
    ],
    ids=range(6),
)
async def test_a_file_that_is_no_table_is_explained(agent, data, args, said):
    await agent.put({"t": data})
    assert said in await agent.refused("inspect_table", path="t", **args)


async def test_a_large_file_under_data_is_counted_whole(agent):
    (agent.data / "large.csv").write_text("a,b\n" + '1,"x\ny"\n' * 200_000)
    table = await agent.ok("inspect_table", path="/data/large.csv")
    assert (table["rows"], table["notes"]) == (200_000, ["Columns and types are from the first 150,000 rows."])
