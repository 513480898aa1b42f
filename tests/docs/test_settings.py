from dataclasses import fields, is_dataclass

from reachbox.config.settings import VARIABLES, Settings
from tests.docs.pages import block, text

PAGE = "docs/settings.md"


def test_the_docs_name_every_setting_and_their_example_loads(tmp_path):
    def names(section):
        for field in fields(section):
            value = getattr(section, field.name)
            yield from names(value) if is_dataclass(value) else [field.name]

    page = text(PAGE)
    assert [name for name in {*names(Settings()), *VARIABLES} - {"source"} if f"`{name}`" not in page] == []
    (tmp_path / "reachbox.yaml").write_text(block(PAGE, "yaml"))
    assert Settings.load(tmp_path / "reachbox.yaml").calls.budget_s == 120
