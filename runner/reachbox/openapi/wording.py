"""Names that model APIs accept, and short plain text from a spec's Markdown."""

import itertools
import re
import unicodedata
from collections.abc import Container

from reachbox.calls.values import digest

MAX_NAME = 64
MAX_TEXT = 400
_SIGNS = {"<": "less than", ">": "greater than", "<=": "at most", ">=": "at least", "!": "not", "!=": "not"}
_SENTENCE_BREAK = re.compile(r"(?<=[.!?])(?<!\be\.g\.)(?<!\bi\.e\.) |(?<=[。！？])")


def snake(text: object) -> str:
    """``getHTTPStatus`` gives ``get_http_status``. Letters of any script stay."""
    apart = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", "_", str(text)[:1000])
    return "_".join(re.findall(r"[^\W_]+", apart.lower()))


def ascii_snake(text: object) -> str:
    return snake(unicodedata.normalize("NFKD", str(text)).encode("ascii", "ignore").decode())


def argument_name(name: str) -> str:
    if re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        return name
    return ascii_snake(re.sub(r"[<>!]=?", lambda sign: f" {_SIGNS[sign[0]]} ", name)) or "value"


def unused(taken: Container[str], *choices: str) -> str:
    """The first free choice, else the last with a number. A long one ends in a hash, to stay distinct."""
    numbered = (f"{choices[-1]}_{number}" for number in itertools.count(2))
    names = itertools.chain(choices, numbered)
    fitted = (name if len(name) <= MAX_NAME else f"{name[: MAX_NAME - 7]}_{digest(name)[:6]}" for name in names)
    return next(name for name in fitted if name not in taken)


def plain(text: object) -> str:
    """One line, without links' targets or the commonest HTML."""
    words = str(text or "")[: MAX_TEXT * 5]
    words = re.sub(r"\[([^\[\]]*)\]\([^()]*\)", r"\1", words)
    words = re.sub(r"</?(?:br|p|a|b|i|em|strong|code|ul|li)\b[^<>]*>", " ", words)
    words = "".join(filter(str.isprintable, " ".join(words.split())))
    return words if len(words) <= MAX_TEXT else f"{words[: MAX_TEXT - 1]}…"


def sentences(*texts: object) -> list[str]:
    """Each once, with a full stop."""
    found: dict[str, str] = {}
    for text in texts:
        for sentence in filter(None, map(str.strip, _SENTENCE_BREAK.split(plain(text)))):
            found.setdefault(snake(sentence), sentence if sentence[-1] in ".!?。！？…" else f"{sentence}.")
    return list(found.values())
