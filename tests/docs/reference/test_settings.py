import re
from dataclasses import fields, is_dataclass

import pytest
import yaml

from reachbox.config.settings import VARIABLES, Settings
from tests.docs.pages import block, keys, spans, text
from tests.support import ROOT

PAGE = "docs/reference/settings.md"
SECTIONS = [field.name for field in fields(Settings) if is_dataclass(getattr(Settings(), field.name))]


def load(folder, written):
    (folder / "reachbox.yaml").write_text(written)
    return Settings.load(folder / "reachbox.yaml")


def test_the_example_loads(tmp_path):
    assert load(tmp_path, block(PAGE, "yaml")).calls.budget_s == 120


@pytest.mark.parametrize("section", [None, *SECTIONS])
def test_a_table_has_every_key_with_its_variable_and_default(section, tmp_path):
    def part(settings):
        return getattr(settings, section) if section else settings

    listed = keys(PAGE, section or "Top level")
    assert set(listed) == {field.name for field in fields(part(Settings()))} - {*SECTIONS * (not section), "source"}
    for key, row in listed.items():
        path = (section, key) if section else (key,)
        assert spans(row["Variable"]) == [name for name, target in VARIABLES.items() if target == path]
        if default := spans(row["Default"]):
            written = {key: yaml.safe_load(default[0])}
            loaded = load(tmp_path, yaml.safe_dump({section: written} if section else written))
            assert getattr(part(loaded), key) == getattr(part(Settings()), key), key


def test_the_variables_in_the_source_are_those_that_are_documented():
    def variables(*texts):
        return set(re.findall(r"\bREACHBOX_[A-Z_]*[A-Z]\b", "".join(texts)))

    in_source = variables(*map(text, ROOT.glob("runner/**/*.py")))
    assert in_source == variables(text(PAGE), text("docs/internals/performance.md"))
