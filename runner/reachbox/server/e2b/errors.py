"""Each refusal as the status, and the Connect code, from which the SDK chooses its exception."""

import errno
from typing import NamedTuple

from reachbox.calls.envelope import Code, Fault
from reachbox.errors import Busy
from reachbox.sandbox.interactive import CommandNotFound, ContextNotFound
from reachbox.server.errors import REFUSED, problem_of
from reachbox.tools.e2b.errors import SandboxNotFound, SandboxStopped, TooManySandboxes, WrongState

ANSWERED = (*REFUSED, OSError)

_STATUSES: dict[type[Exception], int] = {
    TimeoutError: 504,
    CommandNotFound: 404,
    ContextNotFound: 404,
    WrongState: 409,
    TooManySandboxes: 429,
    Busy: 429,
}
_ERRNOS = {
    errno.ENOENT: 404,
    errno.EEXIST: 409,
    errno.EACCES: 403,
    errno.EPERM: 403,
    errno.EROFS: 403,
    errno.ENOSPC: 507,
    errno.EDQUOT: 507,
    errno.ENOMEM: 507,
}
_CONNECT_CODES = {
    400: "invalid_argument",
    401: "unauthenticated",
    403: "permission_denied",
    404: "not_found",
    409: "already_exists",
    413: "invalid_argument",
    429: "resource_exhausted",
    502: "unavailable",
    504: "deadline_exceeded",
}
_WRITABLE = "; Reachbox has no root user, so write under /home/user or /tmp"


class E2bRefusal(NamedTuple):
    status: int
    message: str
    may_pass: bool = False

    @classmethod
    def of(cls, error: Exception, *, inside: bool) -> "E2bRefusal":
        """``inside`` is for a request to a sandbox, where 404 would mean a missing file and not a missing sandbox."""
        if isinstance(error, SandboxNotFound | SandboxStopped):
            return cls(502 if inside else 404, str(error))
        for kind, status in _STATUSES.items():
            if isinstance(error, kind):
                return cls(status, str(error) or "the request reached its timeout", kind is Busy)
        if isinstance(error, OSError):
            status = _ERRNOS.get(error.errno or 0, 400)
            said = f"{error.strerror}: {error.filename!r:.4200}" if error.filename else str(error)
            return cls(status, said + _WRITABLE * (error.errno == errno.EROFS))
        if isinstance(error, Fault) and error.problem.code == Code.INTERNAL_ERROR:
            return cls(500, error.problem.message)
        status, problem = problem_of(error)
        return cls(status, problem.message, status in (429, 503))

    @property
    def for_rest(self) -> dict[str, object]:
        return {"code": self.status, "message": self.message}

    @property
    def for_connect(self) -> dict[str, object]:
        return {"code": _CONNECT_CODES.get(self.status, "internal"), "message": self.message}
