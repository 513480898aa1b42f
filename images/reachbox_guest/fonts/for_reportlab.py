"""reportlab prints a box, and says nothing, for a character that its font lacks. This sets it in another font."""

import functools
import itertools
import unicodedata
from collections.abc import Callable
from typing import Any

from reachbox_guest import fonts
from reachbox_guest.script_warnings import warn


def adapt(textobject: Any, execute: Callable[[Any], None]) -> None:
    execute(textobject)
    from reportlab.pdfbase import pdfmetrics, ttfonts

    for kind in (pdfmetrics.Font, ttfonts.TTFont):
        _measure_in_pieces(kind)
    _format_in_pieces(textobject.PDFTextObject)
    open_font = ttfonts.TTFOpenFile
    ttfonts.TTFOpenFile = lambda file: open_font(fonts.located(file))


def _measure_in_pieces(kind: Any) -> None:
    measure = kind.stringWidth

    def string_width(self: Any, text: Any, size: float, encoding: str = "utf8") -> Any:
        if not (pieces := _pieces(self, text)):
            return measure(self, text, size, encoding)
        return sum(measure(self, part, size) if font is self else _width(font, part, size) for font, part in pieces)

    kind.stringWidth = string_width


def _format_in_pieces(kind: Any) -> None:
    from reportlab.pdfbase.pdfmetrics import getFont

    format_text = kind._formatText

    def format_pieces(self: Any, text: Any) -> Any:
        own = getFont(self._fontname)
        if not (pieces := _pieces(own, text)):
            return format_text(self, text)
        _warn_of_faults(text, pieces)
        operators = []
        for font, part in (*pieces, (own, "")):
            self._fontname, self._curSubset = font.fontName, -1
            if not font._multiByte:  # the other kinds select themselves
                operators.append(f"{self._canvas._doc.getInternalFontName(font.fontName)} {self._fontsize:f} Tf")
            operators.append(format_text(self, part if font is own else _shaped(font, part)))
        return " ".join(operators)

    kind._formatText = format_pieces


def _pieces(own: Any, text: Any) -> list[tuple[Any, str]]:
    """Stretches of ``text``, each with its font. Empty if the script's font will do, or has shaped the text."""
    if not isinstance(text, str) or text.isascii() or hasattr(text, "__shapeData__"):
        return []
    if not (missing := [letter for letter in dict.fromkeys(text) if not _has(own, letter)]):
        return []
    chosen, bold = fonts.covering(missing), "bold" in own.fontName.lower()
    font, letters = own, []
    for index, letter in enumerate(text):
        if letter in chosen:
            font = _embedded_font(fonts.path(chosen[letter], bold=bold))
        elif not fonts.is_drawn(letter) and letter in missing:
            if not (font._dynamicFont and _has(font, letter)):
                continue
        elif not (
            letter == " " and _is_right_to_left(text[index - 1]) and _is_right_to_left(text[index + 1 : index + 2])
        ):
            font = own  # such a space stays with its words, so that they are ordered as one
        letters.append((font, letter))
    stretches = itertools.groupby(letters, lambda pair: pair[0])
    return [(font, "".join(letter for _, letter in pairs)) for font, pairs in stretches]


def _has(font: Any, letter: str) -> bool:
    if letter.isascii() or letter == "\xa0" or (font._multiByte and not font._dynamicFont):
        return True
    if font._dynamicFont:
        return ord(letter) in font.face.charToGlyph
    return any(letter.encode(one.encName, "ignore") for one in (font, *font.substitutionFonts))


def _is_right_to_left(text: str) -> bool:
    return any(unicodedata.bidirectional(letter) in ("R", "AL") for letter in text)


@functools.cache
def _embedded_font(path: str) -> Any:
    from reportlab.pdfbase import pdfmetrics, ttfonts

    if path.endswith(fonts.CJK):
        from reachbox_guest.fonts.embedded_cjk import EmbeddedCjk

        font = EmbeddedCjk()
    else:
        font = ttfonts.TTFont(path, path)
    pdfmetrics.registerFont(font)
    return pdfmetrics.getFont(font.fontName)


def _shaped(font: Any, text: str) -> Any:
    from reportlab.pdfbase.ttfonts import shapeStr

    wanted = font.shapable and (fonts.needs_shaping(text) or "Emoji" in font.fontName)
    return shapeStr(text, font.fontName, 10, force=True) if wanted else text


def _width(font: Any, text: str, size: float) -> Any:
    if glyphs := getattr(_shaped(font, text), "__shapeData__", None):
        return sum(glyph.x_advance for glyph in glyphs) * size / 1000
    return font.stringWidth(text, size)


def _warn_of_faults(text: str, pieces: list[tuple[Any, str]]) -> None:
    if lost := [letter for font, part in pieces for letter in part if not _has(font, letter)]:
        warn(
            f"no font has {lost[0]!a}, so the PDF shows a box for it; upload a font that does, and register it",
            "reportlab",
        )
    if len(pieces) > 1 and _is_right_to_left(text):
        warn(
            "reportlab misorders a line that mixes right-to-left words with digits, punctuation or another script; "
            "draw them apart, or make the PDF with matplotlib, or write a Word file",
            "reportlab",
        )
