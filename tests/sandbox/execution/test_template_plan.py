"""What a script's text says it needs, and which templates and containers follow from many such scripts."""

import random

import pytest

from reachbox import Limits
from reachbox.sandbox.backends.base import Spec
from reachbox.sandbox.backends.channel import TemplateContents
from reachbox.sandbox.execution import budget, source_scan
from reachbox.sandbox.execution.needs import NOTHING, Modules, Needs
from reachbox.sandbox.execution.template_plan import TemplatePlan
from reachbox.sandbox.request import RunRequest
from reachbox.units import MIB

LISTED = "json uuid os numpy pandas pandas.api scipy scipy.stats scipy.signal matplotlib matplotlib.pyplot own IPython"
SPEC = Spec.of(Limits())


@pytest.mark.parametrize(
    ("code", "topics", "modules"),
    [
        ("print('import this', 7 % 4 != 3)", "", ""),
        ("import os, sys, own, absent", "", ""),
        ("import uuid", "", "uuid"),
        ("import os, numpy as np", "numpy", "numpy"),
        ("def f():\r\n    from pandas.api import types", "numpy pandas", "pandas.api"),
        ("from scipy import (  # tests\n  stats as s,\n)", "numpy statistics", "scipy.stats"),
        ("from scipy import signal, pi", "numpy scipy", "scipy scipy.signal"),
        ("import pandas as pd; pd.Series([1]).plot()", "matplotlib numpy pandas pandas-plot", "pandas"),
        ("import matplotlib.pyplot as p; p.plot([1])", "matplotlib numpy", "matplotlib.pyplot"),
        ("import pandas\npandas.read_excel('a')", "numpy openpyxl pandas pandas-excel", "pandas"),
        ("import mine", "standard", "json"),
        ("import os\nfiles = !ls", "notebook", "IPython"),
        ("%time import numpy", "notebook numpy", "IPython numpy"),
    ],
)
def test_a_script_needs_what_it_and_its_own_modules_import(code, topics, modules):
    files = {"mine.py": "import json"} if "mine" in code else {}
    needs = Modules(LISTED.split()).needs(source_scan.python_source(RunRequest(code, Limits(), files=files)))
    assert (sorted(needs.topics), sorted(needs.modules)) == ([f"@{name}" for name in topics.split()], modules.split())


@pytest.mark.parametrize("seed", range(20))
def test_the_scan_finds_every_import_however_it_is_laid_out(seed):
    chance = random.Random(seed)
    names = [f"m{n}.s{chance.randrange(9)}" for n in range(chance.randrange(1, 9))]
    forms = ("import {0}.{1}", "import  {0}.{1} as x, os", "from {0} import {1}", "from {0} import (\n a,  # b\n {1})")
    ends = ("\n", "\r\n", "; ", "\nif x: ", "\n\t")
    source = "".join(chance.choice(forms).format(*name.split(".")) + chance.choice(ends) for name in names)
    assert set(names) <= {each[0] for each in source_scan.imports(source.encode())}


def make(plan, template):
    """Each topic takes 30 MiB in a template, and has a container copy 12 MiB, of which half is the same for all."""
    pages = {topic: frozenset([*range(6), *range(own := 9 * int(topic[1:]) + 9, own + 6)]) for topic in template.topics}
    plan.made(template, TemplateContents([], 30 * MIB * len(pages), pages if template.finished else {}, {}, MIB))


def run(plan, *topics, waits=False):
    kind = plan.kind(SPEC, Needs(frozenset(f"@{topic}" for topic in topics)) if topics else NOTHING)
    if not plan.ready(kind):
        make(plan, plan.begin(kind))
    if waits:
        plan.waited(kind)
    return kind


def settle(plan, room):
    for _ in range(99):
        groups = budget.fit(plan, room)
        if not (due := plan.next_to_finish(kind for group in groups for kind in group.kinds)):
            return groups
        make(plan, due[1])
    raise AssertionError("it goes on making templates")


def test_rare_kinds_share_one_template_and_one_that_outruns_its_containers_has_a_lean_one_while_it_does():
    plan = TemplatePlan(600 * MIB, forks=True)
    rare, other = run(plan, 1), run(plan, 2, 3)
    often = [run(plan, 4) for _ in range(30)][-1]
    settle(plan, 600 * MIB)
    assert plan.ready(often) is plan.ready(rare)
    for _ in range(12):
        run(plan, 4, waits=True)
    settle(plan, 600 * MIB)
    assert plan.ready(rare) is plan.ready(other) and plan.ready(often).topics == {"@4"}
    for _ in range(64):
        run(plan)
    settle(plan, 600 * MIB)
    assert plan.ready(often) is plan.ready(rare)


def test_kinds_share_a_container_only_when_there_is_no_room_for_one_each():
    plan = TemplatePlan(600 * MIB, forks=True)
    for topic in range(8):
        run(plan, topic)
    assert [len(settle(plan, room * MIB)) for room in (600, 400, 340)] == [8, 3, 1]
    assert [len(group.kinds) for group in settle(plan, 320 * MIB)] == [8]  # though it is warmed up for only some


def test_a_wide_template_that_is_full_keeps_what_is_pinned_and_recent_and_no_run_waits_for_those():
    plan = TemplatePlan(300 * MIB, forks=True)
    pinned, *others = [run(plan, topic) for topic in range(7)]
    pinned.is_pinned = True
    settle(plan, 900 * MIB)
    newcomer = run(plan, 7)
    assert plan.ready(newcomer).topics == {"@7"} and all(map(plan.ready, [pinned, *others]))
    settle(plan, 900 * MIB)
    assert plan.ready(newcomer) is plan.ready(pinned)
    assert plan.ready(pinned).topics == {"@0", "@4", "@5", "@6", "@7"}


@pytest.mark.parametrize("seed", range(30))
def test_under_any_traffic_each_run_is_served_and_the_rest_fit_the_budget(seed):
    chance = random.Random(seed)
    room = chance.choice((1, 100, 300, 600)) * MIB
    plan, mixes = TemplatePlan(room, forks=True), [chance.sample(range(16), chance.randrange(4)) for _ in range(9)]
    for _ in range(150):
        kind = run(plan, *chance.choices(mixes, weights=range(1, 10))[0], waits=chance.random() < 0.8)
        assert kind.topics <= plan.ready(kind).topics
        if chance.random() < 0.2:
            groups = settle(plan, room)
            assert kind in groups[0].kinds and (len(groups) == 1 or budget._bytes(groups) <= room)
            assert all(group.template.bytes_of(group.copied) <= 64 * MIB for group in groups)
