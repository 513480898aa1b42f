from reachbox.benchmarks.suites import search as bench


async def test_the_benchmark_counts_recall(tmp_path):
    (tmp_path / "toole_tools.json").write_text('{"Rain&Sun": "Forecasts.", "chess": "Plays games."}')
    (tmp_path / "toole_queries.csv").write_text("Query,Tool\nforecast please,Rain&Sun\ncheckmate,chess\n")
    assert await bench.found_in_ten(tmp_path, "keywords") == [True, False]
