"""What a person would read in a piece of HTML, as plain text. A table has a line for each row."""

import re
from html.parser import HTMLParser

_UNSEEN = ("script", "style", "title", "template", "metadata")
_BLOCKS = (
    *("address", "article", "blockquote", "br", "caption", "dd", "details", "div", "dl", "dt", "figcaption", "footer"),
    *("h1", "h2", "h3", "h4", "h5", "h6", "header", "hr", "li", "ol", "p", "pre", "section", "summary", "text", "ul"),
    *("table", "tr"),
)
_SPACES = re.compile(r"\s+")
_MAX_COLUMN_SPAN = 1000  # as in a browser


def html_text(html: str) -> str:
    reader = _HtmlReader()
    reader.feed(html)
    reader.close()
    reader.end_row()
    return "\n".join(line.rstrip() for line in "".join(reader.parts).split("\n") if line.strip())


class _HtmlReader(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.parts: list[str] = []
        self._unseen: str | None = None
        self._tables = self._preformatted = 0  # how deep it is in each
        self._cells: list[tuple[list[str], int, int]] = []  # of this row: the text, and the columns and rows spanned
        self._above: dict[int, tuple[str, int]] = {}  # column -> a cell that reaches down, and for how many more rows
        self._link = ""

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        given = {name: value or "" for name, value in attrs}
        if tag in _UNSEEN:
            self._unseen = self._unseen or tag
        elif tag in ("td", "th") and self._tables == 1:
            self._cells.append(([], min(_span(given, "colspan"), _MAX_COLUMN_SPAN), _span(given, "rowspan")))
        elif tag in ("img", "iframe", "audio", "video"):
            source = "" if given.get("src", "").startswith("data:") else given.get("src")
            self._add(f"[{' '.join(filter(None, [tag, given.get('alt') or source]))}]")
        elif tag == "a":
            self._link = given.get("href", "")
        else:
            self._border(tag, 1)

    def handle_endtag(self, tag: str) -> None:
        if tag == self._unseen:
            self._unseen = None
        elif tag == "a" and self._link.startswith("http") and self._text()[-1:] != [self._link]:
            self._add(f" ({self._link})")
        else:
            self._border(tag, -1)

    def handle_data(self, data: str) -> None:
        if not self._preformatted:
            data = _SPACES.sub(" ", data)
            if not (text := self._text()) or text[-1][-1].isspace():
                data = data.lstrip()
        self._add(data)

    def end_row(self) -> None:
        """A merged cell is repeated in each place that it covers, so that every value is under its heading."""
        if not self._cells:
            return
        row = {column: text for column, (text, _) in self._above.items()}
        self._above = {column: (text, left - 1) for column, (text, left) in self._above.items() if left > 1}
        column = 0
        for parts, columns, rows in self._cells:
            text = " ".join("".join(parts).split()).replace("|", r"\|")
            for _ in range(columns):
                while column in row:
                    column += 1
                row[column] = text
                if rows > 1:
                    self._above[column] = text, rows - 1
        self.parts.append(f"\n| {' | '.join(row.get(column, '') for column in range(max(row) + 1))} |\n")
        self._cells = []

    def _border(self, tag: str, step: int) -> None:
        """``step`` is 1 where an element starts, and -1 where it ends."""
        if self._tables == 1 and (tag == "tr" or (tag == "table" and step < 0)):
            self.end_row()
        if tag == "table":
            self._tables = max(self._tables + step, 0)
            self._above = self._above if self._tables else {}
        elif tag == "pre":
            self._preformatted = max(self._preformatted + step, 0)
        if tag in _BLOCKS:
            self._add("\n- " if tag == "li" and step > 0 else "\n")
        elif tag in ("td", "th"):  # of a table inside a cell
            self._add(" ")
        elif tag == "sup" and step > 0:  # or 10² would read as 102
            self._add("^")

    def _add(self, text: str) -> None:
        if text and not self._unseen:
            self._text().append(text)

    def _text(self) -> list[str]:
        return self._cells[-1][0] if self._cells else self.parts


def _span(attributes: dict[str, str], name: str) -> int:
    return max(int(value), 1) if (value := attributes.get(name, "")[:9]).isdecimal() else 1
