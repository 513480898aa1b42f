import json
import sys
import tomllib
from types import SimpleNamespace

import pytest

from reachbox import extras
from tests.adapters.manual import example
from tests.adapters.rigs import declare, refusal
from tests.support.calls import ANA, read_tool, schema


async def test_another_package_adds_an_adapter_by_entry_point(project, open_reach, tmp_path, monkeypatch):
    points = tomllib.loads(example("Your own", "toml"))["project"]["entry-points"]["reachbox.adapters"]
    points |= {"broken": "shouting:Absent", "odd": "json:loads", "sql": "shouting:ShoutAdapter"}
    (record := tmp_path / "site" / "shouting-1.dist-info").mkdir(parents=True)
    (record / "METADATA").write_text("Name: shouting\nVersion: 1\n")
    listed = "".join(f"{name} = {value}\n" for name, value in points.items())
    (record / "entry_points.txt").write_text(f"[reachbox.adapters]\n{listed}")
    (record.parent / "shouting.py").write_text(example("Your own", "python"))
    monkeypatch.syspath_prepend(record.parent)

    declare(project, {"type": "shout"}, read_tool("shout", request={}, params_schema=schema("text")))
    assert (await (await open_reach()).call("shout", {"text": "hi"}, ANA)).data == "HI"
    for kind, said in {"broken": "cannot load", "odd": "subclass", "sql": "url", "shuot": "shout, sql"}.items():
        declare(project, {"type": kind})
        assert said in refusal(project)


@pytest.mark.parametrize(
    ("connection", "driver", "extra"),
    [
        ({"type": "grpc"}, "grpc", "grpc"),
        ({"type": "queue"}, "kombu.connection", "queue"),
        ({"type": "sql", "url": "mariadb://127.0.0.1/d"}, "pymysql", "mariadb"),
        ({"type": "sql", "url": "postgresql://127.0.0.1/d"}, "psycopg", "postgres"),
    ],
)
def test_a_missing_driver_names_its_install_command(project, monkeypatch, connection, driver, extra):
    monkeypatch.setitem(sys.modules, driver, None)
    for module in ("reachbox.adapters.grpc.adapter", "reachbox.adapters.queue"):
        monkeypatch.delitem(sys.modules, module, raising=False)
    declare(project, connection)
    assert refusal(project).endswith(extras.install_command(extra))


@pytest.mark.parametrize(
    ("origin", "command"),
    [
        ({}, '"/path/to/reachbox[grpc]"'),
        ({"url": "file:///my%20src", "dir_info": {"editable": True}}, '-e "/my src[grpc]"'),
        ({"url": "file:///src", "dir_info": {}}, '"reachbox[grpc] @ file:///src"'),
        ({"url": "ssh://h/r", "vcs_info": {"vcs": "git", "commit_id": "c1"}}, '"reachbox[grpc] @ git+ssh://h/r@c1"'),
    ],
)
def test_the_command_installs_from_where_this_copy_came(monkeypatch, origin, command):
    monkeypatch.setattr(extras, "distribution", lambda _: SimpleNamespace(read_text=lambda _: json.dumps(origin)))
    assert extras.install_command("grpc") == f"pip install {command}"
