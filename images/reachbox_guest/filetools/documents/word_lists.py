"""The numbers of a Word file's lists and clauses, and the levels of its headings. Its text holds neither."""

import re
from typing import NamedTuple

from reachbox_guest.filetools.documents.office import Element, Part, attribute

_ROMAN = {"m": 1000, "cm": 900, "d": 500, "cd": 400, "c": 100, "xc": 90, "l": 50, "xl": 40, "x": 10, "ix": 9}
_ROMAN |= {"v": 5, "iv": 4, "i": 1}


class ListLevel(NamedTuple):
    start: int
    form: str
    pattern: str  # such as "%1.%2"


class ParagraphStyle(NamedTuple):
    heading: int = 0
    list_id: str = ""
    level: str = ""


def _value(element: Element, path: str) -> str:
    return attribute(element.find("/".join(f"{{*}}{step}" for step in path.split("/"))), "val")


class Numbering:
    def __init__(self, document: Part) -> None:
        found = (style for part in document.related("styles") for style in part.parse().iterfind("{*}style"))
        self._defined = {attribute(style, "styleId"): style for style in found}
        self._styles: dict[str, ParagraphStyle] = {}
        self._lists: dict[str, tuple[str, dict[int, ListLevel]]] = {}  # by id: which count it shares, and its levels
        self._restarts: dict[str, list[int]] = {}  # the levels that begin again when a list is first used
        self._counts: dict[str, dict[int, int]] = {}
        for part in document.related("numbering"):
            self._define_lists(part.parse())

    def label(self, paragraph: Element) -> str:
        """What stands before the paragraph's text. It must be called for each paragraph, in order."""
        if not len(paragraph) or not str(paragraph[0].tag).endswith("}pPr"):
            return ""
        given = {
            each.tag.rpartition("}")[2]: attribute(each, "val")
            for setting in paragraph[0].iterchildren("{*}pStyle", "{*}numPr")
            for each in setting.iter("{*}pStyle", "{*}numId", "{*}ilvl")
        }
        style = self._style(given.get("pStyle", ""))
        number = self._next(given.get("numId", style.list_id), int(given.get("ilvl") or style.level or 0))
        return f"{'#' * style.heading} {number.lstrip()}" if style.heading else number

    def _style(self, key: str) -> ParagraphStyle:
        if key not in self._styles:
            self._styles[key] = ParagraphStyle()  # also ends a circle of styles that are based on each other
            if (style := self._defined.get(key)) is not None:
                base = self._style(_value(style, "basedOn"))
                heading = re.fullmatch(r"heading (\d)|title", _value(style, "name").lower())
                self._styles[key] = ParagraphStyle(
                    int(heading[1] or 1) if heading else base.heading,
                    _value(style, "pPr/numPr/numId") or base.list_id,
                    _value(style, "pPr/numPr/ilvl") or base.level,
                )
        return self._styles[key]

    def _define_lists(self, numbering: Element) -> None:
        def levels(holder: Element) -> dict[int, ListLevel]:
            return {
                int(attribute(each, "ilvl") or 0): ListLevel(
                    int(_value(each, "start") or 0), _value(each, "numFmt"), _value(each, "lvlText")
                )
                for each in holder.iter("{*}lvl")
            }

        kinds = {attribute(each, "abstractNumId"): levels(each) for each in numbering.iterfind("{*}abstractNum")}
        for each in numbering.iterfind("{*}num"):
            key, kind = attribute(each, "numId"), _value(each, "abstractNumId")
            own = kinds.get(kind, {}) | levels(each)
            for override in each.iterfind("{*}lvlOverride"):
                if (start := _value(override, "startOverride")) and (at := int(attribute(override, "ilvl"))) in own:
                    own[at] = own[at]._replace(start=int(start))
                    self._restarts.setdefault(key, []).append(at)
            self._lists[key] = kind, own

    def _next(self, key: str, depth: int) -> str:
        kind, levels = self._lists.get(key, ("", {}))
        if not (level := levels.get(depth)):
            return ""
        counts = self._counts.setdefault(kind, {})
        for stale in (*self._restarts.pop(key, ()), *range(depth + 1, 9)):
            counts.pop(stale, None)
        counts[depth] = counts.get(depth, level.start - 1) + 1

        def spelt(match: re.Match[str]) -> str:
            above = levels.get(at := int(match[1]) - 1, level)
            return _spelt(counts.setdefault(at, above.start), above.form)

        number = "-" if level.form == "bullet" else re.sub(r"%(\d)", spelt, level.pattern)
        return f"{'  ' * depth}{number} " if number else ""


def _spelt(number: int, form: str) -> str:
    text = "" if form == "none" else f"{number:02}" if form == "decimalZero" else str(number)
    if form.endswith("Letter") and 0 < number < 1000:
        text = chr(ord("a") + (number - 1) % 26) * ((number + 25) // 26)
    elif form.endswith("Roman") and 0 < number < 4000:
        text = ""
        for letters, worth in _ROMAN.items():
            times, number = divmod(number, worth)
            text += letters * times
    return text.upper() if form.startswith("upper") else text
