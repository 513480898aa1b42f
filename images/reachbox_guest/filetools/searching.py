"""``search_files``, in text and in the pages of documents. Whatever it does not search, it names."""

import contextlib
import io
import re
import signal
import time
from collections.abc import Callable, Iterator
from typing import TextIO

from reachbox_guest.filetools import NAME_IT, Answer, FileToolError, formats, listing, needs
from reachbox_guest.filetools.charsets import encoding_of
from reachbox_guest.filetools.formats import guess_note

MAX_MATCHES, AROUND_MATCH = 500, 100
PIECE, OVERLAP = 1 << 20, 1 << 13  # characters: a longer line is searched in pieces that overlap
SLOW_LINE_S = 2  # of CPU time, for a regular expression


class _SlowPattern(FileToolError):
    """Ends the whole search, and not only that of one file."""


class _Stop(BaseException):
    """Raised by the timer, wherever the search is. No library's handler of errors may catch it."""


def search_files(
    path: str,
    workspace: dict[str, int],
    pattern: str,
    seconds: float,
    regex: bool = False,
    ignore_case: bool = False,
    glob: str = "*",
) -> Answer:
    try:
        wanted = re.compile(pattern if regex else re.escape(pattern), re.IGNORECASE if ignore_case else 0)
    except (re.error, OverflowError, RecursionError) as error:
        raise FileToolError(f"the pattern is not a regular expression: {error}") from None
    if "\n" in pattern:
        raise FileToolError("a match lies within one line, so the pattern cannot hold a line break; give one line")
    search = Search(wanted, regex, seconds)
    try:
        with _every_quarter_second(search.check_time):
            for name in listing.matching(path, workspace, glob, search.left_out):
                if not name.endswith("/"):
                    search.add(name)
            search.add_documents()
    except _Stop as stop:
        left = "The rest of {}, and any files after it, were not searched. Documents come after all text files."
        search.notes.append(f"{stop}. {left.format(search.name)}")
    return search.answer()


class Search:
    def __init__(self, wanted: re.Pattern[str], regex: bool, seconds: float) -> None:
        self._wanted, self._regex = wanted, regex
        self._deadline = time.monotonic() + seconds
        self._line: str | None = None  # that the pattern is being tried on
        self._watched: str | None = None
        self._watched_since = 0.0
        self._matches: list[Answer] = []
        self._documents: dict[str, str] = {}  # the kind of each
        self._guessed: list[str] = []
        self._in_pieces: set[str] = set()
        self.name = ""
        self.left_out: listing.LeftOut = {}
        self.notes: list[str] = []

    def add(self, name: str) -> None:
        """Searches a text file. A document is slower to read, so it waits."""
        with self._searching(name):
            if (kind := formats.kind_of(name)) == formats.TEXT:
                self._keep(self._in_text())
            elif kind in formats.DOCUMENTS:
                self._documents[name] = kind
            else:
                self._leave(kind)

    def add_documents(self) -> None:
        for name, kind in self._documents.items():
            with self._searching(name):
                self._keep(self._in_document(kind))

    def check_time(self) -> None:
        late = time.monotonic() > self._deadline
        if self._line is not self._watched or self._line is None:
            self._watched, self._watched_since = self._line, time.process_time()
        elif self._regex and time.process_time() - self._watched_since > (0.5 if late else SLOW_LINE_S):
            raise _SlowPattern(
                f"the regular expression is too slow on a line of {self.name!r}; "
                "avoid a leading .* and repeats within repeats such as (a+)+, or search for plain text"
            )
        if late:
            raise _Stop("It ran out of time; narrow the search with path or glob, or simplify the pattern")

    def answer(self) -> Answer:
        answer: Answer = {"matches": self._matches}
        if unread := [name for names in self.left_out.values() for name in names]:
            why = listing.explained(self.left_out)
            answer["not_searched"] = {"why": why, "count": len(unread), "first": unread[:10]}
        if self._guessed and not self._wanted.pattern.isascii():
            self.notes.append(
                f"The encoding of {', '.join(self._guessed[:5])} is a guess, so a match there may be missed. "
                f"To check, use read_file and {NAME_IT}."
            )
        if self._in_pieces and self._regex:
            self.notes.append(
                f"Very long lines in {', '.join(sorted(self._in_pieces)[:5])} were searched in pieces, "
                f"so a match of over {OVERLAP // 2:,} characters may be missed."
            )
        return answer | ({"notes": self.notes} if self.notes else {})

    @contextlib.contextmanager
    def _searching(self, name: str) -> Iterator[None]:
        self.name = name
        try:
            yield
        except _SlowPattern:
            raise
        except FileToolError as error:
            self._leave(str(error).replace(repr(name), "it").partition(";")[0])
        except ModuleNotFoundError as error:
            self._leave(f"it {needs(error)}")
        except (OSError, UnicodeError):
            self._leave("it cannot be read")
        self._line = None

    def _keep(self, matches: Iterator[Answer]) -> None:
        for match in matches:
            if len(self._matches) == MAX_MATCHES:
                raise _Stop(f"It stopped at {MAX_MATCHES} matches; narrow the search")
            self._matches.append({"path": self.name, **match})

    def _leave(self, why: str) -> None:
        self.left_out.setdefault(why, []).append(self.name)

    def _in_text(self) -> Iterator[Answer]:
        encoding = encoding_of(self.name)
        self._guessed += [self.name] * bool(guess_note(encoding))
        search, number = self._wanted.search, 0
        with open(self.name, encoding=encoding, errors="replace") as file:
            while block := file.read(PIECE // 16) + file.readline(PIECE):
                if not self._regex and block.endswith("\n") and not search(block):
                    number += block.count("\n")
                    continue
                for line in io.StringIO(block):
                    number, self._line = number + 1, line
                    if len(line) >= PIECE and line[-1] != "\n":
                        yield from ({"line": number, **found} for found in self._in_long_line(line, file))
                    elif match := search(line):
                        yield {"line": number, "text": _around(match)}

    def _in_long_line(self, piece: str, file: TextIO) -> Iterator[Answer]:
        """Its first match. A piece's own edges must not pass for those of the line, or of a word."""
        self._in_pieces.add(self.name)
        anchored = self._regex and re.search(r"\$|\\[Zz]", self._wanted.pattern)
        offset, found = 0, False
        while True:
            following = "" if piece.endswith("\n") else file.readline(PIECE)
            self._line = piece
            if not found and (match := self._wanted.search(piece, OVERLAP // 2 if offset else 0)):
                settled = not following or match.end() < len(piece) - OVERLAP // 4
                if found := settled or (match.start() < len(piece) - OVERLAP // 2 and not anchored):
                    yield {"column": offset + match.start() + 1, "text": _around(match)}
            if not following:
                return
            offset, piece = offset + len(piece) - OVERLAP, piece[-OVERLAP:] + following

    def _in_document(self, kind: str) -> Iterator[Answer]:
        from reachbox_guest.filetools import documents

        scanned = False
        with documents.opened(self.name, kind, laid_out=False) as pages:
            for number, read in enumerate(pages, 1):
                page = read()
                if page.only_pictured and not scanned:
                    scanned = True
                    self._leave("some of its pages are scans or pictures, which read_file shows")
                for self._line in page.text.split("\n"):
                    if match := self._wanted.search(self._line):
                        yield {"page": number, "text": _around(match)}
                self._line = None


@contextlib.contextmanager
def _every_quarter_second(check: Callable[[], None]) -> Iterator[None]:
    """A signal interrupts even a regular expression."""
    signal.signal(signal.SIGALRM, lambda *_: check())
    signal.setitimer(signal.ITIMER_REAL, 0.25, 0.25)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def _around(match: re.Match[str]) -> str:
    start = max(match.start() - AROUND_MATCH, 0)
    return match.string[start : start + 3 * AROUND_MATCH].rstrip("\n")
