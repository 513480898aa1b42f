"""What calamine does not tell of a workbook: its formulas that have no result, and the merged cells of an .ods."""

import html
import posixpath
import re
import zipfile
import zlib
from collections.abc import Iterator
from xml.etree import ElementTree
from xml.parsers import expat

from reachbox_guest.filetools.tables.grid import Merge

ERRORS = zipfile.BadZipFile, zlib.error, EOFError, KeyError, RuntimeError, ElementTree.ParseError, expat.ExpatError

_SMALL_PART, _PIECE = 8 << 20, 4 << 20
_FORMULA = re.compile(
    rb'<(?:\w+:)?c (?P<attributes>[^>]*?\br="(?P<column>[A-Z]{1,3})(?P<row>\d+)"[^>]*)>\s*'
    rb"<(?:\w+:)?f\b[^>]*?(?:/>|>(?P<formula>[^<]*)</[^>]+>)\s*(?:<(?:\w+:)?v>(?P<value>[^<]*))?"
)
_TABLE = "urn:oasis:names:tc:opendocument:xmlns:table:1.0 "


def is_ods(archive: zipfile.ZipFile) -> bool:
    return "content.xml" in archive.NameToInfo


def sheet_parts(archive: zipfile.ZipFile) -> dict[str, str]:
    """For an .xlsx, the member of the archive that holds each sheet."""
    book = _workbook_part(archive)
    if not book.endswith(".xml"):
        return {}
    targets = {link["Id"]: link["Target"] for link in _links(archive, book)}
    sheets = _elements(archive, book, "sheet")
    return {
        each["name"]: targets[id]
        for each in sheets
        for key, id in each.items()
        if key.endswith("}id") and id in targets
    }


def uncalculated(archive: zipfile.ZipFile, part: str) -> dict[int, tuple[list[int], str]]:
    """By column, the rows of formulas with no result, and one of them in words."""
    empty: dict[int, tuple[list[int], str]] = {}
    zero: dict[int, tuple[list[int], str]] = {}
    calculated = False
    for piece in _pieces(archive, part):
        for cell in _FORMULA.finditer(piece) if b"f>" in piece or b"<f " in piece else ():
            value = cell["value"]
            if value and value != b"0":
                calculated = True
            elif value or b't="str"' not in cell["attributes"]:
                found, column = zero if value else empty, _column_number(cell["column"])
                if column not in found:
                    words = b"%b%b is =%b" % (cell["column"], cell["row"], cell["formula"] or b"")
                    found[column] = [], html.unescape(words.decode(errors="replace"))
                found[column][0].append(int(cell["row"]) - 1)
    # Nothing but zeros, in a workbook that asks to be worked out when it is opened, is what XlsxWriter leaves.
    if zero and not calculated:
        settings = _elements(archive, _workbook_part(archive), "calcPr")
        if any(each.get("fullCalcOnLoad") in ("1", "true") for each in settings):
            return zero | empty
    return empty


def ods_merges(archive: zipfile.ZipFile, sheet: str) -> list[Merge]:
    merges: list[Merge] = []
    inside, row, next_row, column = False, 0, 0, 0

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal inside, row, next_row, column
        tag = tag.removeprefix(_TABLE)

        def count(name: str) -> int:
            return int(attributes.get(f"{_TABLE}number-{name}", 1))

        if tag == "table":
            inside, next_row = attributes.get(f"{_TABLE}name") == sheet, 0
        elif inside and tag == "table-row":
            row, next_row, column = next_row, next_row + count("rows-repeated"), 0
        elif inside and tag in ("table-cell", "covered-table-cell"):
            if (down := count("rows-spanned")) * (across := count("columns-spanned")) > 1:
                merges.append(Merge(row, column, row + down - 1, column + across - 1))
            column += count("columns-repeated")

    if any(b"-spanned" in piece for piece in _pieces(archive, "content.xml")):
        parser = expat.ParserCreate(namespace_separator=" ")
        parser.StartElementHandler = start
        with archive.open("content.xml") as file:
            parser.ParseFile(file)
    return merges


def _pieces(archive: zipfile.ZipFile, part: str) -> Iterator[bytes]:
    """A large part, cut between rows."""
    rest = b""
    with archive.open(part) as file:
        while more := file.read(_PIECE):
            piece, end, rest = (rest + more).rpartition(b"row>")
            yield piece + end
    yield rest


def _workbook_part(archive: zipfile.ZipFile) -> str:
    return next((link["Target"] for link in _links(archive, "") if link["Type"].endswith("/officeDocument")), "")


def _links(archive: zipfile.ZipFile, part: str) -> Iterator[dict[str, str]]:
    """A part's relationships whose targets exist, each target being named as in the archive."""
    folder, name = posixpath.split(part)
    members = {member.lower().replace("\\", "/"): member for member in archive.namelist()}
    if listing := members.get(posixpath.join(folder, "_rels", f"{name}.rels").lower()):
        for link in _elements(archive, listing, "Relationship"):
            if member := members.get(posixpath.normpath(posixpath.join(folder, link["Target"])).lstrip("/").lower()):
                yield link | {"Target": member}


def _elements(archive: zipfile.ZipFile, part: str, tag: str) -> list[dict[str, str]]:
    with archive.open(part) as file:
        return [element.attrib for element in ElementTree.fromstring(file.read(_SMALL_PART)).iterfind(f".//{{*}}{tag}")]


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters))) - 1
