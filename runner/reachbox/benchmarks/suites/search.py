"""Finding tools: how often the right one is found, and what a search costs as the catalogue grows.

Recall needs ``toole_tools.json`` and ``toole_queries.csv``, from MetaTool's ToolE, in the folder that
``REACHBOX_BENCH_DATA`` names. Without them it is left out, as the hybrid figures are without the semantic extra.
"""

import asyncio
import contextlib
import csv
import json
import os
import random
import re
import statistics
import tempfile
import time
from collections.abc import AsyncIterator, Mapping
from pathlib import Path

from reachbox.benchmarks.figures import Figure
from reachbox.calls.caller import Caller
from reachbox.calls.search.embeddings import is_installed
from reachbox.config.settings import SearchSettings, Settings
from reachbox.errors import Unavailable
from reachbox.reach import Reach

CALLER = Caller("bench")
DOMAIN = "tools"
RECALL_TARGETS = {"keywords": 0.66, "hybrid": 0.85}
MOST_GROWTH = 3
_VERBS = ("find", "list", "create", "cancel", "update", "export", "approve", "count", "compare", "archive")
_KINDS = ("open", "late", "monthly", "draft", "regional", "shared", "paid", "failed", "urgent", "signed")
_NOUNS = ("orders", "invoices", "refunds", "parcels", "tickets", "contracts", "meetings", "reports", "accounts", "ads")
_OWNERS = ("customer", "supplier", "team", "shop", "warehouse", "project", "branch", "partner", "driver", "campaign")


def measure(quick: bool = False) -> list[Figure]:
    return asyncio.run(_measure(quick))


async def _measure(quick: bool) -> list[Figure]:
    figures = []
    for mode in RECALL_TARGETS if is_installed() else ["keywords"]:
        if folder := os.environ.get("REACHBOX_BENCH_DATA"):
            hits, target = await found_in_ten(Path(folder), mode, 50 if quick else None), RECALL_TARGETS[mode]
            recall = statistics.mean(hits)
            figures.append(Figure(f"recall at 10, {mode}", recall, "", target=f"{target}", met=recall >= target))
        few, many, searches = (20, 200, 10) if quick else (200, 2000, 300)
        small, large = [await _search_ms(count, mode, searches) for count in (few, many)]
        name, target_text = f"search of {many:,} tools, {mode}", f"at most {MOST_GROWTH}x as long"
        figures.append(Figure(name, large, "ms", small, f"{few} tools", target_text, large <= MOST_GROWTH * small))
    return figures


async def found_in_ten(folder: Path, mode: str, most: int | None = None) -> list[bool]:
    """For each query, whether its tool is among the first ten."""
    summaries = {_name(name): text for name, text in json.loads((folder / "toole_tools.json").read_bytes()).items()}
    with (folder / "toole_queries.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))[:most]
    async with _catalogue(summaries, mode) as reach:
        if mode == "hybrid":
            await _warm(reach, "订单")  # a few queries are not in English
        return [_name(row["Tool"]) in (await _search(reach, row["Query"]))[:10] for row in rows]


async def _search_ms(count: int, mode: str, searches: int) -> float:
    def phrase(chance: random.Random) -> str:
        verb, kind, noun, owner = map(chance.choice, (_VERBS, _KINDS, _NOUNS, _OWNERS))
        return f"{verb} the {kind} {noun} of a {owner}"

    tools, queries, samples = random.Random(1), random.Random(2), []
    summaries = {f"tool_{number}": f"Use to {phrase(tools)}. Returns ids and states." for number in range(count)}
    async with _catalogue(summaries, mode) as reach:
        for _ in range(searches):
            query, began = f"I need to {phrase(queries)}", time.perf_counter()
            await _search(reach, query)
            samples.append((time.perf_counter() - began) * 1e3)
    return statistics.median(samples)


@contextlib.asynccontextmanager
async def _catalogue(summaries: Mapping[str, str], mode: str) -> AsyncIterator[Reach]:
    shared = {"effect": "read", "scopes": [], "timeout_s": 1, "connection": "unused", "request": {"path": "/"}}
    file = {
        "domain": DOMAIN,
        "connections": {"unused": {"type": "http", "access": "read", "base_url": "http://127.0.0.1:9"}},
        "tools": [{"name": name, "summary": summary, **shared} for name, summary in summaries.items()],
    }
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "tools.json")).write_text(json.dumps(file))
        search = SearchSettings(model="auto" if mode == "hybrid" else None)
        settings = Settings(tools=(path,), search=search, database_url=f"sqlite:///{folder}/bench.db")
        async with Reach(settings, toolsets=()) as reach:
            await (_warm if mode == "hybrid" else _search)(reach, "orders")
            yield reach


async def _warm(reach: Reach, word: str) -> None:
    """Waits for the model that ``word`` needs. Only then does a word that no tool has find anything."""
    deadline = time.monotonic() + 900
    while not await _search(reach, f"zq{word}zq"):
        if time.monotonic() > deadline or any("cannot be used" in each.message for each in await reach.alerts.recent()):
            raise Unavailable("the embedding model cannot be had; see docs/guides/tools/finding-tools.md")
        await asyncio.sleep(0.2)


async def _search(reach: Reach, query: str) -> list[str]:
    return [tool.name for tool in await reach.list_capabilities(CALLER, query, DOMAIN)]


def _name(given: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", given)
