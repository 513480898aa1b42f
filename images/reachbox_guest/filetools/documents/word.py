"""The pages of a Word file.

It has no pages until it is laid out. So a page ends at each break that the author made or that Word last recorded, or
else when it is long. Every page must be counted, but only those that are asked for are turned into text.
"""

import io
import zipfile
from collections.abc import Iterator
from functools import cached_property, partial

from lxml import etree

from reachbox_guest.filetools.documents import DocumentPage, Pages, office
from reachbox_guest.filetools.documents.office import Element, Markup, Part, attribute, name_of
from reachbox_guest.filetools.documents.word_lists import Numbering

_LONG = 8000  # characters
_MOST_COLUMNS = 63  # in a table, as in Word
_MADE, _RECORDED = "\f", "\v"  # those two kinds of page break, as characters that XML cannot hold
_BREAKS = ("{*}br", "{*}lastRenderedPageBreak", "{*}pageBreakBefore")
_CONTENT = tuple(f"{{*}}{name}" for name in ("t", "drawing", "pict", "object", "sym", "altChunk", "footnoteReference"))
_NOTES = {"footnote": "", "endnote": "e", "comment": "c"}  # and what their marks begin with
_TRACKED = "The file has tracked changes. They are shown as if all were accepted."

Piece = tuple[Element, int]  # a paragraph or a row, and which of the stretches between its page breaks


def pages(path: str) -> Pages:
    with zipfile.ZipFile(path) as archive:
        document = WordFile(next(Part(archive).related("officeDocument")))
        for number, pieces in enumerate(document.paginate()):
            yield partial(document.read, pieces, not number)
            for block, _ in pieces:
                if block is not pieces[-1][0]:  # which may go on to the next page
                    document.forget(block)


class WordFile:
    def __init__(self, part: Part) -> None:
        self.part = part
        self.numbering = Numbering(part)
        self.labels: dict[Element, str] = {}  # a paragraph's number, bullet or level of heading

    @cached_property
    def notes(self) -> dict[tuple[str, str], tuple[Part, Element]]:
        parts = [(kind, part) for kind in _NOTES for part in self.part.related(f"{kind}s")]
        return {(kind, attribute(note, "id")): (part, note) for kind, part in parts for note in part.parse()}

    def paginate(self) -> Iterator[list[Piece]]:
        xml = self.part.read()
        recorded = b"lastRenderedPageBreak" in xml
        page: list[Piece] = []
        size, any_page = 0, False
        for block in self._blocks(xml):
            for index, (before, length) in enumerate(_stretches(block)):
                if before == _MADE or (size and (before or size + length > _LONG)):
                    yield page
                    page, size, any_page = [], 0, True
                page.append((block, index))
                size += length
            if size and not recorded and _ends_section(block):
                yield page
                page, size, any_page = [], 0, True
        if size or not any_page:
            yield page

    def forget(self, block: Element) -> None:
        for paragraph in block.iter("{*}p"):
            self.labels.pop(paragraph, None)
        block.clear()

    def read(self, pieces: list[Piece], first: bool) -> DocumentPage:
        markup = WordMarkup(self, self.part, page := DocumentPage(""))
        body = "".join(markup.stretch(*piece) for piece in pieces)
        below = [f"{mark}: {note}" for mark, note in markup.below.items() if mark in body]
        margins = {kind: [*self._margins(kind)] if first else [] for kind in ("header", "footer")}
        return office.finished(page, "\n".join([*margins["header"], body, *below, *margins["footer"]]), body)

    def _blocks(self, xml: bytes) -> Iterator[Element]:
        """The outermost paragraphs and rows."""
        tags = ("{*}p", "{*}tr", "{*}altChunk")
        for _, block in etree.iterparse(io.BytesIO(xml), tag=tags, resolve_entities=False, huge_tree=True):
            if next(block.iterancestors(*tags, "{*}Fallback"), None) is None:
                for paragraph in office.without_fallbacks(block).iter("{*}p"):
                    if label := self.numbering.label(paragraph):
                        self.labels[paragraph] = label
                yield block

    def _margins(self, kind: str) -> Iterator[str]:
        texts = (
            WordMarkup(self, part, DocumentPage("")).inside(part.parse()).strip() for part in self.part.related(kind)
        )
        return (f"[{kind.title()}: {text}]" for text in dict.fromkeys(texts) if text)


def _break_of(element: Element, block: Element | None) -> str:
    """Which kind of page break the element is, if it divides this paragraph."""
    name = name_of(element)
    if name == "br" and attribute(element, "type") != "page":
        return ""
    if name == "pageBreakBefore" and attribute(element, "val") in ("0", "false", "off"):
        return ""
    holder = next(element.iterancestors("{*}p", "{*}del", "{*}moveFrom", "{*}pPrChange"), None)
    return "" if holder is not block else _MADE if name == "br" else _RECORDED


def _stretches(block: Element) -> list[tuple[str, int]]:
    """For each stretch between page breaks, the break before it and about how long it is. A row is never split."""
    stretches, before, length = [], "", 0
    for each in block.iter(*_CONTENT, *_BREAKS):
        if not each.tag.endswith(("}br", "Break", "Before")):
            length += len(each.text or "") + 1
        elif kind := _break_of(each, block):
            stretches.append((before, length))
            before, length = kind, 0
        elif name_of(block) == "tr" and name_of(each) == "lastRenderedPageBreak":
            before = _RECORDED
    return [*stretches, (before, length)]


def _ends_section(block: Element) -> bool:
    section = next(block.iter("{*}sectPr"), None)
    return section is not None and attribute(section.find("{*}type"), "val") != "continuous"


class WordMarkup(Markup):
    def __init__(self, file: WordFile, part: Part, page: DocumentPage) -> None:
        super().__init__(part, page)
        self._file = file
        self._block: Element | None = None
        self.below: dict[str, str] = {}  # the notes and comments that the text refers to, by their marks

    def stretch(self, block: Element, index: int) -> str:
        """The text of a row, or of that stretch of a paragraph. Its label goes with its first words."""
        if name_of(block) != "p":
            return self.text(block)
        self._block, pictures = block, self.page.pictures
        known = len(pictures)
        texts = self.inside(block).replace(_RECORDED, _MADE).split(_MADE)
        if len(texts) > 1:
            start = known + "".join(texts[:index]).count(office.PICTURE)
            pictures[known:] = pictures[start : start + texts[index].count(office.PICTURE)]
        label = self._file.labels.get(block, "") if texts[index] and not any(texts[:index]) else ""
        return f"{label}{texts[index]}\n"

    def text(self, element: Element) -> str:
        match name := name_of(element):
            case "br" | "lastRenderedPageBreak" | "pageBreakBefore":
                return _break_of(element, self._block) or "\n" * (name == "br")
            case "pPr":
                return "".join(map(self.text, element.iter("{*}pageBreakBefore")))
            case "del" | "moveFrom" | "ins":
                self.page.notes += [_TRACKED] * (_TRACKED not in self.page.notes)
                return self.inside(element) if name == "ins" else ""
            case "p":
                return self._file.labels.get(element, "") + self.inside(element) + "\n"
            case "r":
                text = self.inside(element)
                raised = text[:1].isdigit() and attribute(element.find("{*}rPr/{*}vertAlign"), "val") == "superscript"
                return "^" * raised + text
            case "tab" | "ptab":
                return "\t"
            case "noBreakHyphen":
                return "-"
            case "sym" | "symEx":
                return chr(int(attribute(element, "char") or "FFFD", 16))
            case "checkBox":
                state = next(element.iter("{*}checked"), element.find("{*}default"))
                return "☐" if state is None or attribute(state, "val") in ("0", "false") else "☒"
            case "rt":
                return f"({self.inside(element)})"
            case "hyperlink":
                return self.linked(self.inside(element), attribute(element, "id"))
            case "txbxContent":
                return f"[Text box: {self.inside(element).strip()}]"
            case "textpath":
                return attribute(element, "string")
            case "tr":
                deleted = element.find("{*}trPr/{*}del")
                return office.row(self._cells(element)) if deleted is None else self.text(deleted)
            case "footnoteReference" | "endnoteReference" | "commentReference":
                return self._note(name.removesuffix("Reference"), attribute(element, "id"))
        return super().text(element)

    def _cells(self, row: Element) -> Iterator[str]:
        yield from [""] * min(int(attribute(row.find("{*}trPr/{*}gridBefore"), "val") or 0), _MOST_COLUMNS)
        for cell in row.iter("{*}tc"):
            if next(cell.iterancestors("{*}tr")) is row:
                merge = cell.find("{*}tcPr/{*}vMerge")
                text = self.inside(cell).strip()
                yield text or office.MERGED_UP * (merge is not None and attribute(merge, "val") != "restart")
                span = int(attribute(cell.find("{*}tcPr/{*}gridSpan"), "val") or 1)
                yield from [office.MERGED_LEFT] * min(span - 1, _MOST_COLUMNS)

    def _note(self, kind: str, key: str) -> str:
        mark = f"[^{_NOTES[kind]}{key}]"
        if found := self._file.notes.get((kind, key)):
            part, note = found
            author = f"Comment by {attribute(note, 'author') or 'somebody'}: " * (kind == "comment")
            self.below[mark] = author + WordMarkup(self._file, part, self.page).inside(note).strip()
        return mark
