"""The toolsets whose built-in tools every catalogue has."""

from reachbox.calls.adapter import Toolset

DEFAULT: tuple[type[Toolset], ...] = ()
