"""A package index on loopback, with a password, whose wheels are made here."""

import base64
import contextlib
import io
import os
import threading
import zipfile
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.services import free_port

PASSWORD = "only-for-the-host"


def make_wheel(name, version, files, requires=(), commands="", record=()):
    """`record` names files that the wheel claims and does not have."""
    info, extras = f"{name}-{version}.dist-info", {text.split('"')[1] for text in requires if "extra ==" in text}
    fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    fields += [f"Requires-Dist: {text}" for text in requires] + [f"Provides-Extra: {extra}" for extra in extras]
    files = files | {
        f"{info}/METADATA": "\n".join((*fields, "")),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{commands}\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in (*files, *record, f"{info}/RECORD"))
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for path, content in files.items():
            (entry := zipfile.ZipInfo(path)).external_attr = 0o100755 << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED, 1)
    return {f"{name}-{version}-py3-none-any.whl": packed.getvalue()}


class PackageIndex(ThreadingHTTPServer):
    def __init__(self, wheels):
        super().__init__(("127.0.0.1", 0), IndexPages)
        self.wheels, self.asked = wheels, []
        self.before_answering = lambda path: None


class IndexPages(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        self.server.before_answering(self.path)
        wanted, wheels = self.path.strip("/").rpartition("/")[2], self.server.wheels
        links = [f'<a href="/{file}">{file}</a>' for file in wheels if file.split("-")[0].replace("_", "-") == wanted]
        body = wheels.get(wanted) or "".join(links).encode()
        login = f"Basic {base64.b64encode(f'me:{PASSWORD}'.encode()).decode()}"
        self.send_response(401 if self.headers["Authorization"] != login else 200 if body else 404)
        self.send_header("Content-Type", "text/html" if links else "application/octet-stream")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        with contextlib.suppress(OSError):
            self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def only_index(wheels):
    """The installers are set to use this index, and can reach no other."""
    with PackageIndex(wheels) as index, pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("PIP_", "UV_")) or "proxy" in name.lower()]:
            patch.delenv(name)
        patch.setenv("PIP_CONFIG_FILE", os.devnull)
        patch.setenv("UV_NO_CONFIG", "1")
        patch.setenv("PIP_INDEX_URL", f"http://me:{PASSWORD}@127.0.0.1:{index.server_port}/simple")
        patch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{free_port()}")
        patch.setenv("NO_PROXY", "127.0.0.1")
        threading.Thread(target=partial(index.serve_forever, 0.02), daemon=True).start()
        try:
            yield index
        finally:
            index.shutdown()
