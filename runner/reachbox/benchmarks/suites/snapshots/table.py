"""The table that snapshots are measured on, and the code that uses it."""

import datetime
import random
from pathlib import Path

_ROWS = 20_000  # that take 1 MB in a DataFrame
_PRODUCT = "part 0007"
READ = """import pandas as pd
df = pd.read_csv("/data/{}.csv", parse_dates=["day"], dtype={{"region": "category"}})
"""
LAST_ROW = "print(len(df), *df.iloc[-1])"
EVERY_PAGE = f"""df.order.max(), df.day.max(), df.price.max(), (df.region == "north").sum()
print(df.units.sum(), (df["product"] == {_PRODUCT!r}).sum())"""


class OrderFiles:
    """A table of numbers, strings, dates and categories, as CSV files, with the right answers about it."""

    def __init__(self, folder: Path, copies: int) -> None:
        chance, first = random.Random(0), datetime.date(2020, 1, 1)
        rows = [
            (
                order,
                first + datetime.timedelta(chance.randrange(2000)),
                chance.choice(("north", "south", "east", "west")),
                f"part {chance.randrange(5000):04}",
                chance.randrange(1, 500),
                chance.randrange(100, 100_000) / 4,
            )
            for order in range(_ROWS)
        ]
        body = "".join(",".join(map(str, row)) + "\n" for row in rows)
        for name, count in ("small", 1), ("large", copies):
            with (path := folder / f"{name}.csv").open("w") as file:
                file.writelines(["order,day,region,product,units,price\n", *[body] * count])
            path.chmod(0o644)
        order, day, *rest = rows[-1]
        last = " ".join(map(str, (order, day, "00:00:00", *rest)))
        self.last_row = {"small": f"{_ROWS} {last}", "large": f"{_ROWS * copies} {last}"}
        self.totals = f"{copies * sum(row[4] for row in rows)} {copies * sum(row[3] == _PRODUCT for row in rows)}"
