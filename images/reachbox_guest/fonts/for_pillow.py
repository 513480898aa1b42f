"""Pillow draws a box, and says nothing, for a character that its default font lacks. This picks a font that has it."""

import functools
from collections.abc import Callable
from typing import Any

from reachbox_guest import fonts
from reachbox_guest.script_warnings import warn

_DEFAULT_FAMILY = "Aileron"  # it has little beyond ASCII


def adapt(module: Any, execute: Callable[[Any], None]) -> None:
    execute(module)
    (_find_fonts if module.__name__ == "PIL.ImageFont" else _replace_default_font)(module)


def _find_fonts(image_font: Any) -> None:
    truetype = image_font.truetype

    @functools.wraps(truetype)
    def find_ours_too(font: Any, *args: Any, **kwargs: Any) -> Any:
        return truetype(fonts.located(font), *args, **kwargs)

    image_font.truetype = find_ours_too


def _replace_default_font(image_text: Any) -> None:
    begin = image_text.Text.__init__

    @functools.wraps(begin)
    def begin_with_glyphs(self: Any, *args: Any, **kwargs: Any) -> None:
        begin(self, *args, **kwargs)
        if isinstance(self.text, str) and not self.text.isascii() and _is_default(self.font) and fonts.coverage():
            self.font = _best_font(self.text, self.font.size)

    image_text.Text.__init__ = begin_with_glyphs


def _is_default(font: Any) -> bool:
    return hasattr(font, "getname") and font.getname()[0] == _DEFAULT_FAMILY


def _best_font(text: str, size: float) -> Any:
    from PIL import ImageFont

    letters = {*filter(fonts.is_drawn, text)}
    lacking = {name: [letter for letter in letters if letter not in has] for name, has in fonts.coverage().items()}
    name = min(lacking, key=lambda name: sum(1 if letter.isascii() else 100 for letter in lacking[name]))
    font = ImageFont.truetype(fonts.path(name), size)
    advice = "draw each script in a call of its own, or use matplotlib"
    if lacking[name]:
        warn(f"Pillow uses one font for a text, and {name} lacks {min(lacking[name])!r}; {advice}", "PIL")
    elif fonts.needs_shaping(text) and font.layout_engine != ImageFont.Layout.RAQM:
        warn("Pillow cannot join or order the letters of this script here; use matplotlib", "PIL")
    return font
