import tomllib

import pytest

from tests.adapters.rigs import declare, refusal
from tests.docs.pages import block

PAGE = "docs/guides/tools/writing-an-adapter.md"


def install(folder, **more):
    """What pip leaves beside a package that has the page's entry point."""
    points = tomllib.loads(block(PAGE, "toml"))["project"]["entry-points"]["reachbox.adapters"] | more
    (record := folder / "shouting-1.dist-info").mkdir()
    (record / "METADATA").write_text("Name: shouting\nVersion: 1\n")
    listed = "".join(f"{name} = {value}\n" for name, value in points.items())
    (record / "entry_points.txt").write_text(f"[reachbox.adapters]\n{listed}")


@pytest.mark.slow
def test_another_package_adds_an_adapter_by_entry_point(shop_reader):
    install(shop_reader.folder)
    shop_reader.env["PYTHONPATH"] = str(shop_reader.folder)
    shop_reader.follow(PAGE)


def test_a_wrong_entry_point_is_named_and_none_replaces_a_built_in_type(project, tmp_path, monkeypatch):
    install(tmp_path, broken="shouting:Absent", odd="json:loads", sql="shouting:ShoutAdapter")
    (tmp_path / "shouting.py").write_text(block(PAGE, "python"))
    monkeypatch.syspath_prepend(tmp_path)
    for kind, said in {"broken": "cannot load", "odd": "subclass", "sql": "url", "shuot": "shout, sql"}.items():
        declare(project, {"type": kind})
        assert said in refusal(project)
