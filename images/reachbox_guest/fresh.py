"""The entry of a fresh interpreter, for a script to which a warm one would give another answer."""

from reachbox_guest.script import resume as main

__all__ = ["main"]
