"""The guide to frameworks shows the examples that the tests run, and lists the cases that the suites excuse."""

import re

import pytest

from tests.conftest import require
from tests.docs.pages import blocks, text
from tests.support import ROOT
from tests.support.models import AGENTS

GUIDE = "docs/guides/tools/frameworks.md"


def of_an_example(block):
    return any(block in path.read_text().replace("import sys\n", "") for path in AGENTS.glob("*.py"))


def test_each_example_that_it_names_is_shown_as_it_is():
    assert sum(map(of_an_example, blocks(GUIDE, "python"))) == text(GUIDE).count("(../../../examples/agents/") == 7


@pytest.mark.slow
def test_its_other_code_runs(project, model):
    require("native")
    others = [block for block in blocks(GUIDE, "python") if not of_an_example(block)]
    assert len(others) == 2
    for block in others:
        exec(block, {})


def test_it_lists_each_excused_case():
    suites = (ROOT / "tests/integrations" / name for name in ("side/sandbox_suite.py", "test_inspect.py"))
    excused = {name for suite in suites for name in re.findall(r'"(test_\w+)"', suite.read_text())}
    assert set(re.findall(r"`(test_\w+)`", text(GUIDE))) == excused
