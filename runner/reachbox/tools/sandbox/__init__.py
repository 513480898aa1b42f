"""The built-in code and file tools. They start nothing until one is called, or the ``Sandbox`` is told to prepare."""

from reachbox.tools.sandbox.specs import RUN_CODE, RUN_SCHEMA
from reachbox.tools.sandbox.toolset import Sandbox
from reachbox.tools.workspaces import Conflict, OverQuota

__all__ = ["RUN_CODE", "RUN_SCHEMA", "Conflict", "OverQuota", "Sandbox"]
