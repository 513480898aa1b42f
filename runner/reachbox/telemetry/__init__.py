"""What leaves the process for an operator's own systems: spans and logs. Both are set by environment variables."""

import contextlib
import logging
from collections.abc import Iterator

from reachbox.calls.audit.log import Audit
from reachbox.telemetry import logs, tracing


@contextlib.contextmanager
def observing(audit: Audit) -> Iterator[None]:
    tracing.configure()
    if logs.wanted():
        logs.configure()
    with audit.observed(logs.log_call) if logs.calls.isEnabledFor(logging.INFO) else contextlib.nullcontext():
        yield
