"""`Runner.map` and `reachbox run --batch`."""

import json
import subprocess
import sys

import pytest

from reachbox import BadRequest, Result, Runner, Unavailable
from tests.support.calls import *  # noqa: F403
from tests.support.server import serve_command  # noqa: F401


def lines(*scripts):
    return "".join(json.dumps(script) + "\n" for script in scripts)


def test_results_come_in_order_and_failures_are_results(runner):
    scripts = ["import time; time.sleep(0.2); 0", "1 / 0", {"code": "cat a", "lang": "bash"}, "open('a').read()"]
    results = runner.map(scripts, files={"a": "shared"})
    assert [(r.status, r.value or r.stdout) for r in results] == [
        ("ok", "0"),
        ("error", ""),
        ("ok", "shared"),
        ("ok", "'shared'"),
    ]


def test_a_batch_larger_than_the_queue_is_never_busy(native):
    with Runner(native, concurrency=2, queue=0) as runner:
        assert [result.value for result in runner.map(map(str, range(60)))] == [*map(str, range(60))]
        assert runner.map([]) == []


def test_one_bad_script_stops_all_before_any_runs():
    with Runner() as runner:
        for bad, message in (({"code": "1", "lang": "ruby"}, "script 2: lang"), ({"cod": "1"}, "script 2: .*'cod'")):
            with pytest.raises(BadRequest, match=message):
                runner.map(["1", bad])
        assert runner.backend == "auto"


def test_a_journal_skips_only_what_finished_unchanged(native, tmp_path):
    journal, draw = (
        tmp_path / "journal",
        "import os, pandas\nopen('a', 'wb').write(os.urandom(4))\npandas.DataFrame([1])",
    )
    with Runner(native) as runner:
        first = runner.map([draw, draw, "1", "2"], journal=journal, callers=1)
        journal.write_bytes(journal.read_bytes()[:-20])
        again = runner.map(["1 ", draw, draw, "2"], journal=journal)
        assert again[1:3] == first[:2] and first[0].files != first[1].files
        assert not {again[0].run_id, again[3].run_id} & {result.run_id for result in first}
        assert runner.map(["2"], journal=journal) == [again[3]]
        (tmp_path / "thesis").write_text("my work")
        with pytest.raises(BadRequest, match="not a batch's journal"):
            runner.map(["1"], journal=tmp_path / "thesis")
        assert (tmp_path / "thesis").read_text() == "my work"


def test_the_command_resumes_after_a_kill_and_then_starts_afresh(cli, native, tmp_path):
    (data := tmp_path / "data").mkdir()
    waits = "import os, time\nwhile not os.path.exists('/data/go'): time.sleep(0.01)"
    (tmp_path / "jobs.jsonl").write_text(lines({"code": "1"}, {"code": waits}))
    words = ["run", "--batch", tmp_path / "jobs.jsonl", "--data", data]
    with subprocess.Popen([sys.executable, "-m", "reachbox", *words], stdout=subprocess.PIPE) as process:
        before = json.loads(process.stdout.readline())
        assert "another batch is using" in cli(*words).stderr
        process.kill()
    (data / "go").touch()
    resumed, afresh = ([*map(json.loads, cli(*words).stdout.splitlines())] for _ in range(2))
    assert resumed[0] == before and resumed[1]["status"] == "ok"
    assert afresh[0]["run_id"] != before["run_id"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_saved_on_windows_with_paths_and_an_out_folder(cli, native, tmp_path, encoding):
    (tmp_path / "copy.sh").write_text("cat in.csv > out.csv; echo $K")
    (tmp_path / "in.csv").write_text("表")
    text = lines({"id": "表", "script": "copy.sh", "files": ["in.csv"]}) + "\n" + lines({"code": "exit(3)"})
    (tmp_path / "jobs.jsonl").write_text(text, encoding=encoding, newline="\r\n")
    done = cli("run", "--batch", tmp_path / "jobs.jsonl", "--env", "K=v", "--out", tmp_path / "out")
    results = [*map(json.loads, done.stdout.splitlines())]
    assert [(r["id"], r["exit_code"], r["stdout"]) for r in results] == [("表", 0, "v\n"), (3, 3, "")]
    assert (done.returncode, (tmp_path / "out/表/out.csv").read_text()) == (1, "表")
    assert Result.from_json({key: value for key, value in results[0].items() if key != "id"}).files == {
        "out.csv": "表".encode()
    }


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("{oops", "malformed"),
        ('{"cod": "1"}', "unknown field `cod`"),
        ("{}", 'either "code" or "script"'),
        ('{"id": 1, "code": ""}', "used twice"),
        ('{"id": "../x", "code": ""}', "cannot name a folder"),
        ('{"script": "absent.py"}', "cannot read"),
        ('{"code": "", "files": {"../x": ""}}', "holds '..'"),
    ],
)
def test_a_bad_line_is_named_and_nothing_runs(cli, tmp_path, line, cause):
    (tmp_path / "jobs.jsonl").write_text(lines({"code": "print(1)"}) + line)
    done = cli("run", "--batch", "jobs.jsonl", cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (125, "", 1)
    assert "jobs.jsonl:2: " in done.stderr and cause in done.stderr


@pytest.mark.slow
def test_a_batch_runs_on_a_server_and_waits_out_a_busy_one(cli, native, serve_command, monkeypatch, tmp_path):  # noqa: F811
    monkeypatch.setenv("REACHBOX_CONCURRENCY", "1")
    monkeypatch.setenv("REACHBOX_QUEUE", "1")
    key, server = cli("keys", "create", "ana", "--scope", "sandbox:run").stdout.strip(), serve_command()
    with Runner() as runner:
        results = runner.map([f"open('a', 'w').write('{n}')" for n in range(5)], server=server.url, key=key, timeout=9)
        assert [result.files for result in results] == [{"a": b"%d" % n} for n in range(5)]
        assert runner.backend == "auto"
        with pytest.raises(BadRequest, match=r"the server said: .*timeout"):
            runner.map(["1"], server=server.url, key=key, timeout=999)
        with pytest.raises(BadRequest, match="cannot set allow"):
            runner.map(["1"], server=server.url, key=key, allow=["example.test"])
        (tmp_path / "jobs.jsonl").write_text(lines({"code": "6 * 7"}))
        done = cli("run", "--batch", tmp_path / "jobs.jsonl", "--server", server.url, env={"REACHBOX_KEY": key})
        assert json.loads(done.stdout)["value"] == "42"
        server.terminate()
        server.wait()
        with pytest.raises(Unavailable, match="no result came"):
            runner.map(["1"], server=server.url, key=key)
