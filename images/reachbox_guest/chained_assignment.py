"""Keeps pandas' warning that an assignment changed nothing from being lost to ``filterwarnings("ignore")``.

Scripts begin with that line to be rid of noise, and under pandas 2 their chained assignments did take effect.
A filter that names the warning's class or its text still silences it.
"""

import warnings
from collections.abc import Callable
from typing import Any


def adapt(errors: Any, execute: Callable[[Any], None]) -> None:
    execute(errors)
    if category := getattr(errors, "ChainedAssignmentError", None):
        category.__init__ = _outrank_blanket_filter


def _outrank_blanket_filter(warning: Warning, *_: object) -> None:
    """Python makes a warning's object before it looks at the filters."""
    for action, text, category, module, _line in warnings.filters:
        if isinstance(warning, category) and (not text or text.match(str(warning))):
            if action == "ignore" and category is Warning and not text and not module:
                warnings.filterwarnings("default", category=type(warning))
            return
