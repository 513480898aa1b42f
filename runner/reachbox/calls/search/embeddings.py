"""Scores texts by how near they are to a query in meaning. Models load, and texts are embedded, in the background."""

import functools
import threading
import time
from collections.abc import Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING

import numpy as np

from reachbox.calls.search.keywords import Floats
from reachbox.config.settings import SearchSettings

if TYPE_CHECKING:
    from reachbox.calls.search.encoder import Encoder

ENGLISH = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "ibm-granite/granite-embedding-107m-multilingual"
BATCH = 64
MOST_VECTORS = 50_000
_EXTRA = ("huggingface_hub", "ml_dtypes", "safetensors", "tokenizers")
_LAST_LATIN = "\u024f"


def is_installed() -> bool:
    return all(map(find_spec, _EXTRA))


def is_latin(text: str) -> bool:
    return text.isascii() or not any(character > _LAST_LATIN and character.isalpha() for character in text)


def model_for(settings: SearchSettings, latin: bool) -> str | None:
    """The English model is smaller and finds more in English, but reads nothing else."""
    if settings.model_folder:
        return str(settings.model_folder)
    return (ENGLISH if latin else MULTILINGUAL) if settings.model == "auto" else settings.model


@functools.cache
def _encoder(model: str) -> "Encoder":
    from reachbox.calls.search.encoder import Encoder, fetch  # the semantic extra

    return Encoder(fetch(model))


class Embedder:
    """One model, with the vectors that it has made, so that an edit costs only the tools that changed."""

    def __init__(self, model: str) -> None:
        self.model = model
        self.closed = False
        self._vectors: dict[str, Floats] = {}
        self._busy = threading.Lock()

    def matrix(self, texts: Sequence[str]) -> Floats | None:
        """Blocks. None if it was closed meanwhile."""
        with self._busy:
            encoder = _encoder(self.model)
            if len(self._vectors) > MOST_VECTORS:
                self._vectors.clear()
            missing = sorted(set(texts) - self._vectors.keys(), key=len)
            for start in range(0, len(missing), BATCH):
                if self.closed:
                    return None
                batch = missing[start : start + BATCH]
                self._vectors.update(zip(batch, encoder.encode(batch), strict=True))
            return np.stack([self._vectors[text] for text in texts])


class Embeddings:
    """Of one list of texts. ``ready`` or ``error`` is set when the work ends."""

    def __init__(self, embedder: Embedder, texts: Sequence[str]) -> None:
        self.model = embedder.model
        self.began = time.monotonic()
        self.error: str | None = None
        self._matrix: Floats | None = None
        # A daemon, so that a download cannot keep the process from ending.
        threading.Thread(target=self._embed, args=(embedder, texts), name="reachbox-embed", daemon=True).start()

    @property
    def ready(self) -> bool:
        return self._matrix is not None

    def scores(self, query: str) -> Floats:
        scores: Floats = self._matrix @ _encoder(self.model).encode([query])[0]
        return scores

    def _embed(self, embedder: Embedder, texts: Sequence[str]) -> None:
        try:
            self._matrix = embedder.matrix(texts)
        except Exception as error:
            self.error = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
