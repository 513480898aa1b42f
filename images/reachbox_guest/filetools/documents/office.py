"""What Word and PowerPoint files share: a ZIP of XML parts, and the pictures, charts and equations in their text.

The XML is walked directly. python-docx and python-pptx load every part of a file, and pass over text that they have
no class for, such as that in text boxes, footnotes and content controls.
"""

import io
import posixpath
import re
import zipfile
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import unquote

from lxml import etree

from reachbox_guest.filetools import FileToolError
from reachbox_guest.filetools.documents import DocumentPage

Element = Any

PICTURE = "[Picture]"
MERGED_LEFT, MERGED_UP = "(merged left)", "(merged up)"
_MAX_PART = 128 << 20
_MAX_POINTS = 200  # of one series in a chart
_EQUATIONS = {"f": "({0})/({1})", "sSup": "{0}^({1})", "sSub": "{0}_({1})", "sSubSup": "{0}_({1})^({2})"}
_EQUATIONS |= {"rad": "root{0}({1})"}


def name_of(element: Element) -> str:
    """Without its namespace, which differs between the strict and the usual form of a file."""
    return element.tag.rpartition("}")[2] if isinstance(element.tag, str) else ""


def attribute(element: Element | None, name: str) -> str:
    found = () if element is None else element.items()
    return next((value for key, value in found if key == name or key.endswith(f"}}{name}")), "")


def row(cells: Iterable[str]) -> str:
    shown = ("<br>".join(filter(None, cell.replace("|", "\\|").split("\n"))) for cell in cells)
    return f"| {' | '.join(shown)} |\n"


def without_fallbacks(element: Element) -> Element:
    """A fallback repeats what is beside it, for older programs."""
    etree.strip_elements(element, "{*}Fallback")
    return element


class Part:
    """One file in the ZIP, with its relationships to the others. The one with no name stands for the whole."""

    def __init__(self, archive: zipfile.ZipFile, name: str = "") -> None:
        self.archive, self.name = archive, name
        self._relationships: dict[str, Element] | None = None

    def read(self) -> bytes:
        if self.archive.getinfo(self.name).file_size > _MAX_PART:
            raise FileToolError(
                f"{self.archive.filename!r} is too large, with over {_MAX_PART >> 20} MiB in {self.name}; "
                "in run_python, read that part bit by bit with zipfile and lxml.etree.iterparse"
            )
        return self.archive.read(self.name)

    def parse(self) -> Element:
        return without_fallbacks(etree.fromstring(self.read(), etree.XMLParser(resolve_entities=False)))

    def target(self, key: str) -> str:
        """The name of the part that an id refers to, or the address of a link."""
        if (found := self._all().get(key)) is None:
            return ""
        target: str = found.get("Target")
        if found.get("TargetMode") == "External":
            return target
        return posixpath.normpath(posixpath.join("/", posixpath.dirname(self.name), unquote(target))).lstrip("/")

    def follow(self, key: str) -> "Part | None":
        return Part(self.archive, name) if (name := self.target(key)) in self.archive.NameToInfo else None

    def related(self, kind: str) -> Iterator["Part"]:
        keys = (key for key, found in self._all().items() if found.get("Type").endswith(f"/{kind}"))
        return filter(None, map(self.follow, keys))

    def _all(self) -> dict[str, Element]:
        if self._relationships is None:
            folder, leaf = posixpath.split(self.name)
            listed = Part(self.archive, posixpath.join(folder, "_rels", f"{leaf}.rels"))
            found = listed.parse() if listed.name in self.archive.NameToInfo else ()
            self._relationships = {each.get("Id"): each for each in found}
        return self._relationships


class Markup:
    """Turns elements into text. One that it does not know gives the text of those inside it, so none is lost."""

    def __init__(self, part: Part, page: DocumentPage) -> None:
        self.part, self.page = part, page

    def inside(self, element: Element) -> str:
        return "".join(map(self.text, element))

    def text(self, element: Element) -> str:
        match name := name_of(element):
            case "t":
                return element.text or ""
            case "p":
                return self.inside(element) + "\n"
            case "br" | "cr":
                return "\n"
            case "docPr" | "cNvPr":
                return f"[Description: {said}]" if (said := element.get("descr")) else ""
            case "blip" | "imagedata":
                return self._picture(attribute(element, "embed") or attribute(element, "id"))
            case "chart" if chart := self.part.follow(attribute(element, "id")):
                return _chart(chart.parse())
            case "relIds" if diagram := self.part.follow(attribute(element, "dm")):
                return f"[Diagram: {'; '.join(_paragraphs(diagram.parse()))}]"
            case "OLEObject" | "oleObj" | "altChunk":
                return f"[Not shown: the embedded file {self.part.target(attribute(element, 'id'))}; unzip to read it]"
            case _ if name in _EQUATIONS and "/math" in element.tag:
                terms = [self.text(each) for each in element if not name_of(each).endswith("Pr")]
                return _EQUATIONS[name].format(*terms, "", "", "")
            case "d" | "nary" if "/math" in element.tag:
                sign = attribute(element.find("{*}naryPr/{*}chr"), "val") or "∫" * (name == "nary")
                return f"{sign}({', '.join(filter(None, map(self.text, element)))})"
        return "" if name in ("pPr", "rPr") else self.inside(element)

    def linked(self, text: str, key: str) -> str:
        address = self.part.target(key)
        return f"{text} <{address}>" if ":" in address and text and text not in address else text

    def _picture(self, key: str) -> str:
        if not (picture := self.part.follow(key)):
            return ""
        self.page.pictures.append(lambda: io.BytesIO(picture.read()))
        return PICTURE


def finished(page: DocumentPage, text: str, body: str) -> DocumentPage:
    """``body`` is the part of the text that is the page's own."""
    page.text = re.sub(r"\n{3,}", "\n\n", text).strip("\n")
    words = re.sub(r"\[(Picture|Description: [^\]]*)\]", "", body).strip()
    page.only_pictured = bool(page.pictures) and PICTURE in body and not words
    if page.pictures and not page.only_pictured:
        page.notes.append("Pass image=true to see the pictures.")
    return page


def _paragraphs(element: Element) -> list[str]:
    texts = ("".join(each.text or "" for each in paragraph.iter("{*}t")) for paragraph in element.iter("{*}p"))
    return [text for text in map(str.strip, texts) if text]


def _chart(chart: Element) -> str:
    """Its titles, and the values that it last showed."""

    def points(series: Element, *names: str) -> dict[str, str]:
        found: dict[str, str] = {}
        for holder in series.iterchildren(*(f"{{*}}{name}" for name in names)):
            for point in holder.iter("{*}pt"):
                found[point.get("idx")] = f"{point.findtext('{*}v', '')} {found.get(point.get('idx'), '')}".strip()
        return found

    lines = [f"[Chart: {'; '.join(_paragraphs(chart))}]".replace(": ]", "]")]
    for series in chart.iter("{*}ser"):
        labels, values = points(series, "cat", "xVal"), points(series, "val", "yVal")
        pairs = [f"{labels[at]} = {value}" if at in labels else value for at, value in values.items()]
        more = f"; and {len(pairs) - _MAX_POINTS:,} more" * (len(pairs) > _MAX_POINTS)
        lines.append(f"{series.findtext('{*}tx//{*}v', 'Series')}: {'; '.join(pairs[:_MAX_POINTS])}{more}")
    if len(lines) == 1:  # the newer kinds, such as a waterfall, list labels and values apart
        lines += ["; ".join(each.text or "" for each in level[:_MAX_POINTS]) for level in chart.iter("{*}lvl")]
    return "\n".join(lines) + "\n"
