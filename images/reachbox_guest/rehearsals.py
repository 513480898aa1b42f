"""Small, typical uses of each preloaded library. They leave no state behind that a script could see."""

import _ast
import io
from typing import Any

_ROWS = "".join(f"2026-01-{day:02},{'abc'[day % 3]},{day},{day / 7:.2f}\n" for day in range(1, 29))
_TABLE = f"day,kind,count,share\n{_ROWS}"


def plain() -> None:
    source = "import os\ndef double(n):\n    return 2 * n\nprint(f'{double(1)}', [n for n in 'ab'], file=sink)\n"
    tree: Any = compile(source, "<rehearsal>", "exec", _ast.PyCF_ONLY_AST)
    exec(compile(tree, "<rehearsal>", "exec"), {"sink": io.StringIO()})


def arrays() -> None:
    import numpy

    numbers = numpy.arange(12.0).reshape(3, 4)
    str((numbers * 2 + 1).mean(axis=0).round(2))


def tables() -> None:
    import pandas

    table = pandas.read_csv(io.BytesIO(_TABLE.encode()))
    table["value"] = table["count"] * table.share
    totals = table[table.value > 1].groupby("kind").value.sum().round(2).sort_values()
    str(totals.to_dict()), str(totals), str(table.head())
    table.groupby(table.kind).agg({"count": "mean"}).reset_index().to_csv(io.StringIO())


def charts() -> None:
    import pandas
    from matplotlib import pyplot

    try:
        axes = pandas.Series([1, 2], index=["a", "b"]).plot.bar(title="Rehearsal")
        axes.plot([0, 1], [1, 2])
        axes.figure.savefig(io.BytesIO(), format="png")
    finally:
        pyplot.close("all")
