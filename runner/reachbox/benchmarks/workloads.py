"""The three scripts that speed is stated on, their input, and their right answers."""

import ast
import functools
import random
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

GROUPBY = """\
import pandas as pd

sales = pd.read_csv("sales.csv")
print((sales.units * sales.price).groupby(sales.region).sum().round(2).to_dict())
"""
PLOT = """\
import matplotlib.pyplot as plt
import pandas as pd

pd.read_csv("sales.csv").groupby("region").units.sum().plot.bar()
plt.savefig("units.png")
plt.close()
print("ok")
"""


@dataclass(frozen=True)
class Workload:
    name: str
    code: str
    files: Mapping[str, bytes]
    answer: object
    packages: tuple[str, ...] = ()

    def check(self, stdout: str) -> None:
        """A fast wrong answer is no measurement."""
        text = stdout.strip()
        if (text if isinstance(self.answer, str) else ast.literal_eval(text)) != self.answer:
            raise AssertionError(f"{self.name} printed {text[:200]!r}, not {self.answer!r}")

    def with_a_package(self) -> "Workload":
        """The same job, after importing a small package that the sandbox lacks."""
        return replace(self, code=f"import humanize\n{self.code}", packages=("humanize==4.12.3",))


@functools.cache
def standard() -> dict[str, Workload]:
    chance = random.Random(0)
    rows = [
        (chance.choice("NSEW"), f"p{chance.randrange(50)}", chance.randrange(1, 20), chance.randrange(100, 10_000))
        for _ in range(10_000)
    ]
    cents: dict[str, int] = defaultdict(int)
    for region, _, units, price in rows:
        cents[region] += units * price
    table = "".join(f"{region},{product},{units},{price / 100}\n" for region, product, units, price in rows)
    files = {"sales.csv": f"region,product,units,price\n{table}".encode()}
    workloads = (
        Workload("hello", "print(1 + 1)\n", {}, "2"),
        Workload("groupby", GROUPBY, files, {region: total / 100 for region, total in cents.items()}),
        Workload("plot", PLOT, files, "ok"),
    )
    return {workload.name: workload for workload in workloads}
