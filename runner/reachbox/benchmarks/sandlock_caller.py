"""The warm process that sandlock's fork mode copies. It runs as a script, with the sandbox's packages.

Its argument gives the policy for each folder, which holds a ``main.py``. It prints a line when it is warm. Then, for
each folder that it reads, it prints as JSON what that script printed in a fork.
"""

import ast
import contextlib
import gc
import io
import json
import os
import signal
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

_SECONDS_TO_HANG = 5


def run(folder: str, only_imports: bool = False) -> None:
    os.chdir(folder)
    script = ast.parse(Path("main.py").read_text())
    if only_imports:
        script.body = [node for node in script.body if isinstance(node, ast.Import | ast.ImportFrom)]
    exec(compile(script, "main.py", "exec"), {"__name__": "__main__"})


def warm_up(folder: str) -> None:
    """Runs the script once. A fork lacks the threads that polars starts, and would wait for them for ever."""
    with contextlib.redirect_stdout(io.StringIO()):
        run(folder, only_imports="polars" in Path(folder, "main.py").read_text())
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


def in_a_fork(sandbox: Any, folder: str, policy: dict[str, list[str]]) -> str:
    def work(_: int) -> None:
        signal.alarm(_SECONDS_TO_HANG)
        run(folder)

    clones = sandbox(**policy, init_fn=lambda: None, work_fn=work).fork(1)
    return str(sandbox(**policy).reduce(["/bin/cat"], clones).stdout.decode())


def serve(policies: dict[str, dict[str, list[str]]]) -> None:
    sandbox = import_module("sandlock").Sandbox
    for folder in policies:
        warm_up(folder)
    gc.freeze()
    print(flush=True)
    for folder in map(str.strip, sys.stdin):
        print(json.dumps(in_a_fork(sandbox, folder, policies[folder])), flush=True)


if __name__ == "__main__":
    serve(json.loads(sys.argv[1]))
