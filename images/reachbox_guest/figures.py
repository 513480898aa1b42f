"""Makes matplotlib work with no screen: ``show`` gives displays."""

import functools
from collections.abc import Callable
from typing import Any

from reachbox_guest import displays
from reachbox_guest.saved_figures import SavedFigures


def adapt(pyplot: Any, execute: Callable[[Any], None]) -> None:
    execute(pyplot)
    displays.as_saved = SavedFigures(pyplot).image_of
    _show_as_displays(pyplot)


def _show_as_displays(pyplot: Any) -> None:
    shown: list[Any] = []
    savefig = pyplot.savefig

    @functools.wraps(pyplot.show)
    def show(*_: Any, **__: Any) -> None:
        """Like a window that is then closed, so the next plot starts a new figure."""
        if figures := displays.open_figures():
            shown[:] = [pyplot.gcf()]
            for figure in figures:
                displays.show_figure(figure)
            pyplot.close("all")

    @functools.wraps(savefig)
    def save_even_after_show(*args: Any, **kwargs: Any) -> Any:
        """With no screen, ``show()`` then ``savefig()`` saves the figure, and scripts count on it."""
        return (shown[0].savefig if shown and not pyplot.get_fignums() else savefig)(*args, **kwargs)

    def show_one(figure: Any, warn: bool = True) -> None:
        displays.show_figure(figure)
        shown[:] = [figure]
        pyplot.close(figure)

    pyplot.show, pyplot.savefig, pyplot.Figure.show = show, save_even_after_show, show_one
