"""Reachbox lets an agent run code and call tools without being trusted."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from reachbox.calls.caller import Caller
    from reachbox.calls.envelope import Denied, Reply
    from reachbox.client import Client
    from reachbox.config.limits import Limits
    from reachbox.errors import (
        BadRequest,
        Busy,
        ConfigError,
        ContainerLost,
        ReachboxError,
        SessionEnded,
        SnapshotFailed,
        SnapshotRefused,
        Unavailable,
    )
    from reachbox.reach import Reach
    from reachbox.sandbox.blocking import Runner
    from reachbox.sandbox.result import Display, Output, Result, Status, Usage
    from reachbox.sandbox.runner import AsyncRunner

__all__ = [
    "AsyncRunner",
    "BadRequest",
    "Busy",
    "Caller",
    "Client",
    "ConfigError",
    "ContainerLost",
    "Denied",
    "Display",
    "Limits",
    "Output",
    "Reach",
    "ReachboxError",
    "Reply",
    "Result",
    "Runner",
    "SessionEnded",
    "SnapshotFailed",
    "SnapshotRefused",
    "Status",
    "Unavailable",
    "Usage",
]

# Names load on first use, so that a one-shot run never pays for the server's or the store's imports.
_HOMES = {
    "calls.caller": ("Caller",),
    "calls.envelope": ("Denied", "Reply"),
    "client": ("Client",),
    "reach": ("Reach",),
    "errors": (
        "BadRequest",
        "Busy",
        "ConfigError",
        "ContainerLost",
        "ReachboxError",
        "SessionEnded",
        "SnapshotFailed",
        "SnapshotRefused",
        "Unavailable",
    ),
    "sandbox.blocking": ("Runner",),
    "config.limits": ("Limits",),
    "sandbox.result": ("Display", "Output", "Result", "Status", "Usage"),
    "sandbox.runner": ("AsyncRunner",),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"reachbox.{module}"), name)
    raise AttributeError(f"module 'reachbox' has no attribute {name!r}")
