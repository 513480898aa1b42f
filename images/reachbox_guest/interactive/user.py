"""The user, as an interactive session's code knows it."""

import os

from reachbox_guest import layout


def user_variables(folder: str) -> dict[str, str]:
    """What differs from an ordinary run's. Programs' caches stay out of the user's files."""
    return {
        "HOME": layout.USER_HOME,
        "USER": layout.INTERACTIVE_USER,
        "PWD": os.path.normpath(folder),
        "XDG_CACHE_HOME": f"{layout.HOME}/.cache",
    }


def valid_text(text: str) -> str:
    """A name may hold bytes that are no UTF-8, and JSON may not."""
    return text.encode(errors="surrogateescape").decode(errors="replace")
