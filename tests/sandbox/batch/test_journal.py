"""A journal replays an answer only while it would come out the same."""

import io
import json
import os
import shutil

import pytest

from reachbox import Runner
from tests.sandbox.processes import eventually

READS = "print(open('/data/in/a').read(), __import__('os').listdir('/data/in'))"


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data/in").mkdir(parents=True)
    (tmp_path / "data/in/a").write_text("old")
    return tmp_path / "data"


def test_a_batch_that_could_not_write_an_output_runs_afresh(cli, native, data, tmp_path):
    (tmp_path / "jobs.jsonl").write_text(json.dumps({"code": f"{READS}; open('r', 'w')"}))
    (tmp_path / "out/1/r").mkdir(parents=True)
    words = "run", "--batch", tmp_path / "jobs.jsonl", "--data", data, "--out", tmp_path / "out"
    assert cli(*words).returncode == 125
    (tmp_path / "out/1/r").rmdir()
    (data / "in/a").write_text("new")
    again = cli(*words)
    assert (again.returncode, json.loads(again.stdout)["stdout"]) == (0, "new ['a']\n")
    assert "resuming" not in again.stderr


def test_only_a_script_that_may_read_changed_data_runs_again(native, data, tmp_path):
    def same_size_and_time():
        before = (data / "in/a").stat()
        (data / "in/a").write_text("new")
        os.utime(data / "in/a", ns=(before.st_atime_ns, before.st_mtime_ns))

    with Runner(native, data=data) as runner:
        first = last = runner.map([READS, "1"], journal=tmp_path / "journal")
        assert runner.map([READS, "1"], journal=tmp_path / "journal") == first
        for change in (same_size_and_time, (data / "in/b").touch, (data / "in/b").unlink):
            change()
            results = runner.map([READS, "1"], journal=tmp_path / "journal")
            assert results[0].stdout != last[0].stdout and results[1] == first[1]
            last = results
    shutil.copytree(data, other := tmp_path / "other")
    with Runner(native, data=other, pool=0) as runner:
        assert runner.map([READS], journal=tmp_path / "journal")[0].run_id != last[0].run_id


def test_a_line_with_no_stamp_holds_until_the_data_changes(native, data, tmp_path):
    journal = tmp_path / "journal"
    with Runner(native, data=data) as runner:
        (first,) = runner.map([READS], journal=journal)
        header, *_, line = journal.read_text().splitlines()
        entry = json.loads(line)
        journal.write_text(f"{header}\n{json.dumps({'key': entry['key'], 'result': entry['result']})}\n")
        assert runner.map([READS], journal=journal) == [first]
        written, file = journal.stat().st_mtime_ns, data / "in/a"
        eventually(lambda: file.write_text("new") and file.stat().st_mtime_ns > written)  # timestamps are coarse
        runner.map(["1"], journal=journal)
        assert runner.map([READS], journal=journal)[0].stdout == "new ['a']\n"


def test_input_from_a_file_object_and_the_scripts_name_are_never_stale(native, tmp_path):
    with Runner(native) as runner:
        for word in ("one", "two"):
            scripts = {"code": "input()", "stdin": io.BytesIO(word.encode())}, {"code": "__file__", "stem": word}
            results = runner.map(scripts, journal=tmp_path / "journal")
            assert [result.value for result in results] == [repr(word), repr(f"/work/{word}.py")]


def test_a_wheel_that_was_built_again_runs_its_scripts_again(native, wheel, tmp_path):
    options = {"packages": [shutil.copy(wheel, tmp_path)], "journal": tmp_path / "journal"}
    with Runner(native, pool=0) as runner:
        first = runner.map(["1"], **options)
        assert runner.map(["1"], **options) == first
        shutil.copy(wheel, tmp_path)
        assert runner.map(["1"], **options) != first


def test_a_denial_is_replayed_only_while_the_allowlist_still_denies(native, tmp_path):
    """Nothing runs under the wider allowlist, so no request leaves."""
    from reachbox.egress import Egress
    from reachbox.sandbox.batch.fingerprint import Fingerprint
    from reachbox.sandbox.host.data import Shown

    code = "import urllib.request as u\nfor s in ('http', 'https'):\n    try: u.urlopen(s + '://shop.test/a')\n    except OSError: pass"
    (allowlist := tmp_path / "allowlist.yaml").write_text("version: 1\nrules: []\n")
    with Runner(native, allowlist=allowlist, pool=0) as runner:
        (denied,) = runner.map([code], journal=tmp_path / "journal")
        assert denied.egress and runner.map([code], journal=tmp_path / "journal") == [denied]
    allowlist.write_text("version: 1\nrules:\n  - {name: shop, host: shop.test}\n")
    widened = Fingerprint(runner.settings.sandbox, Shown(None, (), ()), Egress(allowlist))
    assert not widened.still_denies(denied, "local")


def test_a_denied_tunnel_is_replayed_while_no_rule_names_its_host(native, tmp_path):
    from reachbox.egress import Egress
    from reachbox.sandbox.batch.fingerprint import Fingerprint
    from reachbox.sandbox.host.data import Shown

    (allowlist := tmp_path / "allowlist.yaml").write_text("version: 1\nrules:\n  - {host: other.test}\n")
    with Runner(native, allowlist=allowlist, pool=0) as runner:
        code = "import http.client, os\nc = http.client.HTTPSConnection(os.environ['https_proxy'].split('/')[2])\nc.set_tunnel('shop.test')\nc.connect()"
        denied = runner.run(code)
    assert [record.method for record in denied.egress] == ["CONNECT"]
    same = Fingerprint(runner.settings.sandbox, Shown(None, (), ()), Egress(allowlist))
    assert same.still_denies(denied, "local")
