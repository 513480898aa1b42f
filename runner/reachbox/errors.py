"""The error tree. A script that fails is a result; these are the runner's own failures and bad requests.

ReachboxError
├── BadRequest      the caller's input is wrong; nothing ran
│   ├── ConfigError     a settings, allowlist or tool file is wrong
│   └── SnapshotRefused a snapshot's variables cannot be loaded
├── Unavailable     this machine cannot give a container with every limit; nothing ran
├── Busy            the queue is full; nothing ran, so try again
├── ContainerLost   the container broke in mid-run
├── SnapshotFailed  saving a session hung or broke; nothing was stored
└── SessionEnded    the session's container, and so its state, is gone
"""


class ReachboxError(Exception):
    """The base of Reachbox's errors. Its message is one line: what was wrong, and what to do next."""


class BadRequest(ReachboxError, ValueError):
    """The caller's input is wrong. Nothing ran."""


class ConfigError(BadRequest):
    """A settings file, an allowlist or a tool file is wrong."""


class SnapshotRefused(BadRequest):
    """A snapshot is damaged, is of other versions, or hung or broke as it loaded. No code ran."""


class Unavailable(ReachboxError):
    """No backend can enforce every limit, or a server cannot be reached. The message gives the cause."""


class Busy(ReachboxError):
    """The queue of runs is full. Nothing ran, so try again."""


class ContainerLost(ReachboxError):
    """The container broke during a run, as when Docker restarts. The next run gets a new one."""


class SnapshotFailed(ReachboxError):
    """Saving a session hung or broke. ``state_kept`` says whether the session still has its variables."""

    def __init__(self, message: str, state_kept: bool = True) -> None:
        super().__init__(message)
        self.state_kept = state_kept


class SessionEnded(ReachboxError):
    """The session was closed, was idle for too long, or lost its container. Its state is gone."""
