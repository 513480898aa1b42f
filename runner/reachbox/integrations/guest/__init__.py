"""Programs that the integrations run inside a session. Their text is sent with a cell, so any server can run them."""

from functools import cache
from importlib.resources import files

from reachbox.sandbox.request import CellOptions
from reachbox_guest.layout import CALL_SOCKET

# A script's own `json.py` in /work must not stand in for the library's, so the path is cut down while a program loads.
_LOADER = """
import sys
path, program = sys.path[:], type(sys)("reachbox_program")
sys.path[:] = [folder for folder in path if folder not in ("", ".", "/work")]
try:
    exec(compile(sys.argv.pop(1), "<reachbox>", "exec"), vars(program))
finally:
    sys.path[:] = path
program.main(%r)
"""
START = f"exec({_LOADER % CALL_SOCKET!r}, {{}})"  # the cell's code


@cache
def program(*modules: str) -> CellOptions:
    """The options with which ``START`` runs these modules as one, and calls its ``main``."""
    lines = (line for name in modules for line in files(__name__).joinpath(f"{name}.py").read_text("utf-8").split("\n"))
    return {"args": ["\n".join(line for line in lines if not line.startswith(f"from {__name__}"))]}
