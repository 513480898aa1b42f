"""Ranks the tools that one caller may use. Others are not even indexed, so they cannot sway the order."""

import asyncio
import time
from collections.abc import Hashable

import numpy as np

from reachbox.calls.adapter import AlertSender
from reachbox.calls.caller import Caller
from reachbox.calls.search.embeddings import Embedder, Embeddings, is_installed, is_latin, model_for
from reachbox.calls.search.keywords import Floats, Keywords, spaced
from reachbox.calls.tool import Catalogue, Tool
from reachbox.config.settings import SearchSettings

MAX_QUERY = 2000  # characters that are read
MOST_INDEXES = 64
KEYWORD_SHARE = 0.2
PATIENCE_S = 5  # from when a model was first wanted; after that, searches do not wait for it
RETRY_S = 600
_TRACE = 1e-6  # keeps the farthest tool, which may be the only one, above "no match"


class SearchIndex:
    def __init__(self, tools: list[Tool]) -> None:
        self.tools = tools
        self.texts = [_text(tool) for tool in tools]
        self.latin = all(map(is_latin, self.texts))
        self.embeddings: dict[str, Embeddings] = {}  # by model
        self._keywords = Keywords(self.texts or [""])
        self._rows = {tool.name.lower(): row for row, tool in enumerate(tools)}

    def rank(self, query: str, embeddings: Embeddings | None, most: int | None) -> list[Tool]:
        scores = _scaled(self._keywords.scores(query))
        if embeddings:
            near = embeddings.scores(query)
            scores = KEYWORD_SHARE * scores + (1 - KEYWORD_SHARE) * _scaled(near - near.min()) + _TRACE
        if (named := self._rows.get(query.strip().lower())) is not None:
            scores[named] = 2
        floor = np.partition(scores, -most)[-most] if most and most < len(scores) else 0
        rows = np.flatnonzero((scores > 0) & (scores >= floor))
        return [self.tools[row] for row in rows[np.argsort(-scores[rows], kind="stable")][:most]]


class Searcher:
    def __init__(self, settings: SearchSettings, alerts: AlertSender) -> None:
        self._settings = settings
        self._alerts = alerts
        self._semantic = is_installed()
        self._embedders: dict[str, Embedder] = {}
        self._indexes: dict[Hashable, asyncio.Task[SearchIndex]] = {}  # least recently used first
        self._catalogue: Catalogue | None = None

    async def search(
        self, catalogue: Catalogue, caller: Caller, query: str, domain: str | None, most: int | None
    ) -> list[Tool]:
        query = query[:MAX_QUERY].encode(errors="replace").decode()
        index = await asyncio.shield(self._index(catalogue, caller, domain))
        if not index.tools:
            return []
        if embeddings := await self._embeddings(index, query):
            return await asyncio.to_thread(index.rank, query, embeddings, most)
        return index.rank(query, None, most)

    def close(self) -> None:
        for embedder in self._embedders.values():
            embedder.closed = True

    def _index(self, catalogue: Catalogue, caller: Caller, domain: str | None) -> asyncio.Task[SearchIndex]:
        if catalogue is not self._catalogue:
            self._catalogue, self._indexes = catalogue, {}
        view = frozenset(caller.scopes), caller.subject if caller.subject in catalogue.trial_subjects else None, domain
        self._indexes[view] = task = self._indexes.pop(view, None) or asyncio.create_task(
            asyncio.to_thread(lambda: SearchIndex(catalogue.listed_for(caller, domain)))
        )
        if len(self._indexes) > MOST_INDEXES:
            del self._indexes[next(iter(self._indexes))]
        return task

    async def _embeddings(self, index: SearchIndex, query: str) -> Embeddings | None:
        if not self._semantic or not (model := model_for(self._settings, index.latin and is_latin(query))):
            return None
        embeddings = index.embeddings.get(model)
        if not embeddings or (embeddings.error and time.monotonic() > embeddings.began + RETRY_S):
            embedder = self._embedders.setdefault(model, Embedder(model))
            embeddings = index.embeddings[model] = Embeddings(embedder, index.texts)
        while not (embeddings.ready or embeddings.error) and time.monotonic() < embeddings.began + PATIENCE_S:
            await asyncio.sleep(0.02)
        if embeddings.ready:
            return embeddings
        error = embeddings.error
        why = f"cannot be used ({error}); set search.model_folder" if error else "is not ready yet"
        self._alerts.send("search", f"searching by keywords alone, since the model {model} {why}")
        return None


def _text(tool: Tool) -> str:
    """``avoid_when`` is left out: it speaks of what other tools are for."""
    return f"{spaced(tool.name)}: {tool.spec.summary.strip()} ({spaced(tool.domain)})"


def _scaled(scores: Floats) -> Floats:
    return scores / (float(scores.max()) or 1)
