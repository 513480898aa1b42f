"""What `python main.py` gives, outside any container."""

import functools
import signal
import subprocess
import sys
import tempfile
from pathlib import Path


@functools.cache
def under_plain_python(code, python=sys.executable):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "main.py").write_bytes(code if isinstance(code, bytes) else code.encode())
        env = {"PATH": "/usr/bin:/bin", "LANG": "C.UTF-8", "HOME": folder, "PYTHONDONTWRITEBYTECODE": "1"}
        options = {"stdin": subprocess.DEVNULL, "capture_output": True, "umask": 0o022, "preexec_fn": _as_in_a_terminal}
        done = subprocess.run([python, "main.py"], cwd=folder, env=env, **options)
        paths = [path for path in Path(folder).rglob("*") if path.is_file() and path.name != "main.py"]
        files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
        exit_code = done.returncode if done.returncode >= 0 else 128 - done.returncode
        stdout, stderr = (text.decode().replace(folder, "/work") for text in (done.stdout, done.stderr))
        return exit_code, stdout, stderr, files


def _as_in_a_terminal():
    """Under `nohup`, or in the background, the tests themselves ignore some signals."""
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


def outcome(result):
    return result.exit_code, result.stdout, result.stderr, result.files
