"""What is attached to a run's reply."""

from collections.abc import Mapping, Sequence
from itertools import islice

from reachbox.calls.envelope import Attachment
from reachbox.sandbox.result import Result
from reachbox.units import MIB

MAX_FIGURES, MAX_FIGURE_BYTES = 10, 3 * MIB  # model APIs refuse much more
_IMAGES = {b"\x89PNG\r\n\x1a\n": "image/png", b"\xff\xd8\xff": "image/jpeg"}


def of_run(result: Result, saved: Mapping[str, bytes]) -> tuple[tuple[Attachment, ...], dict[str, bytes], list[str]]:
    """The attachments, the figures that are no file of the workspace, and notes on what is left out."""
    made = figures(result, saved)
    attached, notes = attachable(made), []
    if len(attached) < len(made):
        notes.append(f"Only {len(attached)} of {len(made)} images are attached; draw fewer, or smaller ones.")
    return attached, {str(figure.name): figure.data for figure in made if figure.name not in saved}, notes


def figures(result: Result, saved: Mapping[str, bytes]) -> list[Attachment]:
    """The figures that were shown or, if none was, the images that were saved."""
    shown = (display.data for display in result.displays if display.mime == "image/png")
    named = {f"figure-{result.run_id[:6]}-{number}.png": data for number, data in enumerate(shown, 1)}
    return [
        Attachment(mime, data, name)
        for name, data in (named or saved).items()
        for signature, mime in _IMAGES.items()
        if data.startswith(signature)
    ]


def attachable(made: Sequence[Attachment]) -> tuple[Attachment, ...]:
    return tuple(islice((figure for figure in made if len(figure.data) <= MAX_FIGURE_BYTES), MAX_FIGURES))
