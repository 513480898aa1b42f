"""Noto's CJK font for reportlab, which embeds only TrueType outlines. Those in use are converted as a PDF is saved."""

import io
from typing import Any

from fontTools import ttLib
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.cu2quPen import Cu2QuPen
from fontTools.pens.ttGlyphPen import TTGlyphPen
from reportlab.pdfbase import ttfonts

from reachbox_guest import fonts

_NAME = "NotoSansCJKsc"


class EmbeddedCjk(ttfonts.TTFont):  # type: ignore[misc]
    def __init__(self) -> None:
        self._source = ttLib.TTFont(fonts.path(fonts.CJK), lazy=True)
        self._names = self._source.getBestCmap()
        super().__init__(_NAME, self._converted({ord(" ")}), asciiReadable=False, shapable=False)
        metrics = self._source["hmtx"]
        self.face.charToGlyph = self._names
        self.face.charWidths = {code: metrics[name][0] for code, name in self._names.items()}

    def addObjects(self, doc: Any) -> None:
        whole: Any = self.face
        self.face: Any = ttfonts.TTFontFace(self._converted(self.state[doc].assignments.keys() & self._names.keys()))
        try:
            super().addObjects(doc)
        finally:
            self.face = whole

    def _converted(self, codes: set[int]) -> io.BytesIO:
        names, outlines = {code: self._names[code] for code in sorted(codes)}, self._source.getGlyphSet()
        glyphs = {}
        for name in (".notdef", *names.values()):
            pen = TTGlyphPen(None)
            outlines[name].draw(Cu2QuPen(pen, max_err=1, reverse_direction=True))
            glyphs[name] = pen.glyph()
        builder = FontBuilder(self._source["head"].unitsPerEm)
        builder.setupGlyphOrder([*glyphs])
        builder.setupCharacterMap(names)
        builder.setupGlyf(glyphs)
        builder.setupHorizontalMetrics({name: self._source["hmtx"][name] for name in glyphs})
        builder.setupHorizontalHeader(ascent=self._source["hhea"].ascent, descent=self._source["hhea"].descent)
        builder.setupNameTable({"familyName": _NAME, "styleName": "Regular", "psName": _NAME})
        builder.setupPost()
        builder.save(file := io.BytesIO())
        file.seek(0)
        return file
