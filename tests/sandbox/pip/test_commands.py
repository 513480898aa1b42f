"""The container's pip under default settings, which allow no package."""

import json
import re

from reachbox import Limits

SPELLINGS = """
pip install -q pandas openpyxl
pip3 install -qU --user --no-cache-dir --break-system-packages Pandas 'NumPy>=1.20,<99' scikit_learn PYTHON.docx
python -m pip -q install --upgrade pip --disable-pip-version-check --progress-bar off -i https://mirror.test/simple
python3 -m pip install -r in/requirements.txt
pip install 'pandas[excel]' sklearn sqlite3 'pywin32; sys_platform == "win32"'
uv pip install --system pandas
conda install -y -c conda-forge numpy=2 pandas
"""


def test_every_way_to_ask_for_what_is_installed_succeeds(runner):
    files = {
        "in/requirements.txt": "\ufeff# tables\npandas>=1 \\\n  --hash=sha256:00  # why\n\n-r more.txt\n",
        "in/more.txt": "--no-index\r\ntabulate\r\n-r requirements.txt\r\n",
        "json.py": "raise SystemExit('not the standard module')",
    }
    result = runner.run(f"set -e{SPELLINGS}", lang="bash", files=files)
    assert (result.exit_code, result.stderr, result.package_notes, result.files) == (0, "", (), {})
    assert {"tabulate", "pyxlsb", "numpy==2.*"} <= {*re.findall(r"satisfied: ([a-z]+(?:==2\.\*)?)", result.stdout)}
    assert "openpyxl (" not in result.stdout.partition("tabulate")[0]


def test_a_refusal_and_another_version_are_told_even_if_pip_is_silenced(runner):
    commands = "pip install pandas==0.1", "pip install numpy left-pad", "pip install ./a.whl -e .", "apt-get install x"
    result = runner.run("".join(f"{command} &>/dev/null; echo $?\n" for command in commands), lang="bash")
    assert result.stdout.split() == ["0", "1", "1", "1"]
    version, unlisted, path, apt = result.package_notes
    assert re.search(r"did not install pandas==0.1: pandas \d[\d.]+ is installed", version)
    assert all(part in unlisted for part in ("did not install left-pad:", "which has: none", "sandbox.packages"))
    assert "'./a.whl', '-e .'" in path
    assert "apt cannot install" in apt


def test_list_freeze_and_show_agree_with_the_interpreter(runner):
    code = """
import importlib.metadata as metadata, json, subprocess
said = [subprocess.getoutput(f"pip {words}") for words in ("freeze", "list | grep -i ^pandas", "show Pandas nope")]
print(json.dumps([*said, [f"{one.name}=={one.version}" for one in metadata.distributions()], metadata.version("pandas")]))
"""
    frozen, listed, shown, installed, version = json.loads(runner.run(code).stdout)
    assert sorted(frozen.split()) == sorted(installed)
    assert listed.split() == ["pandas", version]
    assert f"not found: nope\nName: pandas\nVersion: {version}\n" in shown
    assert "Requires: numpy, python-dateutil" in shown


def test_misuse_is_named(runner):
    commands = "pip install", "pip install --wat x", "pip install -r none.txt", "pip wheel x"
    result = runner.run("".join(f"{command}; echo $?\n" for command in commands), lang="bash")
    assert result.stdout.split() == ["2"] * 4
    causes = "at least one package", "--wat", "none.txt: No such file", "there is no pip wheel"
    assert all(cause in line for cause, line in zip(causes, result.stderr.splitlines(), strict=True))


def test_nonsense_and_a_loop_of_questions_are_bounded(runner):
    code = """
import socket
from reachbox_guest import connections, layout
answers = []
for line in [b"[" * 5000, b"\\xff", b'{"command": "install"}', *[b""] * 107]:
    with socket.create_connection(("127.0.0.1", layout.PROXY_PORT), None, (connections.PIP_ADDRESS, 0)) as connection:
        try:
            connection.sendall(line + b"\\n")
            answers.append(connection.recv(4096))
        except OSError:
            answers.append(b"")
sum(b"malformed" in answer for answer in answers), answers.count(b"")
"""
    result = runner.run(code)
    assert result.value == "(100, 10)"
    assert len(result.package_notes) == 2
    assert "pip answers 100 times in a run" in result.package_notes[1]


def test_the_home_folder_is_as_small_as_tmp_where_nothing_may_be_added(runner):
    code = "import os, shutil\nshutil.disk_usage(os.environ['HOME']).total"
    assert runner.run(code).value == str(Limits().tmp)
