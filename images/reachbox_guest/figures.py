"""Makes matplotlib work with no screen: ``show`` gives displays, and Chinese, Japanese and Korean text has glyphs."""

import contextlib
import functools
import glob
import os
import shutil
import sys
from collections.abc import Callable
from typing import Any

from reachbox_guest import displays

# Made by `prepare`, inside the environment.
FONT_CACHE = os.path.join(sys.prefix, "share", "font-cache")
CJK_FONT = os.path.join("fonts", "ttf", "NotoSansCJKsc-Regular.otf")  # under matplotlib's data folder


def adapt(module: Any, execute: Callable[[Any], None]) -> None:
    if module.__name__ == "matplotlib.pyplot":
        execute(module)
        _show_as_displays(module)
    else:
        _reuse_font_cache()
        execute(module)
        _fall_back_to_cjk(module)


def _reuse_font_cache() -> None:
    """Without a cache, every run would scan the fonts again."""
    for cache in glob.glob(os.path.join(FONT_CACHE, "fontlist-*.json")):
        with contextlib.suppress(OSError):
            shutil.copy(cache, sys.modules["matplotlib"].get_cachedir())


def _fall_back_to_cjk(font_manager: Any) -> None:
    """A setting would not do: styles and seaborn's themes replace the font list."""
    font = os.path.join(sys.modules["matplotlib"].get_data_path(), CJK_FONT)
    find = getattr(font_manager.FontManager, "_find_fonts_by_props", None)
    if not find or not os.path.exists(font):
        return
    fallback = font_manager.FontPath(font, 0) if hasattr(font_manager, "FontPath") else font

    @functools.wraps(find)
    def find_with_fallback(self: Any, prop: Any, fontext: str = "ttf", *args: Any, **kwargs: Any) -> Any:
        fonts = find(self, prop, fontext, *args, **kwargs)
        return [*fonts, fallback] if fontext == "ttf" and fallback not in fonts else fonts

    font_manager.FontManager._find_fonts_by_props = find_with_fallback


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
