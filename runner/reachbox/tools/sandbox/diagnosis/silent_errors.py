"""Code that pandas 3 runs without complaint, and to another result than its writer has come to expect."""

import re

from reachbox.tools.sandbox.diagnosis.ended_run import EndedRun

_OBJECT = r"""(?:object\b|["'](?:object|O)["'])"""
# A word without which the pattern cannot match, the pattern, and the note.
_HABITS = (
    (
        ".dtype",
        re.compile(rf"\.dtypes?(?:\[.{{1,40}}\]|\.name)? ?[=!]= ?{_OBJECT}"),
        "In pandas 3 a column of text has the dtype `str`, so comparing its dtype with `object` does not find it. "
        "If that was meant to find text, use `pd.api.types.is_string_dtype(column)`.",
    ),
    (
        ".astype(",
        re.compile(r"""\.astype\(["']?(?:np\.)?int(?:64)?["']?\) ?//? ?(?:10 ?\*\* ?9|1e9|1_?000_?000_?000)\b"""),
        "In pandas 3 dates usually count microseconds, so dividing their integers by 10**9 does not give seconds. "
        "If those were dates, use `.dt.as_unit('s').astype('int64')`.",
    ),
)


def notes(run: EndedRun) -> list[str]:
    return [note for word, pattern, note in _HABITS if word in run.code and pattern.search(run.code)]
