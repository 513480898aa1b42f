"""The error tree. A script that fails is a result; these are the runner's own failures and bad requests.

ReachboxError
├── BadRequest      the caller's input is wrong; nothing ran
│   └── ConfigError     a settings, allowlist or tool file is wrong
├── Unavailable     this machine cannot give a container with every limit; nothing ran
├── Busy            the queue is full; nothing ran, so try again
├── ContainerLost   the container broke in mid-run
└── SessionEnded    the session's container, and so its state, is gone
"""


class ReachboxError(Exception):
    """Its message is one line: what was wrong, the value, and what to do next."""


class BadRequest(ReachboxError, ValueError):
    pass


class ConfigError(BadRequest):
    pass


class Unavailable(ReachboxError):
    pass


class Busy(ReachboxError):
    pass


class ContainerLost(ReachboxError):
    pass


class SessionEnded(ReachboxError):
    pass
