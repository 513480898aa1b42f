import json
import socket


def test_the_command_names_the_connection_that_is_down(cli, tmp_path):
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        connections = {
            "up": {"type": "sql", "url": f"sqlite:///{tmp_path}/a.db", "access": "read"},
            "down": {"type": "http", "base_url": f"http://127.0.0.1:{unlistening.getsockname()[1]}", "access": "read"},
        }
        (tmp_path / "a.db").touch()
        (tmp_path / "tools.yaml").write_text(json.dumps({"domain": "d", "connections": connections, "tools": []}))
        (tmp_path / "reachbox.yaml").write_text("tools: [tools.yaml]")
        done = cli("tools", "health", "--json", "--config", tmp_path / "reachbox.yaml")
    assert done.returncode == 1, done.stderr
    assert [check["problem"] is None for check in json.loads(done.stdout)] == [True, False]
