"""A state is mapped, and one that cannot be loaded whole is refused. These call the guest's own functions."""

import pytest

STATE = """
import os, random, sys, types
from reachbox_guest import snapshot

def saved(**variables):
    vars(module := types.ModuleType("__main__")).update(variables)
    pieces = []
    assert not (skipped := snapshot.save(module, lambda piece: pieces.append(bytes(piece)))["skipped"]), skipped
    return b"".join(pieces)

def load(state):
    module = types.ModuleType("__main__")
    before = {**vars(module)}
    with open(os.memfd_create("state"), "wb") as file:
        file.write(state); file.flush()
        try:
            return module, snapshot.load(module, file.fileno())
        except snapshot.Refused as error:
            assert vars(module) == before
            return None, str(error)
"""
LIBRARY = """
library = sys.modules["shop"] = types.ModuleType("shop"); library.__version__ = "1.2.3"
library.__spec__ = os.__spec__
exec("class Order: pass", vars(library))
state = saved(first=1, order=library.Order())
"""


def printed(runner, code):
    result = runner.run(STATE + code)
    assert (result.exit_code, result.stderr) == (0, ""), result.stderr
    return result.stdout.splitlines()


def test_a_state_that_is_cut_or_changed_anywhere_is_refused(sandbox):
    code = """
import pickle
state, r = saved(rows=[*range(100)], memory=pickle.PickleBuffer(bytearray(8 * 4096))), random.Random(0)
damaged = [b"", state + b"0", state[1:], *(state[:r.randrange(len(state))] for _ in range(50))]
for at in [*range(-100, 0), *(r.randrange(len(state)) for _ in range(200))]:
    damaged.append(changed := bytearray(state)); changed[at] ^= 1 << r.randrange(8)
print(load(state)[0].rows[-1], sorted({load(each)[1] for each in damaged}))
"""
    assert printed(sandbox, code) == ["99 ['its state is corrupt', 'its state is cut short or corrupt']"]


def test_another_python_or_release_of_a_library_is_refused(sandbox):
    code = """
for library.__version__ in ("1.2.9", "1.3.0"):
    module, report = load(state)
    print(module.first if module else report)
library.__version__ = "1.2.3"; del library.Order
print(load(state)[1])
del sys.modules["shop"]
print(load(state)[1])
snapshot.state_file._MAKER = b"format 1, Python 3.99".ljust(32)
print(load(state)[1])
"""
    patch, minor, changed, missing, python = printed(sandbox, LIBRARY + code)
    assert (patch, minor) == ("1", "it holds objects of shop 1.2.3, and this sandbox has 1.3.0")
    assert changed.startswith("loading order failed with AttributeError")
    assert missing == "loading shop failed with ModuleNotFoundError: No module named 'shop'"
    assert python.endswith("and this sandbox has format 1, Python 3.99")


def test_a_setting_that_cannot_be_made_again_is_named_and_the_variables_survive(sandbox):
    code = """
state = saved(rows=[1])
random.setstate = None
module, report = load(state)
print(module.rows, [*report["skipped"]])
"""
    assert printed(sandbox, code) == ['[1] ["random\'s state"]']


FRAMES = {
    "pandas": """
import pandas as pd
texts = pd.Series(pa.chunked_array([pa.array(half).cast("large_string") for half in np.split(i, 2)]), dtype="str")
frame = pd.DataFrame({"i": i, "s": texts, "t": pd.to_datetime(i, utc=True), "c": pd.Categorical.from_codes(i % 2, ["a", "b"]), "n": pd.array(i, "Int64")})
frame = frame.set_index("t"); size = frame.memory_usage(deep=True).sum()
def columns(frame): return [pa.array(each) for each in (frame.i.values, frame.index.asi8, frame.c.array.codes, frame.n.array._data)] + pa.array(frame.s).chunks
""",
    "polars": """
import polars as pl
frame = pl.DataFrame({"i": i}).with_columns(s=pl.col("i").cast(pl.String), t=pl.col("i").cast(pl.Datetime)); size = 32 * len(i)
def columns(frame): return [each.to_arrow(compat_level=pl.CompatLevel.newest()) for each in frame]
""",
}


@pytest.mark.parametrize("library", ["pandas", pytest.param("polars", marks=pytest.mark.slow)])
def test_columns_are_saved_once_with_no_copy_and_are_then_mapped(sandbox, library):
    code = f"""
import numpy as np, pyarrow as pa, tracemalloc
i = np.arange(400_000)
{FRAMES[library]}
state = saved(frame=frame, part=frame[5:])
def used(): return tracemalloc.get_traced_memory()[1] + pa.total_allocated_bytes()
vars(module := types.ModuleType("__main__")).update(frame=frame)
tracemalloc.start(); before, peaks = used(), []
snapshot.save(module, lambda _: peaks.append(used()))
print(len(state) < 1.1 * size, max(peaks) - before < size / 10)
tracemalloc.stop()
module, _ = load(state)
[(start, end)] = [[int(at, 16) for at in line.split()[0].split("-")] for line in open("/proc/self/maps") if "memfd:state" in line]
print(all(start <= column.buffers()[1].address < end for column in columns(module.frame)), module.part.equals(frame[5:]))
"""
    assert printed(sandbox, code) == ["True True", "True True"]
