"""Reads images, and PDF, Word and PowerPoint files by page."""

import contextlib
import importlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from reachbox_guest.filetools import LONGEST, PAGE, Answer, FileToolError, formats

MAX_PICTURES = 5  # in one answer
_READERS = {formats.PDF: "pdf", formats.WORD: "word", formats.SLIDES: "slides"}


@dataclass
class DocumentPage:
    text: str
    pictures: list[Callable[[], Any]] = field(default_factory=list)  # each gives a file, or a PIL image
    only_pictured: bool = False  # its words, if it has any, are in its pictures
    notes: list[str] = field(default_factory=list)


# A page is read only if its function is called, and that must be before the next is taken.
Pages = Iterator[Callable[[], DocumentPage]]


@contextlib.contextmanager
def opened(path: str, kind: str, *, laid_out: bool = True) -> Iterator[Pages]:
    """A PDF is read several times as fast if its text need not be laid out."""
    with _explained(path, kind):
        reader = importlib.import_module(f"{__name__}.{_READERS[kind]}")
        yield reader.pages(path, laid_out) if kind == formats.PDF else reader.pages(path)


def read_image(path: str, page: int) -> Answer:
    from reachbox_guest.filetools.documents import pictures

    with _explained(path, formats.IMAGE), open(path, "rb") as file:
        return pictures.show_file(file, page)


def read_pages(path: str, kind: str, first: int, last: int, image: bool) -> Answer:
    """As many of those pages as fit in one answer."""
    if last < first:
        raise FileToolError(f"last_page, {last}, is before page, {first}")
    taken: dict[int, DocumentPage] = {}
    notes: list[str] = []
    count = size = shown = 0
    with opened(path, kind) as pages:
        for count, read in enumerate(pages, 1):
            if not first <= count <= last:
                continue
            page = read()
            wanted = page.pictures if image or page.only_pictured else []
            size += len(page.text) + 20
            if taken and (size > PAGE or shown + len(wanted) > MAX_PICTURES):
                last = count - 1
                continue
            taken[count] = page
            notes += [*page.notes, *_show(count, page, wanted)]
            shown += len(wanted)
    if not taken:
        raise FileToolError(f"{path!r} has only {count:,} page{'s' * (count != 1)}")
    if len(taken) == 1:
        content = taken[first].text
    else:
        content = "\n\n".join(f"[Page {number}]\n{page.text}" for number, page in taken.items())
    if len(content) > LONGEST:
        notes.append(f"Page {first} has {len(content):,} characters, and only its start is shown; use run_python.")
    answer: Answer = {"page": first, "pages": count} | ({"next_page": max(taken) + 1} if max(taken) < count else {})
    return answer | {"content": content[:LONGEST]} | ({"notes": [*dict.fromkeys(notes)]} if notes else {})


def _show(number: int, page: DocumentPage, wanted: list[Callable[[], Any]]) -> Iterator[str]:
    """Attaches those pictures, and yields the notes on them."""
    if page.only_pictured:
        yield f"Page {number} is scanned or a picture, so content may lack its words. It is attached as an image."
    elif not (page.text or wanted):
        yield f"Page {number} has no text."
    if len(wanted) > MAX_PICTURES:
        yield f"Only {MAX_PICTURES} of the {len(wanted)} pictures are attached. Unzip the file to read the others."
    for get in wanted[:MAX_PICTURES]:
        try:
            from reachbox_guest.filetools.documents import pictures

            pictures.show(get())
        except ModuleNotFoundError:
            raise
        except Exception as error:  # the page's text is still of use
            yield f"A picture on page {number} cannot be shown: {str(error)[:200]}."


@contextlib.contextmanager
def _explained(path: str, kind: str) -> Iterator[None]:
    try:
        yield
    except (FileToolError, ModuleNotFoundError, MemoryError):
        raise
    except Exception as error:  # each library has many kinds for a file that it cannot read
        raise FileToolError(
            f"{path!r} is {kind} that is damaged or incomplete; ask the user for another copy ({str(error)[:200]})"
        ) from None
