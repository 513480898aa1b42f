"""The default packages work at a first try, without noise, and within a run's limits."""

import ast

import pytest

from reachbox import Limits
from tests.sandbox.libraries.test_fonts import quiet_value
from tests.sandbox.test_container import value
from tests.support import ROOT

MIB = 2**20


@pytest.mark.slow
def test_pandas_reads_what_it_writes_in_each_format(runner):
    code = """
import io, pandas as pd, pyreadstat, sqlalchemy, warnings
table = pd.DataFrame({"n": [1.5, 2.5], "word": ["a", "é"]})
back = {}
for kind in "xlsx", "ods":
    table.to_excel(f"t.{kind}", index=False)
    back[kind] = pd.read_excel(f"t.{kind}")
with pd.ExcelWriter("t.xlsx", mode="a") as workbook:
    table.to_excel(workbook, sheet_name="more", index=False)
back["added"] = pd.read_excel("t.xlsx", "more", engine="calamine")
table.to_csv("t.csv.zst", index=False)
back["zst"] = pd.read_csv("t.csv.zst")
pyreadstat.write_sav(table, "t.sav")
back["spss"] = pd.read_spss("t.sav")
back["xml"] = pd.read_xml(io.StringIO(table.to_xml(index=False)))
back["html"] = pd.read_html(io.StringIO(table.style.hide().to_html()), flavor="bs4")[0]
table.to_sql("t", database := sqlalchemy.create_engine("sqlite://"), index=False)
back["sql"] = pd.read_sql("t", database)
with warnings.catch_warnings(action="ignore"):  # PyTables says that it pickles text
    table.to_hdf("t.h5", key="t")
    back["hdf"] = pd.read_hdf("t.h5")
[kind for kind, read in back.items() if read.to_markdown() != table.to_markdown()]
"""
    assert quiet_value(runner, code) == "[]"


def test_an_old_workbook_is_read_without_a_warning(runner):
    code = "import pandas as pd\nany(len(sheet) for sheet in pd.read_excel('old.xls', None).values())"
    result = runner.run(code, files={"old.xls": (ROOT / "tests/tools/old.xls").read_bytes()})
    assert (result.value, result.stderr) == ("True", "")


def test_pandas_starts_no_thread_and_computes_by_itself(runner):
    code = "import os, pandas as pd\npd.get_option('compute.use_numexpr'), len(os.listdir('/proc/self/task'))"
    assert value(runner, code, env={"OMP_NUM_THREADS": "1", "NUMEXPR_MAX_THREADS": "4"}) == (False, 1)


def test_frequencies_that_pandas_renamed_work_with_a_warning(runner):
    pairs = {"M": "ME", "2H": "2h", "Q-JAN": "QE-JAN", "A": "YE", "1H30T": "90min", "W-SAT": "W-SAT", "MS": "MS"}
    code = f"""import pandas as pd
series = pd.Series(range(9), pd.date_range("2024-01-01", periods=9, freq="11D"))
same = [series.resample(old).sum().equals(series.resample(new).sum()) for old, new in {pairs}.items()]
print(all(same), series.to_period("M").index[0])
series.resample("fortnight")
"""
    result = runner.run(code)
    assert result.stdout == "True 2024-01\n"
    assert "main.py:3: FutureWarning: pandas 3 spells 'M' as 'ME'" in result.stderr
    assert result.stderr.count("FutureWarning") == 5
    assert "ValueError: Invalid frequency: fortnight" in result.stderr


def test_a_scripts_own_module_may_have_a_librarys_name(runner):
    files = {"duckdb.py": "own = 1", "pandas.py": "own = 2"}
    assert value(runner, "import duckdb, pandas\nduckdb.own + pandas.own", files=files) == 3


@pytest.mark.slow
def test_shap_explains_a_model_within_the_default_limits(runner):
    code = """
import numpy as np, shap, xgboost
x = np.random.default_rng(0).random((300, 3))
model = xgboost.XGBRegressor(n_estimators=20).fit(x, 5 * x[:, 1])
why = shap.TreeExplainer(model)(x)
shap.plots.beeswarm(why)
int(abs(why.values).mean(0).argmax()), np.allclose(why.values.sum(1) + why.base_values, model.predict(x), atol=1e-4)
"""
    assert quiet_value(runner, code) == "(1, True)"


@pytest.mark.slow
def test_duckdb_reads_the_usual_formats_with_no_network(runner):
    code = """
import duckdb, pandas as pd
numbers = pd.DataFrame({"n": [1, 2]})
sums = []
for kind in "csv", "parquet", "json":
    duckdb.sql(f"copy numbers to 't.{kind}'")
    sums += duckdb.sql(f"select sum(n) from 't.{kind}'").fetchone()
sums, duckdb.sql("select hour(timestamptz '2024-01-01 09:00:00 Asia/Tokyo' at time zone 'Europe/Paris')").fetchone()
"""
    assert quiet_value(runner, code) == "([3, 3, 3], (1,))"


@pytest.mark.slow
@pytest.mark.parametrize("database", ["duckdb", "duckdb.connect('/tmp/a.duckdb')"])
def test_a_query_larger_than_memory_raises_and_leaves_no_files(runner, database):
    code = f"""
import duckdb
try:
    {database}.execute("select md5(i::varchar) from range(100000000) t(i) order by 1 offset 99999999").fetchall()
except duckdb.OutOfMemoryException:
    print("too large")
"""
    result = runner.run(code, limits=Limits(memory="200m"))
    assert (result.status, result.stdout, result.files) == ("ok", "too large\n", {})


@pytest.mark.slow
def test_libraries_size_themselves_by_the_runs_limits_unless_told_otherwise(runner):
    code = """
import duckdb, joblib, polars, pyarrow
ask = "select current_setting('threads'), current_setting('memory_limit')"
first = duckdb.connect("b.duckdb")
first.execute("set memory_limit = '60MiB'")
own = duckdb.connect(config={"memory_limit": "50MiB"}), duckdb.connect("b.duckdb")
threads, memory = duckdb.sql(ask).fetchone()
{threads, joblib.cpu_count(), joblib.cpu_count(True), polars.thread_pool_size(), pyarrow.cpu_count()}, memory, [c.sql(ask).fetchone()[1] for c in own]
"""
    result = runner.run(code, limits=Limits(memory="600m", cpus=1))
    assert result.stderr == ""
    threads, memory, own = ast.literal_eval(result.value)
    assert (threads, own) == ({1}, ["50.0 MiB", "60.0 MiB"])
    assert 200 < float(memory.removesuffix(" MiB")) < 420


@pytest.mark.slow
def test_nodes_heap_follows_the_runs_memory(runner):
    if runner.run("command -v node", lang="bash").exit_code:
        pytest.skip("the sandbox has no Node.js")
    code = "node -p 'v8.getHeapStatistics().heap_size_limit'"
    small, large = (runner.run(code, lang="bash", limits=Limits(memory=size)).stdout for size in ("512m", "2g"))
    assert int(small) < 512 * MIB < int(large)
