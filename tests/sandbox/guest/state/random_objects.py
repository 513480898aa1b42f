"""The first cell of the property test. It runs in a container, which has the libraries."""

import collections
import dataclasses
import datetime
import decimal
import enum
import fractions
import pathlib
import random

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa


@dataclasses.dataclass
class Record:
    value: object
    more: list = dataclasses.field(default_factory=list)


class Slotted:
    __slots__ = ("value",)


class Rows(list):
    pass


Pair = collections.namedtuple("Pair", "left right")
Color = enum.Enum("Color", "RED GREEN")
DTYPES = ["?", "i1", "u2", ">i4", "i8", "f2", "f4", "f8", "c16", "M8[s]", "m8[ns]", "U3", "S2", "O", "i2,f8"]
COLUMNS = ["int64", "float32", "bool", "Int8", "Float64", "boolean", "str", "string[python]", "object", "category"]
COLUMNS += ["datetime64[s]", "datetime64[ns, Asia/Tokyo]", "timedelta64[ms]", "int16[pyarrow]", "Sparse[int]"]


def scalar(r):
    moment = datetime.datetime(2000, 1, 1) + datetime.timedelta(seconds=r.random() * 1e9)
    text = "".join(chr(r.choice((10, 65, 233, 0x4E2D, 0xD800, 0x1F600))) for _ in range(r.randrange(5)))
    numbers = [r.getrandbits(r.choice((3, 64, 300))), r.random(), -0.0, float("inf"), np.nan, 1j, np.float32(0.1)]
    others = [None, True, text, r.randbytes(3), decimal.Decimal("1.10"), fractions.Fraction(1, 3), pathlib.Path("a")]
    return r.choice([*numbers, *others, moment, moment.date(), pd.Timestamp(moment), pd.NA, pd.NaT, Color.RED])


def numbers(r):
    """Some are small enough to go inside a pickle, and some large enough to be mapped."""
    return np.random.default_rng(r.getrandbits(32)).integers(0, 100, r.choice((0, 12, 12, 3000)))


def array(r):
    values = numbers(r).astype(r.choice(DTYPES))
    return values.reshape(r.choice([(len(values),), (len(values) // 3, 3), (2, len(values) // 6, 3)])).copy(
        r.choice("CF")
    )


def frame(r):
    values = pd.Series(numbers(r))
    kinds = r.choices(COLUMNS, k=r.randint(1, 4))
    columns = ((values > 50 if kind.startswith("bool") else values).astype(kind) for kind in kinds)
    table = pd.DataFrame(dict(zip("abcd", columns, strict=False)))
    days = pd.date_range("2020", periods=len(table), name="day")
    return table.set_axis(r.choice([table.index, days, days.to_period(), pd.MultiIndex.from_arrays([values, days])]))


def arrow(r):
    values = np.resize(numbers(r), r.choice((3, 3, 3, 40_000)))
    series = pl.Series("a", values).cast(r.choice([pl.Int64, pl.Float64, pl.String, pl.Datetime, pl.Decimal(9, 2)]))
    return r.choice([series, series[1:].to_frame(), pa.table({"a": values}).slice(1), pa.array(values).cast("string")])


def view(r, thing):
    if isinstance(thing, np.ndarray):
        return r.choice([thing.T, thing[::-1], thing[1::2], thing[..., :2], thing.view()])
    if isinstance(thing, pd.DataFrame):
        return r.choice([thing[1:], thing["a"], thing.copy(deep=False), thing.iloc[::2], thing.reset_index(drop=True)])
    return thing


def make(r, made, depth=3):
    """It may be, hold, or be a view of anything that was made before."""
    if made and r.random() < 0.3:
        return r.choice([view(r, earlier := r.choice(made)), earlier])
    if not depth or r.random() < 0.4:
        thing = r.choice([scalar, scalar, scalar, array, array, frame, arrow])(r)
    elif r.random() < 0.3:  # made before its items, which may therefore hold it
        made.append(thing := r.choice([list, Rows, collections.deque])())
        thing.extend(make(r, made, depth - 1) for _ in range(r.randrange(4)))
    else:
        first, second = make(r, made, depth - 1), make(r, made, depth - 1)
        (slotted := Slotted()).value = first
        items = {repr(scalar(r)): first, 7: second}
        maps = [items, collections.OrderedDict(items), collections.defaultdict(list, items)]
        sets = [{1, r.random()}, frozenset([r.random()]), bytearray(r.randbytes(2))]
        thing = r.choice([(first, second), Pair(first, second), Record(first), slotted, lambda: first, *maps, *sets])
    made.append(thing)
    return thing


def describe(thing, seen):
    """All that there is to know of it, and which of its parts are one object."""
    if not isinstance(thing, int | float | str | bytes | tuple):
        if id(thing) in seen:
            return seen[id(thing)][0]
        seen[id(thing)] = len(seen), thing
    if isinstance(thing, np.ndarray):
        parts = thing.dtype, thing.shape, thing.flags.writeable, thing.tolist()
    elif isinstance(thing, pd.DataFrame | pd.Series):
        hashes = pd.util.hash_pandas_object(thing).tolist()
        parts = repr(pd.DataFrame(thing).dtypes.tolist()), repr(thing.index[:2]), hashes
    elif isinstance(thing, pl.Series | pl.DataFrame):
        parts = pl.DataFrame(thing).schema, len(thing), pl.DataFrame(thing)[::997].rows()
    elif isinstance(thing, pa.Table | pa.Array):
        parts = len(thing), str(thing)
    elif isinstance(thing, list | tuple | collections.deque):
        parts = [describe(part, seen) for part in thing]
    elif isinstance(thing, dict):
        parts = [(key, describe(part, seen)) for key, part in thing.items()]
    elif isinstance(thing, Record | Slotted):
        parts = describe(thing.value, seen)
    elif isinstance(thing, set | frozenset):
        parts = sorted(thing)
    else:
        parts = describe(thing(), seen) if callable(thing) else (repr(thing), thing is np.nan)
    return type(thing).__name__, parts


def write_to(things):
    """A write must show in the same other objects as it would have."""
    for thing in things[::2]:
        if isinstance(thing, np.ndarray) and thing.size > 1:
            thing.flat[0] = thing.flat[-1]
        elif isinstance(thing, pd.DataFrame) and len(thing) > 1 and not isinstance(thing.a.dtype, pd.SparseDtype):
            thing.iloc[1, 0] = thing.iloc[-1, 0]
        elif isinstance(thing, list):
            thing.append("new")


def fill(seed, count):
    r, made = random.Random(seed), []
    globals().update({f"variable_{number}": make(r, made) for number in range(count)})
    return made
