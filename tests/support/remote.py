"""`reachbox serve` in a process of its own, for runners that have a server."""

import contextlib
import os
import subprocess
import sys
import threading
from dataclasses import dataclass, field

import yaml

ROOMY = {"max_limits": {"memory": "8g", "cpus": 4, "pids": 1024, "tmp": "2g", "work": "2g", "timeout": 600}}


@dataclass
class RemoteServer:
    env: dict
    url: str = ""
    key: str = ""
    process: subprocess.Popen = None
    log: list = field(default_factory=list)

    def command(self, *words):
        command = [sys.executable, "-m", "reachbox", *words]
        return subprocess.run(command, env=self.env, capture_output=True, text=True, check=True).stdout.strip()

    def new_key(self, subject, *scopes):
        return self.command("keys", "create", subject, *(f"--scope={scope}" for scope in scopes))

    @property
    def options(self):
        return {"server": self.url, "key": self.key}

    @property
    def variables(self):
        return {"REACHBOX_SERVER": self.url, "REACHBOX_KEY": self.key}


@contextlib.contextmanager
def remote_server(folder, **settings):
    (folder / "config").mkdir()
    (folder / "config/reachbox.yaml").write_text(yaml.safe_dump(settings))
    own = {"REACHBOX_STATE": str(folder / "state"), "REACHBOX_CONFIG_DIR": str(folder / "config")}
    server = RemoteServer({**os.environ, **own, "REACHBOX_BACKEND": "native"})
    command = [sys.executable, "-m", "reachbox", "serve", "--port", "0"]
    with subprocess.Popen(command, env=server.env, stderr=subprocess.PIPE, text=True) as server.process:
        reader = threading.Thread(target=server.log.extend, args=[server.process.stderr])
        try:
            line = server.process.stderr.readline()
            assert "serving on" in line, line
            reader.start()
            server.url, server.key = line.split()[-1], server.new_key("ana", "sandbox:run", "sandbox:files")
            yield server
        finally:
            server.process.terminate()
            if reader.ident:
                reader.join(60)
    assert not any("Traceback" in line for line in server.log), "".join(server.log)
