"""A batch that the released commit began is resumed by this one. Each script prints what no second run could."""

import json
import subprocess

from reachbox import Runner
from tests.upgrade.conftest import run

ONCE = "import os; print(os.urandom(8).hex()); open('made.txt', 'w').write('made')"
SCRIPTS = [ONCE, ONCE, {"code": ONCE, "files": {"in.txt": "in"}, "args": ["a"], "env": {"A": "1"}, "timeout": 20}]
MAP = """
import json, sys
from reachbox import Runner
with Runner(pool=0) as runner:
    print(json.dumps([result.stdout for result in runner.map(json.loads(sys.argv[1]), journal=sys.argv[2])]))
"""


def test_a_journal_is_resumed(old_python, tmp_path):
    journal = tmp_path / "done.jsonl"
    printed = json.loads(run(*old_python, "-c", MAP, json.dumps(SCRIPTS), journal))
    with Runner(pool=0) as runner:
        *resumed, added = runner.map([*SCRIPTS, ONCE], journal=journal)
    assert [result.stdout for result in resumed] == printed
    assert [result.files for result in resumed] == [{"made.txt": b"made"}] * 3
    assert len({*printed, added.stdout}) == 4


def test_an_interrupted_command_is_resumed(old_python, tmp_path, cli):
    batch = tmp_path / "jobs.jsonl"
    batch.write_text(f"{json.dumps({'code': ONCE})}\n{json.dumps({'code': 'import time; time.sleep(25)'})}\n")
    with subprocess.Popen([*old_python, "-m", "reachbox", "run", "--batch", batch], stdout=subprocess.PIPE) as old:
        first = json.loads(old.stdout.readline())
        old.kill()
    batch.write_text(batch.read_text().replace("import time; time.sleep(25)", "print(2)"))
    resumed = cli("run", "--batch", batch)
    assert [json.loads(line)["stdout"] for line in resumed.stdout.splitlines()] == [first["stdout"], "2\n"]
