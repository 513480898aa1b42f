"""Files that are easy to misread, each with the right answer.

It runs in the sandbox, and each function with no arguments is a test.
"""

import datetime
import gzip
import json
from pathlib import Path

import pandas as pd
import workbooks
from checks import inspected, refusal

from reachbox_guest.filetools.tables import inspect_table, sources

DAY = datetime.date


def gives(data, names, rows, note=None, **args):
    """With no `note`, there must be none."""
    reply, read = inspected(data, **args)
    assert ([column["name"] for column in reply["columns"]], read) == (names.split("|"), rows), (data, reply, read)
    assert note in " ".join(reply["notes"]) if note else not reply["notes"], (data, reply["notes"])
    return reply


def column(cells, values, note=None, separator=","):
    text = "".join(f'{at}{separator}"{cell}"\n' for at, cell in enumerate(cells))
    gives(f"n{separator}v\n{text}", "n|v", [*map(list, enumerate(values))], note)


def stays_text(cells, note=None, separator=","):
    column(cells, cells, note, separator)


def merged_labels_belong_to_each_row_and_merged_amounts_count_once():
    rows = [["Region", "Sales", "Fee"], ["East", 1, 9], [None, 2, None], [None, 4, None], ["West", 8, 3], [None, 16, 5]]
    read = [["East", 1, 9], ["East", 2, None], ["East", 4, None], ["West", 8, 3], ["West", 16, 5]]
    for write in workbooks.WRITERS:
        gives(write(rows, [(1, 0, 3, 0), (4, 0, 5, 0), (1, 2, 3, 2)]), "Region|Sales|Fee", read, "kept once")
    gives("a,b\nEast,1\n,2\nWest,8\n,16\n", "a|b", [["East", 1], [None, 2], ["West", 8], [None, 16]], "use ffill")


def two_rows_of_names_are_joined():
    rows = [["Sales"], ["Region", "H1", None, "H2"], [None, "Units", "Sales", "Units", "Sales"], ["East", 1, 2, 3, 4]]
    names, merges = (
        "Region|H1 Units|H1 Sales|H2 Units|H2 Sales",
        [(0, 0, 0, 4), (1, 0, 2, 0), (1, 1, 1, 2), (1, 3, 1, 4)],
    )
    for write in workbooks.WRITERS:
        gives(write(rows, merges), names, rows[3:], "joined from rows 2 to 3")
    gives(workbooks.xlsx(rows, merges), "Region|Units|Sales|Units.1|Sales.1", rows[3:], header_row=3)
    for top in "Region,H1,,H2,\n,Units,Sales,Units,Sales", ",H1,H1,H2,H2\n,Units,Sales,Units,Sales\nRegion,,,,":
        gives(f"{top}\nEast,1,2,3,4\nWest,1,2,3,4", names, [rows[3], ["West", 1, 2, 3, 4]], "joined")


def the_header_is_found():
    rows = [["x", 1], ["y", 2]]
    for above in "Report\nConfidential,Page 1", "Exported,2026-03-01\nBy,Ann\n", "Rows,2\n", "# made, by, a, tool":
        gives(f"{above}\na,b\nx,1\ny,2\n", "a|b", rows, "Above it")
    gives("Staff\nInternal,,Page 1\na,b,c\nx,y,z\n", "a|b|c", [["x", "y", "z"]], "Row 3")
    gives("a,b\n,kg\nx,1\ny,2\n", "a|b", rows, "b: kg")
    gives("a,b\n,-\nx,1\ny,2\n", "a|b", rows, "looks like units")
    gives("Land,2020\nx,1\ny,2\n", "Land|2020", rows, "header_row=0")
    gives("x,1\ny,2\n", "column_1|column_2", rows, "No row was taken")
    gives("x,1\ny,2\n", "x|1", rows[1:], header_row=1)
    gives("a,b\nx,y\n", "column_1|column_2", [["a", "b"], ["x", "y"]], header_row=0)
    gives("a,,c\nx,y,z\nq,r,s\n", "a|column_2|c", [["x", "y", "z"], ["q", "r", "s"]])
    gives("a,a,a.1\nx,1,2\n", "a|a.2|a.1", [["x", 1, 2]])
    gives("a,b\n1,x,5\n2,y,6\n", "column_1|a|b", [[1, "x", 5], [2, "y", 6]], "row numbers")
    gives("a,b\n", "a|b", [])


def a_first_row_of_data_is_not_taken_for_names():
    gives(",a,b\n0,1,2\n1,3,4\n", "column_1|a|b", [[0, 1, 2], [1, 3, 4]])
    gives("a,b\n\nx,2000\ny,5\nz,6\n", "a|b", [["x", 2000], ["y", 5], ["z", 6]])
    rows = [["Bob", "ill", "ill"], ["Al", "3", "4"], ["Cy", "4", "5"]]
    gives("a,b,c\nBob,ill,ill\nAl,3,4\nCy,4,5\n", "a|b|c", rows, "holds 'ill'")


def totals_are_left_out_only_if_they_add_up():
    rows = [["x", 1], ["y", 2], ["z", 4]]
    for last in "Total,7", "合计,7", ",7", "Total,", "Grand total,7\n\nSource: us":
        gives(f"a,b\nx,1\ny,2\nz,4\n{last}\n", "a|b", rows, "left out")
    gives("a,b\nx,1\ny,2\nSubtotal,3\nz,4\nSubtotal,4\nTotal,7\n", "a|b", rows, "rows 4, 6, 7")
    gives("a,b\nx,1\ny,2\nz,4\nTotal,9\n", "a|b", [*rows, ["Total", 9]], "It is counted")
    gives("a,b\nTotal,7\nx,1\ny,2\nz,4\n", "a|b", [["Total", 7], *rows], "out of sums")
    gives("a,b\nx,1\ny,2\nz,4\nAnn Lee,\n", "a|b", [*rows, ["Ann Lee", None]])
    gives("a,b\n2026-01-13,1\nTotal,1\n", "a|b", [[DAY(2026, 1, 13), 1]], "left out")


def several_tables_are_told_apart():
    two = "a,b\nx,1\ny,2\n\nCosts\nc,d\n5,6\n"
    gives(two, "a|b", [["x", 1], ["y", 2]], "header_row=6")
    gives(two, "c|d", [[5, 6]], header_row=6)
    gives("a,2020\nx,1\ny,2\n\na,2021\nx,3\n", "a|2020", [["x", 1], ["y", 2]], "header_row=5")
    gives("a,b\nx,1\na,b\ny,2\n", "a|b", [["x", 1], ["y", 2]], "header comes again")
    gives("a,b,,c,d\nx,1,,y,2\n", "a|b|c|d", [["x", 1, "y", 2]], "side by side")


def odd_rows_and_quotes():
    gives("a,b\nx,1\ny,2,3\nz,4\n", "a|b|column_3", [["x", 1, None], ["y", 2, 3], ["z", 4, None]], "in row 3")
    gives("a,b,c\n1,2,3\n4,5\n", "a|b|c", [[1, 2, 3], [4, 5, None]], "fewer cells")
    gives("a,b,c\n" + "1,2,3\n4,5\n" * 2000, "a|b|c", [[1, 2, 3], [4, 5, None]] * 2000, "1,995 more")
    gives('a, b\n1, "x, y" \n2, 5" nail\n', "a|b", [[1, "x, y"], [2, '5" nail']])
    gives('a,b\n1,"say \\"hi\\", ok"\n', "a|b", [[1, 'say "hi", ok']])
    gives('a\tb\n1\t"Big" Joe\n', "a|b", [[1, '"Big" Joe']])
    gives("a   b\n 1.5  2\n10.5 -3\n", "a|b", [[1.5, 2], [10.5, -3]])
    gives("full name\nAnn Lee\n", "full name", [["Ann Lee"]])
    gives("net sales\n1 250\n", "net sales", [[1250]])
    gives("amount\n1,5\n2,25\n", "amount", [[1.5], [2.25]])
    for text in 'a,b\n1,"x\n2,y\n', 'a,b\n1,"x\n2,"y\n3,z\n':
        assert "quotation mark from line 2" in refusal(text)


def numbers_are_read_however_they_are_written():
    column(["1 250,5", "3"], [1250.5, 3], separator=";")
    column(["1'250.5", "12,34,567"], [1250.5, 1234567])
    column(["(17)", "5-", "−3", "–4", "+2"], [-17, -5, -3, -4, 2])
    column(["$1,200.50", "-$3"], [1200.5, -3], "in $")
    column(["12%", "7.3%"], [0.12, 0.073], "12% is 0.12")
    column(["1,5", "2"], [1.5, 2], "decimal mark")
    column(["1.5", "20000000000000000"], [1.5, 2e16])
    column(["-inf", "1.5"], [float("-inf"), 1.5])
    column(["N/A", "NA", "2"], [None, None, 2])
    column(["#DIV/0!", "-", "2"], [None, None, 2], "'#DIV/0!' or '-'")
    gives("a;b\n1.234;2,5\n", "a|b", [[1234, 2.5]])
    gives('a,b\n1.234,"1,2"\n', "a|b", [["1.234", 1.2]], "may group thousands")


def codes_and_what_is_ambiguous_stay_text():
    for cells in ["007", "1"], ["1815000000000000123"], ["+4915112345678"], ["12E3"], ["NA", "EU"]:
        stays_text(cells)
    stays_text(["0x1F", "1"], "holds '0x1F'")
    stays_text(["555 123 456", "555 987 654"])
    stays_text(["1.234"], "may group thousands", ";")
    stays_text(["1.200", "17"], "may group thousands")
    stays_text(["1,234"], "may group thousands", "\t")
    stays_text(["$5", "€6"], "no one format or unit")
    stays_text(["12%", "5"], "no one format or unit")
    stays_text(["12 kg", "5 kg"], "holds '12 kg'")
    stays_text(["01/02/2026"], "may be %d/%m/%Y or %m/%d/%Y")
    stays_text(["13/01/2026", "01/13/2026"], "no one format")
    stays_text(["2026-02-30"], "no one format")
    stays_text(["30/02/2026", "13/01/2026"], "no one format")


def one_word_is_one_group():
    column(["Lyon", "Lyon ", "\u00a0Lyon", "Se\u0300te", "Sète"], ["Lyon"] * 3 + ["Sète"] * 2)


def dates_and_times():
    moment = datetime.datetime.fromisoformat
    column(["01/02/2026", "13/02/2026"], [DAY(2026, 2, 1), DAY(2026, 2, 13)])
    column(["01.02.2026"], [DAY(2026, 2, 1)], "day first")
    column(["2026年1月5日"], [DAY(2026, 1, 5)])
    column(["1/15/26 3:04 PM", "2/3/26"], [moment("2026-01-15 15:04"), DAY(2026, 2, 3)], "two digits")
    column(["2026-01-02T00:30:00+02:00"], [moment("2026-01-02T00:30+02:00")])
    column(["2026-01-02T10:00Z", "2026-01-02T10:00+02:00"], [moment(f"2026-01-02T{h}Z") for h in ("10", "08")], "UTC")
    column(["45293", "45355"], [45293, 45355], "may hold dates")
    gives("date,n\n46037,1\n", "date|n", [[46037, 1]], "origin='1899-12-30'")


def a_late_value_decides_the_type():
    for late, kind in ("007", "text"), ("1.5", "number"), ("lots", "text"), ("", "integer"):
        reply, rows = inspected("a,b\n" + "x,1\n" * 1000 + f"y,{late}\n")
        assert (reply["columns"][1]["type"], str(rows[-1][1] or "")) == (kind, late)


def cells_of_a_workbook():
    rows = [["a", "b", "c", "d"], ["x_x000D_y", True, "1 250,5", "#N/A"], ["z", None, 2.125, 3]]
    read = [["x\ry", True, 1250.5, None], ["z", None, 2.125, 3]]
    gives(workbooks.xlsx(rows), "a|b|c|d", read, "'#N/A' are missing")
    gives(workbooks.xlsx([["id", "n"], [1815000000000000123, 1]]), "id|n", [[1.815e18, 1]], "ends are lost")


def formulas_with_no_result_are_named():
    rows = [["a", "b", "c"], ["x", 2, "=B2*2"], ["y", 3, "=B3*2"]]
    for write in workbooks.xlsx, workbooks.xlsx_renamed, workbooks.xlsx_by_xlsxwriter:
        gives(write(rows), "a|b|c", [["x", 2, None], ["y", 3, None]], "C2 is =B2*2")
    stored = workbooks.rewritten(
        workbooks.xlsx_by_xlsxwriter(rows), lambda text: text.replace("B3*2</f><v>0", "B3*2</f><v>6")
    )
    gives(stored, "a|b|c", [["x", 2, 0], ["y", 3, 6]])


def sheets_are_chosen():
    def before(book):
        book.create_sheet("Read me", 0)["A1"] = "Figures are provisional"
        (old := book.create_sheet("Old", 0)).sheet_state = "hidden"
        for row in ["c", "d"], ["y", 2]:
            old.append(row)

    data = workbooks.xlsx([["a", "b"], ["x", 1]], prepare=before)
    reply = gives(data, "a|b", [["x", 1]], "To read 'Read me', set sheet")
    assert (reply["sheet"], reply["sheets"]) == ("Sheet", ["Read me", "Sheet", "Old"])
    gives(data, "c|d", [["y", 2]], "Hidden sheets: 'Old'", sheet="old ")
    assert "it has 'Read me', 'Sheet', 'Old'" in refusal(data, sheet="x")


def an_archive_whose_two_headers_disagree_is_read():
    data = workbooks.xlsx([["a", "b"], ["x", 1]])
    at = data.index(b"xl/workbook.xml") - 20  # the time in the member's own header
    gives(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :], "a|b", [["x", 1]])


def json_keeps_its_values():
    reply = gives('{"id": 1815000000000000123}\n{"id": null}\n', "id", [[1815000000000000123], [None]])
    assert reply["sample"] == [["1815000000000000123"], [None]]
    gives('{"id": 18150000000000001230}\n{"id": 1}\n', "id", [["18150000000000001230"], ["1"]])
    gives('{"a": {"b": [1]}}\n{"c": 1.0}\n', "a|c", [[{"b": [1]}, None], [None, 1.0]], "json_normalize")
    frame = pd.DataFrame({"a": ["x", "y"], "b": [1, 2]})
    for text in (
        frame.to_json(),
        frame.to_json(orient="split"),
        json.dumps(frame.to_dict("list")),
        '[["a","b"],["x",1],["y",2]]',
    ):
        gives(text, "a|b", [["x", 1], ["y", 2]])
    for text, said in ('{"a": 1}\n{"a":\n', "line 2"), ('// note\n{"a": 1}\n', "line 1"), ('[{"a": 1}, 2]', "item 2"):
        assert said in refusal(text)


def parquet_keeps_its_index_and_its_long_integers():
    frame = pd.DataFrame({"id": [1815000000000000123, None]}, pd.Index(["x", "y"], name="key"), dtype=object)
    gives(frame.to_parquet(), "id|key", [[1815000000000000123, "x"], [None, "y"]], name="t.parquet")


def an_encoding_is_guessed_and_named():
    for encoding, text in (
        ("cp949", "이름,도시\n김철수,서울\n"),
        ("cp1251", "Имя,Город\nИван,Москва\n"),
        ("big5", "姓名,城市\n陳大文,台北\n"),
        ("gbk", "地區,銷售額\n臺北,廣州\n"),
        ("gbk", "姓名,城市\n张三,北京\n"),
        ("cp932", "名前,都市\nさとう,大阪\n"),
        ("cp1252", "Name,Stadt\nMüller,Köln\n"),
        ("cp1250", "jméno,město\nJiří,Plzeň\n"),
        ("cp1252", "a,b\n" + "x,y\n" * 300_000 + "Müller,Köln\n"),
    ):
        names, *rows = (line.split(",") for line in text.splitlines())
        gives(text.encode(encoding), "|".join(names), rows, "is a guess")
    gives("a,b\nŁódź,1\n".encode("cp852"), "a|b", [["Łódź", 1]], encoding="cp852")
    assert "line 2 of 't' is not in utf-8; pass its encoding" in refusal(b"a\n\xe9\n", encoding="utf-8")
    assert "cp1252 ('Hélène')" in refusal("nom,ville\nHélène,Málaga\n".encode("cp1252"))
    assert "no encoding 'x'" in refusal("a\n", encoding="x")


def a_plain_file_gets_a_plain_call():
    assert inspected("a,b\nx,1.5\n", "t.csv")[0]["read_with"] == "pd.read_csv('t.csv')"
    assert (
        inspected(gzip.compress(b"a;b\nx;1,5\n"), "t.csv.gz")[0]["read_with"]
        == "pd.read_csv('t.csv.gz', sep=';', decimal=',')"
    )
    assert inspected(workbooks.xlsx([["a"], [1]]), "t.xlsx")[0]["read_with"].startswith("pd.read_excel(")


def what_is_no_table_is_explained():
    for data, said in (
        (b"\n", "is empty"),
        (b"PK\3\4 cut short", "damaged"),
        (gzip.compress(b"a,b\n1,2\n")[:-9], "damaged"),
        (b"<html><table>", "pd.read_html"),
        (b"%PDF-1.7", "read_file"),
        (bytes(range(256)) * 9, "not text"),
        (workbooks.zipped({"a.csv": "", "b.csv": ""}), "'a.csv', 'b.csv'"),
        ("," * 1001 + "\n", "over the limit"),
        (workbooks.xlsx([["a"]], prepare=lambda book: book.active.cell(10**6, 16000, 1)), "too far apart"),
    ):
        assert said in refusal(data), said
    assert "has no row 9" in refusal("a\n1\n", header_row=9)


def of_a_large_file_only_the_start_is_read():
    limits, (sources.MAX_BYTES, sources.GLANCE) = (sources.MAX_BYTES, sources.GLANCE), (40_000, 20_000)
    records = [{"a": "xé\ny", "b": 1}] * 10_000
    try:
        for text in "a,b\n" + '"xé\ny",1\n' * 10_000, json.dumps(records), "\n".join(map(json.dumps, records)):
            for sources.GLANCE in range(20_000, 20_012):  # it is cut at each place in a row
                Path("t").write_text(text)
                reply = inspect_table("t")
                assert (reply["rows"], reply["estimated_rows"], reply["sample"][4]) == (None, 10_000, ["xé\ny", 1]), (
                    reply
                )
                assert "only its first" in reply["notes"][0] and len(reply["notes"]) == 1
            assert eval(reply["read_with"], {"pd": pd}).to_dict("records") == records
    finally:
        sources.MAX_BYTES, sources.GLANCE = limits
