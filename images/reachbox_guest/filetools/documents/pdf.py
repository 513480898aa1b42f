"""The pages of a PDF. PDFium reads only the page that is asked for."""

import ctypes
import math
import re
import unicodedata
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, islice
from typing import Any

import pypdfium2
from pypdfium2 import raw

from reachbox_guest.filetools import FileToolError
from reachbox_guest.filetools.documents import DocumentPage, Pages
from reachbox_guest.filetools.documents.page_layout import arrange
from reachbox_guest.filetools.documents.phrases import GAP, STRETCHED_GAP, Box, Phrase, RuledLines

_LONGER_SIDE = 1600  # pixels, at which small print can be read
_MOST_STROKES = 5000  # that are looked at for the lines of tables
_HYPHENS = {2: "-", 0xFFFE: "-"}  # what PDFium gives for one at the end of a line
_NOT_A_LETTER = re.compile("[\x00-\x08\x0e-\x1b\x7f-\x9f\ue000-\uf8ff\ufffd]")
_DRAWN = "Page {} also has pictures or drawings. Pass image=true to see it."
_GARBLED = "Some characters on page {} are not stored as text. Pass image=true to see it."


def pages(path: str, laid_out: bool) -> Pages:
    try:
        document = pypdfium2.PdfDocument(path)
    except pypdfium2.PdfiumError as error:
        if error.err_code not in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise
        raise FileToolError(
            f"{path!r} is a PDF with a password; ask the user for it, and in run_python use "
            "pypdfium2.PdfDocument(FILE, password=...), whose pages have get_textpage().get_text_range()"
        ) from None
    with document:
        document.init_forms()
        yield from (partial(_read, document, index, laid_out) for index in range(len(document)))


def _read(document: Any, index: int, laid_out: bool) -> DocumentPage:
    page = document[index]
    try:
        pictured, paths = _graphics(page)
        if laid_out:
            strokes = islice(chain.from_iterable(map(_strokes, paths)), _MOST_STROKES)
            text = _text(page.get_textpage(), list(strokes))
        else:
            text = page.get_textpage().get_text_range().replace("\r\n", "\n").replace("\ufffe", "")
        remarks = dict.fromkeys(_annotations(document, page))
    finally:
        page.close()
    text = re.sub("[\ufb00-\ufb06]", lambda ligature: unicodedata.normalize("NFKC", ligature[0]), text)
    letters, garbled = len("".join(text.split())), len(_NOT_A_LETTER.findall(text))
    scanned = garbled > letters / 4 or bool((pictured or paths) and not letters)
    scanned |= pictured > 0.5 and letters < 200  # a scan may bear a stamp or a page number
    notes = [_DRAWN.format(index + 1)] * (bool(pictured or len(paths) > 4) and not scanned)
    notes += [_GARBLED.format(index + 1)] * bool("\ufffd" in text and not scanned)
    if not index and (files := document.count_attachments()):
        notes.append(f"The PDF has {files} attached files. In run_python, use pypdf.PdfReader(FILE).attachments.")
    if not index and document.get_formtype() == raw.FORMTYPE_XFA_FULL:
        notes.append("This is an XFA form, whose fields are not in its pages. Use pypdf.PdfReader(FILE).xfa.")
    return DocumentPage("\n".join(filter(None, (text, *remarks))), [partial(_render, document, index)], scanned, notes)


def _render(document: Any, index: int) -> Any:
    page = document[index]
    return page.render(scale=_LONGER_SIDE / max(page.get_size())).to_pil()


def _text(text_page: Any, strokes: list[Box]) -> str:
    """Text that is turned, as on a landscape page or along an axis, is laid out apart, the commonest first."""
    by_turn: list[list[Phrase]] = [[], [], [], []]
    rules = [RuledLines(stroke.turned(turn) for stroke in strokes) for turn in range(4)]
    rectangle, space, previous = raw.FS_RECTF(), "", 0
    for index in range(text_page.count_chars()):
        code = raw.FPDFText_GetUnicode(text_page.raw, index)
        character = _HYPHENS.get(code) or (chr(code) if 0 < code < 0x110000 else "\ufffd")
        if character.isspace():
            space = " "
            continue
        raw.FPDFText_GetLooseCharBox(text_page.raw, index, rectangle)
        turn = round(raw.FPDFText_GetCharAngle(text_page.raw, index) / (math.pi / 2)) % 4
        box = Box(rectangle.left, -rectangle.top, rectangle.right, -rectangle.bottom).turned(turn)
        widest_gap = STRETCHED_GAP if space and _is_one_space(text_page, previous, index) else GAP
        phrases = by_turn[turn]
        if not (phrases and phrases[-1].extend(character, space, box, widest_gap, rules[turn])):
            phrases.append(Phrase(character, *box, index))
        space, previous = "", index
    turns = sorted(range(4), key=lambda turn: -sum(len(phrase.text) for phrase in by_turn[turn]))
    text = "\n\n".join(arrange(by_turn[turn], rules[turn]).strip("\n") for turn in turns if by_turn[turn])
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # beyond U+FFFF, it may give halves


def _is_one_space(text_page: Any, before: int, after: int) -> bool:
    """Whether only a typed space parts two characters that were drawn together."""
    if after != before + 2 or raw.FPDFText_IsGenerated(text_page.raw, before + 1):
        return False
    objects = (raw.FPDFText_GetTextObject(text_page.raw, index) for index in (before, after))
    return len({ctypes.cast(each, ctypes.c_void_p).value for each in objects}) == 1


def _graphics(page: Any) -> tuple[float, list[Any]]:
    """The share of the page that pictures cover, and the paths that it draws."""
    area, paths = 0.0, list[Any]()
    for each in page.get_objects(filter=[raw.FPDF_PAGEOBJ_IMAGE, raw.FPDF_PAGEOBJ_PATH]):
        if each.type == raw.FPDF_PAGEOBJ_IMAGE:
            matrix = _matrix(each)
            area += abs(matrix.a * matrix.d - matrix.b * matrix.c)
        elif len(paths) < _MOST_STROKES:
            paths.append(each)
    return area / max(math.prod(page.get_size()), 1), paths


def _matrix(drawn: Any) -> Any:
    matrix = drawn.get_matrix()
    while drawn := drawn.container:
        matrix = matrix.multiply(drawn.get_matrix())
    return matrix


def _strokes(path: Any) -> Iterator[Box]:
    """A line is drawn as a stroke, or as a thin shape that is filled."""
    filled, stroked, x, y = ctypes.c_int(), ctypes.c_int(), ctypes.c_float(), ctypes.c_float()
    raw.FPDFPath_GetDrawMode(path.raw, filled, stroked)
    left, bottom, right, top = path.get_bounds()
    if not stroked.value and min(right - left, top - bottom) > 3:
        return
    matrix, start = _matrix(path), (0.0, 0.0)
    for index in range(raw.FPDFPath_CountSegments(path.raw)):
        segment = raw.FPDFPath_GetPathSegment(path.raw, index)
        raw.FPDFPathSegment_GetPoint(segment, x, y)
        end = matrix.on_point(x.value, y.value)
        if raw.FPDFPathSegment_GetType(segment) == raw.FPDF_SEGMENT_LINETO:
            (left, right), (bottom, top) = map(sorted, zip(start, end, strict=True))
            yield Box(left, -top, right, -bottom)
        start = end


def _annotations(document: Any, page: Any) -> Iterator[str]:
    """What was typed into a form, comments, and where links lead. None of it is in the page's own text."""
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, index)
        kind = raw.FPDFAnnot_GetSubtype(annotation)
        if kind == raw.FPDF_ANNOT_WIDGET and document.formenv:
            name = _string(partial(raw.FPDFAnnot_GetFormFieldName, document.formenv, annotation))
            value = _string(partial(raw.FPDFAnnot_GetFormFieldValue, document.formenv, annotation))
            yield f"[Field {name}: {value}]"
        elif kind == raw.FPDF_ANNOT_WIDGET:
            yield f"[Field {_entry(annotation, b'T')}: {_entry(annotation, b'V')}]"
        elif kind == raw.FPDF_ANNOT_LINK:
            address = ctypes.create_string_buffer(2000)
            action = raw.FPDFLink_GetAction(raw.FPDFAnnot_GetLink(annotation))
            if action and raw.FPDFAction_GetURIPath(document, action, address, len(address)) and address.value:
                yield f"[Link: {address.value.decode(errors='replace')}]"
        elif kind != raw.FPDF_ANNOT_POPUP and (said := _entry(annotation, b"Contents")):
            yield f"[Comment: {said}]"
        raw.FPDFPage_CloseAnnot(annotation)


def _entry(annotation: Any, key: bytes) -> str:
    return _string(partial(raw.FPDFAnnot_GetStringValue, annotation, key))


def _string(get: Callable[[Any, int], int]) -> str:
    """Calls a function of PDFium's that fills a buffer with UTF-16, once it has said how large that must be."""
    buffer = ctypes.create_string_buffer(size := get(None, 0))
    get(ctypes.cast(buffer, ctypes.POINTER(raw.FPDF_WCHAR)), size)
    return buffer.raw.decode("utf-16-le", "replace").rstrip("\0")
