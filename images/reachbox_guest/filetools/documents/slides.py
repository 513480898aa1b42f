"""The slides of a PowerPoint file. Only the one that is asked for is parsed."""

import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from reachbox_guest.filetools.documents import DocumentPage, Pages, office
from reachbox_guest.filetools.documents.office import Element, Markup, Part, attribute, name_of

_PLACEHOLDER = "*/{*}nvPr/{*}ph"
_TITLES, _MARGINS = ("title", "ctrTitle"), ("dt", "ftr", "hdr", "sldNum")


class Shape(NamedTuple):
    text: str
    across: tuple[int, int]
    down: tuple[int, int]


def pages(path: str) -> Pages:
    with zipfile.ZipFile(path) as archive:
        deck = next(Part(archive).related("officeDocument"))
        for listed in deck.parse().iterfind("{*}sldIdLst/{*}sldId"):
            yield partial(_read, deck, listed)


def _read(deck: Part, listed: Element) -> DocumentPage:
    key = next(value for name, value in listed.items() if name.endswith("}id"))
    page, part = DocumentPage(""), Part(deck.archive, deck.target(key))
    slide = part.parse()
    layouts = [*part.related("slideLayout")]
    templates = [(each, each.parse()) for layout in layouts for each in (layout, *layout.related("slideMaster"))]
    body = SlideMarkup(part, page, [root for _, root in templates]).inside(slide)
    lines = ["[Hidden slide]"] * (slide.get("show") in ("0", "false")) + [body]
    for template, root in templates:
        if said := _own_words(template, root, lambda placeholder: placeholder is None):
            lines.append(f"[On the slide's layout: {said}]")
    for notes in part.related("notesSlide"):
        if said := _own_words(notes, notes.parse(), lambda placeholder: attribute(placeholder, "type") != "sldNum"):
            lines.append(f"[Speaker notes: {said}]")
    for comments in part.related("comments"):
        for comment in comments.parse().iter("{*}cm"):
            lines.append(f"[Comment: {' '.join(each.text or '' for each in comment.iter('{*}text', '{*}t'))}]")
    return office.finished(page, "\n".join(lines), body)


def _own_words(part: Part, root: Element, wanted: Callable[[Element], bool]) -> str:
    markup = SlideMarkup(part, DocumentPage(""), [])
    shapes = (shape for shape in root.iter("{*}sp") if wanted(shape.find(_PLACEHOLDER)))
    return "".join(markup.text(body) for shape in shapes for body in shape.iterfind("{*}txBody")).strip()


class SlideMarkup(Markup):
    def __init__(self, part: Part, page: DocumentPage, templates: list[Element]) -> None:
        super().__init__(part, page)
        self._templates = templates  # the layout and the master, where a placeholder may have its position

    def text(self, element: Element) -> str:
        match name_of(element):
            case "spTree" | "grpSp":
                return "\n\n".join(self._shapes(element))
            case "p":
                level = int(attribute(element.find("{*}pPr"), "lvl") or 0)
                return f"{'  ' * level}{self.inside(element)}\n"
            case "r":
                text, style = self.inside(element), element.find("{*}rPr")
                raised = text[:1].isdigit() and attribute(style, "baseline")[:1] not in ("", "0", "-")
                return self.linked("^" * raised + text, attribute(element.find("{*}rPr/{*}hlinkClick"), "id"))
            case "tr":
                return office.row(map(self._cell, element.iterfind("{*}tc")))
            case "bg":
                return ""
        return super().text(element)

    def _cell(self, cell: Element) -> str:
        merged = {"hMerge": office.MERGED_LEFT, "vMerge": office.MERGED_UP}
        return next((said for name, said in merged.items() if cell.get(name) in ("1", "true")), self.inside(cell))

    def _shapes(self, group: Element) -> Iterator[str]:
        """The title, then the shapes by where they stand, then the footer and whatever has no place."""
        placed, last = [], []
        for shape in group:
            if not (text := self.text(shape).strip("\n")):
                continue
            placeholder = shape.find(_PLACEHOLDER)
            role, frame = attribute(placeholder, "type"), self._frame(shape, placeholder)
            if role in _TITLES:
                yield f"# {text}"
            elif role in _MARGINS or frame is None:
                last.append(text)
            else:
                corner, size = frame.find("{*}off"), frame.find("{*}ext")
                x, y, width, height = (int(n) for n in (*map(corner.get, "xy"), size.get("cx"), size.get("cy")))
                placed.append(Shape(text, (x, x + width), (y, y + height)))
        yield from (shape.text for shape in _in_order(placed))
        yield from last

    def _frame(self, shape: Element, placeholder: Element | None) -> Element | None:
        inherited = (
            each
            for template in (self._templates if placeholder is not None else ())
            for each in template.iter("{*}sp")
            if (other := each.find(_PLACEHOLDER)) is not None and other.get("idx") == attribute(placeholder, "idx")
        )
        frames = (frame for each in (shape, *inherited) for frame in each.iter("{*}xfrm"))
        return next((frame for frame in frames if None not in (frame.find("{*}off"), frame.find("{*}ext"))), None)


def _in_order(shapes: list[Shape]) -> Iterator[Shape]:
    """Cuts the slide in two along its widest empty strip, again and again. So a column stays under its heading."""
    pending = [shapes]
    while pending:
        group = pending.pop()
        cuts = [*_cuts(sorted(group, key=lambda each: each.down), "down")]
        cuts += _cuts(sorted(group, key=lambda each: each.across), "across")
        if cuts:
            _, ordered, at = max(cuts, key=lambda cut: cut[0])
            pending += [ordered[at:], ordered[:at]]
        else:
            yield from sorted(group, key=lambda each: (each.down[0], each.across[0]))


def _cuts(ordered: list[Shape], axis: str) -> Iterator[tuple[int, list[Shape], int]]:
    reached = None
    for at, shape in enumerate(ordered):
        start, end = getattr(shape, axis)
        if reached is not None and start >= reached:
            yield start - reached, ordered, at
        reached = end if reached is None else max(reached, end)
