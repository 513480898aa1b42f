"""Inspects a file, evaluates its `read_with`, and checks that the two agree. It runs in the sandbox."""

import datetime
import json
import math
from pathlib import Path

import pandas as pd

from reachbox_guest.filetools import FileToolError
from reachbox_guest.filetools.tables import inspect_table

_DTYPES = {"integer": "i", "number": "f", "boolean": "b", "date": "M", "datetime": "M", "duration": "m"}


def plain(value):
    if isinstance(value, list | dict):
        return value
    if isinstance(value, pd.Timestamp) and not value.tz and value == value.normalize():
        return value.date()
    return None if pd.isna(value) else value


def shown(value, kind):
    """As the reply's sample has it."""
    if isinstance(value, datetime.date | datetime.time):
        return (pd.Timestamp(value) if kind == "datetime" else value).isoformat()
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    beyond_json = (type(value) is int and value >= 2**53) or value in (math.inf, -math.inf)
    return str(value) if beyond_json or isinstance(value, datetime.timedelta) else value


def inspected(data, name="t", **args):
    """The reply, and the rows that its `read_with` gives."""
    Path(name).write_bytes(data.encode() if isinstance(data, str) else data)
    reply = json.loads(json.dumps(inspect_table(name, **args), allow_nan=False))
    frame = eval(reply["read_with"], {"pd": pd})
    columns = [[*map(plain, frame[name].tolist())] for name in frame]
    rows = [*map(list, zip(*columns, strict=True))]
    assert ([*frame], len(frame)) == ([column["name"] for column in reply["columns"]], reply["rows"]), reply
    kinds = [column["type"] for column in reply["columns"]]
    if not name.endswith(".parquet"):
        assert [dtype.kind for dtype in frame.dtypes] == [_DTYPES.get(kind, "O") for kind in kinds], reply
        assert [[*map(shown, row, kinds)] for row in rows[:5]] == reply["sample"], (reply, rows[:5])
    return reply, rows


def refusal(data, name="t", **args):
    try:
        reply, _ = inspected(data, name, **args)
    except FileToolError as error:
        return str(error)
    raise AssertionError(reply)
