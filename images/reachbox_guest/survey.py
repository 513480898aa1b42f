"""Prints what the sandbox has, for ``run_python``'s description."""

import json
import shutil

from reachbox_guest.pip import inventory

_PROGRAMS = {"javascript": "node", "r": "Rscript"}


def main(*, dependencies: bool) -> None:
    """``dependencies``: also find those that another package requires, which takes a tenth of a second."""
    records, required = inventory.records(), set[str]()
    if dependencies:
        from importlib.metadata import Distribution

        from reachbox_guest.pip.listing import required_by

        required = required.union(*(required_by(Distribution.at(path)) for path in records.values()))
    languages = [language for language, program in _PROGRAMS.items() if shutil.which(program)]
    usable = [name for name in records if name != "pytesseract" or shutil.which("tesseract")]
    print(json.dumps({"installed": usable, "dependencies": [*required], "languages": languages}))
