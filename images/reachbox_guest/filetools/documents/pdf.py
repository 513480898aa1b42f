"""The pages of a PDF. PDFium reads only the page that is asked for."""

import ctypes
import math
import unicodedata
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import pypdfium2
from pypdfium2 import raw

from reachbox_guest.filetools import FileToolError
from reachbox_guest.filetools.documents import DocumentPage, Pages
from reachbox_guest.filetools.documents.page_layout import Phrase, arrange

_LONGER_SIDE = 1600  # pixels, at which small print can be read
_HYPHENS = {2: "-", 0xFFFE: "-"}  # what PDFium gives for one at the end of a line
_DRAWN = "Page {} also has pictures or drawings. Pass image=true to see it."
_GARBLED = "Some characters on page {} are not stored as text. Pass image=true to see it."


def pages(path: str) -> Pages:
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
        yield from (partial(_read, document, index) for index in range(len(document)))


def _read(document: Any, index: int) -> DocumentPage:
    page = document[index]
    try:
        text = _text(page.get_textpage())
        remarks = dict.fromkeys(_annotations(document, page))
        pictured, drawn = _graphics(page)
    finally:
        page.close()
    letters = [each for each in text if not each.isspace()]
    garbled = sum(unicodedata.category(each) in ("Cc", "Co", "Cn") or each == "\ufffd" for each in letters)
    scanned = garbled > len(letters) / 4 or bool((pictured or drawn) and not letters)
    scanned |= pictured > 0.5 and len(letters) < 200  # a scan may bear a stamp or a page number
    notes = [_DRAWN.format(index + 1)] * (bool(pictured or drawn > 4) and not scanned)
    notes += [_GARBLED.format(index + 1)] * bool("\ufffd" in text and not scanned)
    if not index and (files := document.count_attachments()):
        notes.append(f"The PDF has {files} attached files. In run_python, use pypdf.PdfReader(FILE).attachments.")
    if not index and document.get_formtype() == raw.FORMTYPE_XFA_FULL:
        notes.append("This is an XFA form, whose fields are not in its pages. Use pypdf.PdfReader(FILE).xfa.")
    return DocumentPage("\n".join(filter(None, (text, *remarks))), [partial(_render, document, index)], scanned, notes)


def _render(document: Any, index: int) -> Any:
    page = document[index]
    return page.render(scale=_LONGER_SIDE / max(page.get_size())).to_pil()


def _text(text_page: Any) -> str:
    """Text that is turned, as on a landscape page or along an axis, is laid out apart, the commonest first."""
    by_turn: dict[int, list[Phrase]] = {}
    box, space = raw.FS_RECTF(), ""
    for index in range(text_page.count_chars()):
        code = raw.FPDFText_GetUnicode(text_page.raw, index)
        character = _HYPHENS.get(code) or (chr(code) if 0 < code < 0x110000 else "\ufffd")
        if character.isspace():
            space = " "
            continue
        raw.FPDFText_GetLooseCharBox(text_page.raw, index, box)
        turn = round(raw.FPDFText_GetCharAngle(text_page.raw, index) / (math.pi / 2)) % 4
        left, top, right, bottom = box.left, -box.top, box.right, -box.bottom
        for _ in range(turn):
            left, top, right, bottom = top, -right, bottom, -left
        phrases = by_turn.setdefault(turn, [])
        if not (phrases and phrases[-1].extend(character, space, left, top, right, bottom)):
            phrases.append(Phrase(character, left, top, right, bottom, index))
        space = ""
    groups = sorted(by_turn.values(), key=lambda phrases: -sum(len(phrase.text) for phrase in phrases))
    text = "\n\n".join(map(arrange, groups))
    text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # beyond U+FFFF, it may give halves
    return "".join(unicodedata.normalize("NFKC", each) if "\ufb00" <= each <= "\ufb06" else each for each in text)


def _graphics(page: Any) -> tuple[float, int]:
    """The share of the page that pictures cover, and how many paths it draws."""
    area, paths = 0.0, 0
    for each in page.get_objects(filter=[raw.FPDF_PAGEOBJ_IMAGE, raw.FPDF_PAGEOBJ_PATH]):
        if each.type == raw.FPDF_PAGEOBJ_PATH:
            paths += 1
            continue
        matrix = each.get_matrix()
        while each := each.container:
            matrix = matrix.multiply(each.get_matrix())
        area += abs(matrix.a * matrix.d - matrix.b * matrix.c)
    return area / max(math.prod(page.get_size()), 1), paths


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
