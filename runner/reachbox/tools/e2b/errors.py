"""Why an operation on an E2B sandbox was refused, where its SDK tells the reasons apart."""

from reachbox.calls.caller import NotFound
from reachbox.errors import BadRequest


class SandboxNotFound(NotFound):
    """The subject has no such sandbox. Another subject's is not told apart."""

    def __init__(self, sandbox_id: str, why: str = "") -> None:
        # The SDK looks for the words "was not found".
        super().__init__(f"the sandbox {sandbox_id!r:.80} was not found{why and f': {why}'}")


class SandboxStopped(BadRequest):
    """The sandbox was killed or paused, or reached its timeout, while the operation was under way."""


class SandboxPaused(SandboxStopped):
    """The operation ended while the sandbox was being saved, so the snapshot may lack what it did."""


class WrongState(BadRequest):
    """The sandbox is paused and must be running for this, or the request contradicts an earlier one."""


class NotOffered(BadRequest):
    """E2B has this, and Reachbox does not."""

    def __init__(self, what: str, instead: str = "") -> None:
        super().__init__(f"Reachbox does not offer {what}{instead and f'; {instead}'}")


class TooManySandboxes(BadRequest):
    """The subject already has as many running as it may."""
