"""``pdfinfo``: a PDF's metadata, and the number and size of its pages."""

from collections.abc import Iterator
from typing import Any

import pypdfium2

from reachbox_guest.programs import pdf
from reachbox_guest.programs.options import BadCommand, parse

_OPTIONS = {**pdf.OPTIONS, "-rawdates": None}  # dates are always as the file has them


def main(name: str, words: list[str]) -> None:
    options, others = parse(words, _OPTIONS, pdf.INSTEAD)
    if "-v" in options:
        pdf.print_version(name)
        return
    if len(others) != 1:
        raise BadCommand(f"give one file, as in `{name} report.pdf`")
    for key, value in [*_fields(pdf.open_document(others[0], options), options)]:
        print(f"{key + ':':<16}", *str(value).split())


def _fields(document: Any, options: dict[str, Any]) -> Iterator[tuple[str, object]]:
    yield from document.get_metadata_dict(skip_empty=True).items()
    yield "Pages", len(document)
    yield "Encrypted", "no" if pypdfium2.raw.FPDF_GetSecurityHandlerRevision(document) == -1 else "yes"
    is_range = "-l" in options
    for number in pdf.page_numbers(document, options)[: None if is_range else 1]:
        page, label = document[number - 1], f"Page {number:4}" if is_range else "Page"
        width, height = page.get_size()[:: -1 if page.get_rotation() % 180 else 1]  # before it is turned
        yield f"{label} size", f"{width:g} x {height:g} pts"
        yield f"{label} rot", page.get_rotation()
        page.close()
    if version := document.get_version():
        yield "PDF version", version / 10
