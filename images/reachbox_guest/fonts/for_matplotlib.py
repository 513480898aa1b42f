"""Gives each text in a figure the fonts that it needs, and loads no others.

A setting would not do: styles and seaborn's themes replace the list of fonts.
"""

import _thread
import contextlib
import functools
import glob
import shutil
import sys
from collections.abc import Callable
from typing import Any

from reachbox_guest import fonts

_BOLD = ("semibold", "demibold", "demi", "bold", "heavy", "extra bold", "black")
# matplotlib looks fonts up by their properties alone, so this holds the text that a thread is measuring or drawing.
_current = _thread._local()
_said: dict[str, Any] = {}


def adapt(module: Any, execute: Callable[[Any], None]) -> None:
    if module.__name__ == "matplotlib.font_manager":
        _reuse_font_cache()
    execute(module)
    with contextlib.suppress(AttributeError):  # a user's own version of matplotlib may be built otherwise
        _ADAPTERS[module.__name__](module)


def _reuse_font_cache() -> None:
    """Without a cache, every run would scan the fonts again."""
    for cache in glob.glob(f"{fonts.CACHE}/fontlist-*.json"):
        with contextlib.suppress(OSError):
            shutil.copy(cache, sys.modules["matplotlib"].get_cachedir())


def _note_texts(module: Any) -> None:
    get_text, preprocess = module.Text.get_text, module.Text._preprocess_math

    @functools.wraps(get_text)
    def note_whole(self: Any) -> Any:
        _current.text = text = get_text(self)
        return text

    @functools.wraps(preprocess)
    def note_line(self: Any, line: str) -> Any:
        _current.text = line
        return preprocess(self, line)

    module.Text.get_text, module.Text._preprocess_math = note_whole, note_line


def _add_fallbacks(font_manager: Any) -> None:
    find = font_manager.FontManager._find_fonts_by_props

    @functools.lru_cache(256)
    def completed(found: tuple[str, ...], text: str, bold: bool) -> list[str]:
        faces = [*map(font_manager.get_font, found)]
        missing = [letter for letter in text if not any(face.get_char_index(ord(letter)) for face in faces)]
        names = dict.fromkeys(fonts.covering(missing).values())
        paths = [fonts.path(name, bold=bold) for name in names] + [fonts.path(fonts.LATIN)] * (fonts.LATIN in names)
        listed = [
            *found,
            *(font_manager.FontPath(path, 0) if hasattr(font_manager, "FontPath") else path for path in paths),
        ]
        if fonts.ARABIC in names:  # ahead of DejaVu, whose letters would not join its own
            listed.sort(key=lambda path: "/DejaVu" in path)
        return [*dict.fromkeys(listed)]

    @functools.wraps(find)
    def find_with_fallbacks(self: Any, prop: Any, fontext: str = "ttf", *args: Any, **kwargs: Any) -> Any:
        found, text = find(self, prop, fontext, *args, **kwargs), getattr(_current, "text", "")
        if fontext != "ttf" or (text.isascii() and "/DejaVu" in found[0]):
            return found
        return [*completed(tuple(found), text, _is_bold(font_manager.FontProperties._from_any(prop)))]

    font_manager.FontManager._find_fonts_by_props = find_with_fallbacks
    font_manager._log.addFilter(_is_news)


def _is_news(record: Any) -> bool:
    """matplotlib says that it lacks a font, such as Arial, again for each label."""
    said = _said.setdefault(record.getMessage(), record) if record.levelname == "WARNING" else record
    return said is record


def _add_fallbacks_beside_formulas(mathtext: Any) -> None:
    """A text with a formula in it is set a character at a time. For scripts that this garbles, the warning stays."""
    get_glyph = mathtext.DejaVuFonts._get_glyph

    @functools.wraps(get_glyph)
    def get_glyph_or_fallback(self: Any, fontname: str, font_class: str, sym: str) -> Any:
        is_plain = fontname == "default" and len(sym) == 1 and not fonts.needs_shaping(sym)
        if (
            is_plain
            and not self._get_font(fontname).get_char_index(ord(sym))
            and (name := fonts.covering(sym).get(sym))
        ):
            return mathtext.get_font(fonts.path(name, bold=_is_bold(self.default_font_prop))), ord(sym), False
        return get_glyph(self, fontname, font_class, sym)

    mathtext.DejaVuFonts._get_glyph = get_glyph_or_fallback


def _is_bold(prop: Any) -> bool:
    weight = prop.get_weight()
    return bool(weight in _BOLD if isinstance(weight, str) else weight >= 600)


_ADAPTERS = {
    "matplotlib.font_manager": _add_fallbacks,
    "matplotlib.text": _note_texts,
    "matplotlib._mathtext": _add_fallbacks_beside_formulas,
}
