"""Commands that libraries call and most systems lack, made from the sandbox's packages. The system's own come first."""

import importlib
import os
import shutil
import sys

from reachbox_guest.programs.options import BadCommand

_MODULES = {"pdfinfo": "pdfinfo", "pdftoppm": "pdftoppm", "pdftocairo": "pdftoppm"}


def main(name: str) -> None:
    later: list[str] = []  # only those further down the path, so that two copies of this never call each other
    for found in filter(None, (shutil.which(name, path=folder) for folder in os.get_exec_path())):
        later = [] if os.path.samefile(found, sys.argv[0]) else [*later, found]
    if later:
        os.execv(later[0], [later[0], *sys.argv[1:]])
    try:
        importlib.import_module(f"{__name__}.{_MODULES[name]}").main(name, sys.argv[1:])
    except (BadCommand, OSError) as error:
        sys.exit(f"{name}: {error}")
