"""Draws a saved figure once, where pyplot would draw it twice and its display a third time."""

import contextlib
import functools
import os
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from reachbox_guest import pictures

_PLAIN_OPTIONS = {"dpi", "bbox_inches"}
_PLAIN_SETTINGS = {"savefig.transparent": False, "savefig.facecolor": "auto", "savefig.edgecolor": "auto"}
_AS_ON_SCREEN = _PLAIN_SETTINGS | {"savefig.dpi": "figure", "savefig.bbox": None}


class _Png(NamedTuple):
    image: bytes
    is_tight: bool
    artists: int
    stale_callback: Any  # the figure's own


class SavedFigures:
    def __init__(self, pyplot: Any) -> None:
        self._pyplot = pyplot
        self._saved: weakref.WeakKeyDictionary[Any, _Png] = weakref.WeakKeyDictionary()
        pyplot.Figure.savefig = self._for_figure(pyplot.Figure.savefig)
        pyplot.savefig = self._for_pyplot(pyplot.savefig)

    def image_of(self, figure: Any) -> bytes | None:
        """Its PNG file, if that shows all of it as it is now."""
        if not (saved := self._saved.get(figure)) or len(figure.findobj()) != saved.artists:
            return None
        return saved.image if saved.is_tight or _is_whole(figure) else None

    def _for_figure(self, savefig: Any) -> Callable[..., Any]:
        @functools.wraps(savefig)
        def save_and_keep(figure: Any, fname: Any, **options: Any) -> Any:
            outcome = savefig(figure, fname, **options)
            self._keep(figure, fname, options)
            return outcome

        return save_and_keep

    def _for_pyplot(self, savefig: Any) -> Callable[..., Any]:
        @functools.wraps(savefig)
        def save_without_redrawing(fname: Any, **options: Any) -> Any:
            figure = self._pyplot.gcf()
            if not options and _is_png(fname) and self._has(_AS_ON_SCREEN) and _draws_the_same_again(figure):
                return figure.savefig(fname)
            outcome = savefig(fname, **options)
            self._keep(figure, fname, options)
            return outcome

        return save_without_redrawing

    def _keep(self, figure: Any, path: Any, options: dict[str, Any]) -> None:
        """Until any of its artists changes, which is also what makes a window draw again."""
        self._forget(figure)
        box = options.get("bbox_inches") or self._pyplot.rcParams["savefig.bbox"]
        is_plain = options.keys() <= _PLAIN_OPTIONS and self._has(_PLAIN_SETTINGS) and isinstance(box, str | None)
        if is_plain and not self._pyplot.isinteractive() and _is_png(path) and (image := _read_if_small(path)):
            self._saved[figure] = _Png(image, box == "tight", len(figure.findobj()), figure.stale_callback)
            figure.stale_callback = self._forget

    def _forget(self, figure: Any, *_: object) -> None:
        if saved := self._saved.pop(figure, None):
            figure.stale_callback = saved.stale_callback

    def _has(self, settings: dict[str, Any]) -> bool:
        return all(self._pyplot.rcParams[name] == value for name, value in settings.items())


def _is_png(path: Any) -> bool:
    return isinstance(path, str | os.PathLike) and str(path).endswith(".png")


def _draws_the_same_again(figure: Any) -> bool:
    """A layout engine moves things a little at each drawing, and a listener counts them."""
    is_fixed = type(figure.get_layout_engine()).__name__ in ("NoneType", "PlaceHolderLayoutEngine")
    is_agg = type(figure.canvas).__name__ == "FigureCanvasAgg"
    return is_fixed and is_agg and not figure.canvas.callbacks.callbacks.get("draw_event")


def _read_if_small(path: Any) -> bytes | None:
    with contextlib.suppress(OSError):
        if os.path.isfile(path) and os.path.getsize(path) <= pictures.MAX_BYTES:
            with open(path, "rb") as file:
                image = file.read()
            return image if max(image[16:20], image[20:24]) <= pictures.MAX_SIDE.to_bytes(4) else None
    return None


def _is_whole(figure: Any) -> bool:
    """A display takes in a legend or a label that lies over the edge, where the file cuts it off."""
    drawn, edge = figure.get_tightbbox(), figure.bbox_inches
    return bool(drawn.x0 >= 0 and drawn.y0 >= 0 and drawn.x1 <= edge.x1 and drawn.y1 <= edge.y1)
