"""Every link in the repository's Markdown leads to a file and a heading, and so does every mention of a page."""

import os
import re
from collections import Counter
from functools import cache
from pathlib import Path

import pytest

from tests.docs.pages import headings, text
from tests.support import ROOT

MANUAL = sorted(ROOT.glob("docs/**/*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), *MANUAL, *sorted(ROOT.glob("examples/*/README.md"))]


@cache
def anchors(page):
    """As GitHub makes them: a heading that is repeated gets a number."""
    found, seen = set(), Counter()
    for _, _, title in headings(text(page)):
        slug = re.sub(r"[^\w -]", "", title).lower().replace(" ", "-")
        found.add(f"{slug}-{seen[slug]}" if seen[slug] else slug)
        seen[slug] += 1
    return found


def links(page):
    prose = re.sub(r"^```.*?^```", "", text(page), flags=re.DOTALL | re.MULTILINE)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]+))?\)", prose):
        yield Path(os.path.normpath(page.parent / target)) if target else page, anchor


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    dead = [
        (path, anchor) for path, anchor in links(page) if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert [f"{os.path.relpath(path, ROOT)}#{anchor}" for path, anchor in dead] == []


def test_the_readme_links_to_every_page():
    assert set(MANUAL) - {path for path, _ in links(ROOT / "README.md")} == set()


def test_the_pages_that_source_files_name_exist():
    patterns = "runner/**/*.py", "proxy/**/*.py", "images/**/*.py", "deploy/*", "*.yaml", "*.toml", "Dockerfile*"
    files = [path for pattern in patterns for path in ROOT.glob(pattern)]
    named = [(path.name, page) for path in files for page in re.findall(r"docs/[\w/-]+\.md", text(path))]
    assert named
    assert [(file, page) for file, page in named if not (ROOT / page).exists()] == []
