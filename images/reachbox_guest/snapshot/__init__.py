"""Saves a session's state as bytes, and loads it into another container's ``__main__``.

Each variable and each setting is an *entry*, with a pickle of its own. The pickles share one memo, so what was one
object stays one. An entry that would not come back as it is gets left out, and is named in the report.
"""

from reachbox_guest.snapshot.loading import load
from reachbox_guest.snapshot.saving import Report, save
from reachbox_guest.snapshot.state_file import Refused

__all__ = ["Refused", "Report", "load", "save"]
