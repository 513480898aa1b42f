import subprocess
import sys

from reachbox.installing import bytecode


def test_all_but_a_packages_own_tests_are_compiled(tmp_path):
    folder = tmp_path / "tests" / "an environment"
    sources = {"a/one.py": "1", "a/testing/two.py": "2", "a/tests/three.py": "3", "a/broken.py": "print 4"}
    for name, text in sources.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    subprocess.run([sys.executable, "-I", "-S", bytecode.__file__, folder], check=True)
    assert {path.name.partition(".")[0] for path in folder.rglob("*.pyc")} == {"one", "two"}
