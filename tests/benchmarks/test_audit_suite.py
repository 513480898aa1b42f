import re

from sqlalchemy import event

from reachbox.benchmarks.suites import audit as bench
from reachbox.store import Store


async def test_every_query_follows_an_index_for_all_that_it_names():
    async with Store() as store:
        history, asked = await bench.filled(store, 500), []
        event.listen(store.engine, "before_cursor_execute", lambda *given: asked.append(given[2:4]))
        for name, query in bench.queries(history, 500).items():
            asked.clear()
            await query()
            assert asked
            for sql, values in list(asked):
                with store.engine.connect() as db:
                    [plan] = [row.detail for row in db.exec_driver_sql(f"EXPLAIN QUERY PLAN {sql}", values)]
                named = re.findall(r"\.(\w+) [=<>] \?", sql)
                assert plan.startswith("SEARCH") or (not named and "LIMIT" in sql), (name, plan)
                assert all(re.search(rf"{column}[=<>]", plan) for column in named), (name, plan)


def test_the_benchmark_runs(monkeypatch):
    monkeypatch.setattr(bench, "SMALL", 200)
    monkeypatch.setattr(bench, "QUICK_LARGE", 400)
    figures = bench.measure(quick=True)
    assert figures and all(figure.value > 0 and figure.baseline > 0 for figure in figures)
