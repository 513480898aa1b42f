"""Scores texts by the words that they share with a query: BM25 over English stems and Chinese characters."""

import functools
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import bm25s  # type: ignore[import-untyped]
import numpy as np
from bm25s.stopwords import STOPWORDS_EN_PLUS  # type: ignore[import-untyped]
from numpy.typing import NDArray
from snowballstemmer import stemmer  # type: ignore[import-untyped]

from reachbox.calls.search.terms import is_unspaced, words

Floats = NDArray[np.floating[Any]]

_COMMON = frozenset(STOPWORDS_EN_PLUS)
_JOINS = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|[_-]")


def spaced(name: str) -> str:
    """``getHTTPStatus`` or ``get_status`` as words."""
    return _JOINS.sub(" ", name)


def stems(text: str) -> list[str]:
    found = [word for word in words(unicodedata.normalize("NFKC", text)) if word not in _COMMON]
    characters = [character for word in found if len(word) > 1 and is_unspaced(word) for character in word]
    return [*stemmer("english").stemWords(found), *characters]  # a stemmer cannot be shared between threads


_known_stems = functools.lru_cache(maxsize=50_000)(stems)  # one tool is in many callers' indexes


class Keywords:
    def __init__(self, texts: Sequence[str]) -> None:
        self._index = bm25s.BM25()
        self._index.index([_known_stems(text) or [""] for text in texts], show_progress=False)

    def scores(self, query: str) -> Floats:
        # Both ways, since "GitHub" may be one word and "refundOrder" two.
        terms = list(dict.fromkeys([*stems(query), *stems(spaced(query))]))
        scores: Floats = self._index.get_scores_from_ids(self._index.get_tokens_ids(terms))
        return scores
