import json
import sys
from types import SimpleNamespace

import pytest

from reachbox.installing import extras
from tests.adapters.rigs import declare, refusal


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
