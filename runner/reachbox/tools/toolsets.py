"""The toolsets whose built-in tools every catalogue has."""

from reachbox.tools import builtin_toolsets

chosen = builtin_toolsets
DEFAULT = chosen()
