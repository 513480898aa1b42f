"""Keeps pandas' answers the same whichever readers are installed, and lets it take a model's commonest habits."""

import functools
import re
import sys
import warnings
from collections.abc import Callable
from importlib.machinery import PathFinder
from typing import Any

from reachbox_guest.script_warnings import warn

# A plain `read_excel` would print one of these for each file, and a model takes that for a failure.
_ABOUT_ENGINES = r"The (default engine for reading 'xlsx' files will change|(xlrd|pyxlsb) engine is deprecated)"
# Frequencies that pandas 3 renamed, and whose old names mean nothing else to it.
_RENAMED = {
    **{old: f"{old}E" for old in ("M", "BM", "SM", "CBM", "Q", "BQ", "Y", "BY")},
    **{old: old.lower() for old in ("H", "BH", "CBH", "S")},
} | {"A": "YE", "BA": "BYE", "AS": "YS", "BAS": "BYS", "T": "min", "L": "ms", "U": "us", "N": "ns"}


def adapt(module: Any, execute: Callable[[Any], None]) -> None:
    execute(module)
    if module.__name__ != "pandas":
        _take_old_frequencies(module)
    elif "pandas.core.config_init" in sys.modules:  # not a script's own pandas.py
        warnings.filterwarnings("ignore", _ABOUT_ENGINES, DeprecationWarning)
        # It comes with PyTables. pandas would hand it `query` and large sums, which it computes a little differently.
        module.set_option("compute.use_numexpr", False)
        if PathFinder.find_spec("openpyxl"):  # it would prefer XlsxWriter, which cannot add to a workbook
            module.set_option("io.excel.xlsx.writer", "openpyxl")


def _take_old_frequencies(offsets: Any) -> None:
    to_offset = offsets.to_offset

    @functools.wraps(to_offset)
    def to_offset_by_either_name(freq: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return to_offset(freq, *args, **kwargs)
        except ValueError:
            if not isinstance(freq, str) or any((*args, *kwargs.values())):  # periods still have the old names
                raise
            if (renamed := re.sub(r"[A-Za-z]+", lambda name: _RENAMED.get(name[0], name[0]), freq)) == freq:
                raise
        offset = to_offset(renamed)
        warn(f"pandas 3 spells {freq!r} as {renamed!r}, which was used", "pandas", FutureWarning)
        return offset

    offsets.to_offset = to_offset_by_either_name
