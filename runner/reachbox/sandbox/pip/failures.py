"""An installer's error may quote an index's address, which can hold a token, or a path of the host's."""

import logging

logger = logging.getLogger("reachbox.sandbox")


def for_caller(error: Exception) -> str:
    """The error without any word that could be one of those. The operator's log has them, less any password."""
    logger.warning("packages could not be added: %s", error)
    return " ".join("[...]" if any(mark in word for mark in "/\\@?") else word for word in str(error).split())
