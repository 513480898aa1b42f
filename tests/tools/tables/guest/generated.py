"""Makes tables from seeds, saves them in every format and in random styles, and expects to read them back."""

import bz2
import csv
import datetime
import gzip
import io
import json
import lzma
import random

import pandas as pd
import workbooks
from checks import inspected

from reachbox_guest.filetools import FileToolError

WORDS = (
    "Lyon",
    "NA",
    "None",
    "São Paulo",
    "华北",
    "서울",
    "a, b",
    "x;y",
    'say "hi"',
    "two\nlines",
    "it's",
    "5 | 6 mm",
    "😀",
)
NAMES = "amount", "Straße", "数量", "it's", 'a "b"', "x, y", "back\\slash", "{0}", "unit price", "ref", "q'); exit('"
MOMENT = datetime.datetime(2001, 1, 13, 0, 0, 1)  # the first of a column, with a day that cannot be a month


def _moment(r, first):
    return MOMENT + datetime.timedelta(seconds=0 if first else r.randrange(10**9))


# By type, what makes a value. The first of a column is one that leaves no doubt.
MAKERS = {
    "text": lambda r, first: "Lyon" if first else r.choice(WORDS),
    "code": lambda r, first: "00123" if first else f"{r.randrange(10**5):05}",
    "long id": lambda r, first: str(r.randrange(10**18, 9 * 10**18)),
    "integer": lambda r, first: 1234567 if first else r.randrange(-(10 ** r.randrange(1, 9)), 10 ** r.randrange(1, 9)),
    "number": lambda r, first: (
        1234.5 if first else round(r.uniform(-1, 1) * 10 ** r.randrange(7), r.randrange(4)) + 0.0
    ),
    "boolean": lambda r, first: r.random() < 0.5,
    "date": lambda r, first: _moment(r, first).date(),
    "datetime": _moment,
}
IN_WORKBOOKS = {
    "time": lambda r, first: _moment(r, first).time(),
    "duration": lambda r, first: datetime.timedelta(seconds=918610 if first else r.randrange(1, 10**6)),
}


def make(r, makers):
    kinds = [r.choice([*makers]) for _ in range(r.randrange(1, 6))]
    kinds.insert(r.randrange(len(kinds) + 1), "integer")
    whole = kinds.index("integer")  # so that no row is blank
    gaps = r.choice([0, 0, 0.2])
    rows = [
        [None if n and at != whole and r.random() < gaps else makers[kind](r, not n) for at, kind in enumerate(kinds)]
        for n in range(r.choice([1, 2, 3, 7, 45]))
    ]
    return r.sample(NAMES, len(kinds)), kinds, rows


def laid_out(r, names, kinds, rows):
    """With what people put around a table."""
    body = [[f" {v} " if isinstance(v, str) and r.random() < 0.1 else v for v in row] for row in rows]
    if kinds[0] == "text" and r.random() < 0.5:
        sums = [
            sum(filter(None, cells)) if kind == "integer" else None for kind, *cells in zip(kinds, *rows, strict=True)
        ]
        body.append(["Total", *sums[1:]])
    if r.random() < 0.2:
        body.insert(r.randrange(len(body)), [])
    if r.random() < 0.3:
        body += [[], ["Source: the ledger"]]
    remark = ["For the board", *[None] * (len(names) - 2), "Page 1"]
    above = r.choice(
        [[], [], [["Sales, by region"], []], [["Report"], remark], [[]] * 259, [["Exported:", "2026-03-01"], []]]
    )
    margin = [None] * r.choice([0, 0, 1])
    return [margin + row if row else row for row in (*above, names, *body)]


def as_csv(r, table):
    separator = r.choice(",;\t|")
    mark, group = r.choice(
        [(".", ""), (".", ","), (",", ""), (",", "."), (",", "\u00a0")][: 2 if separator == "," else 5]
    )
    day = r.choice(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%Y/%m/%d"])

    def spell(value):
        if isinstance(value, datetime.date):
            return value.strftime(day + " %H:%M:%S" * isinstance(value, datetime.datetime))
        if type(value) in (int, float):
            return f"{value:,}".translate({ord(","): group, ord("."): mark})
        return value

    rows = [[*map(spell, row)] for row in laid_out(r, *table)]
    if r.random() < 0.5:  # as a spreadsheet saves it
        rows = [row + [None] * (max(map(len, rows)) - len(row)) for row in rows]
    end, text = r.choice(["\n", "\r\n", "\r"]), io.StringIO()
    text.write(f"sep={separator}\r\n" * (r.random() < 0.1))
    csv.writer(text, delimiter=separator, quoting=r.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])).writerows(rows)
    return packed(r, text.getvalue().replace("\r\n", end).encode(r.choice(["utf-8", "utf-8", "utf-8-sig", "utf-16"])))


def as_json(r, table):
    names, _, rows = table
    sparse, options = r.random() < 0.5, {"default": str, "ensure_ascii": r.random() < 0.5}
    records = [{k: v for k, v in zip(names, row, strict=True) if v is not None or not sparse} for row in rows]
    lines = r.choice(["\n", "\r\n", "\n\n"]).join(json.dumps(record, **options) for record in records)
    listed = json.dumps(r.choice([records, {"rows": records}]), indent=r.choice([None, 2]), **options)
    return packed(r, r.choice([lines, lines, listed]).encode(r.choice(["utf-8", "utf-8-sig"])))


def packed(r, data):
    return r.choice([bytes] * 8 + [gzip.compress, bz2.compress, lzma.compress, lambda d: workbooks.zipped({"t": d})])(
        data
    )


def as_parquet(table):
    names, _, rows = table
    return pd.DataFrame(rows, columns=names, dtype=object).to_parquet()


def expect(table, data, name, case):
    names, kinds, rows = table
    reply, read = inspected(data, name)
    assert ([column["name"] for column in reply["columns"]], read) == (names, rows), (case, reply, read, table)
    if not name.endswith(".parquet"):
        types = ["text" if kind in ("code", "long id") else kind for kind in kinds]
        assert [column["type"] for column in reply["columns"]] == types, (case, reply)


def check(seeds):
    for seed in seeds:
        r = random.Random(seed)
        table, name = make(r, MAKERS), r.choice(["t.csv", "t.json", 'it\'s "x" 表.txt', "~t.zip", "file:t"])
        for _ in range(3):
            expect(table, as_csv(r, table), name, (seed, "csv"))
        expect(table, as_json(r, table), name, (seed, "json"))
        expect(table, as_parquet(table), "t.parquet", (seed, "parquet"))
        table, write = make(r, MAKERS | IN_WORKBOOKS), workbooks.WRITERS[seed % len(workbooks.WRITERS)]
        expect(table, write(laid_out(r, *table)), name, (seed, write.__name__))
    return len(seeds)


def jumbles(seeds):
    """Whatever a file holds, it gets a reason, or an answer that `read_with` bears out. Returns how many answers."""
    answers = 0
    pieces = [*',,,;\t\n\n\n\r" ab1200.-%', "Total", "NA", "2026-01-13", "1/2/26", "true", "é", "#N/A", "Page 1", "1,5"]
    cells = [None, None, None, "a", "b", "Total", "1,5", "kg", "NA", 1, 2020, 2.5, True, MOMENT.date(), MOMENT.time()]
    for seed in seeds:
        r = random.Random(seed)
        rows = [r.choices(cells, k=r.randrange(1, 5)) for _ in range(r.randrange(1, 8))]
        merges = [(top := r.randrange(4), left := r.randrange(3), top + r.randrange(3), left + r.randrange(3))]
        records = "\n".join(json.dumps(dict(zip("abcd", row, strict=False)), default=str) for row in rows)
        for data in "".join(r.choices(pieces, k=r.randrange(40))), workbooks.xls(rows, merges), records:
            try:
                inspected(data, header_row=r.choice([None, None, None, 0, 1, 2]))
                answers += 1
            except FileToolError as error:
                assert "damaged" not in str(error), (seed, error)
    return answers
