"""Notes that name the fix for what went wrong in a run, where its own output does not.

They are drawn from hostile output, so only its end is read, and a note repeats none of it but a plain name.
"""

from typing import Any

from reachbox.tools.sandbox.diagnosis import known_errors, missing, paths, silent_errors
from reachbox.tools.sandbox.diagnosis.attempt import Attempt
from reachbox.tools.sandbox.diagnosis.lookup import Question, look_up
from reachbox.tools.sandbox.runtime import Runtime

__all__ = ["Attempt", "diagnose"]


async def diagnose(runtime: Runtime, attempt: Attempt) -> tuple[dict[str, Any], list[str]]:
    """The reply's fields, and its notes."""
    fields, notes = paths.outside_work(attempt)
    if errors := attempt.errors():
        modules, commands = missing.modules(errors, attempt.code), missing.commands(errors)
        path = paths.not_found(errors)
        if modules or commands or path:
            question = Question(*missing.to_look_for(modules, commands), path, [*attempt.files] if path else [])
            found = await look_up(runtime, attempt.subject, question)
            notes += missing.notes(modules, commands, found, runtime.settings.sandbox)
            notes += paths.notes(path, found.similar, attempt)
            fields |= {"similar_files": found.similar} if found.similar else {}
        notes += known_errors.notes(errors, attempt)
    return fields, notes + silent_errors.notes(attempt)
