"""Packages come from the user's index, through the user's proxy and CA, and its password goes nowhere."""

import base64
import contextlib
import hashlib
import io
import json
import os
import ssl
import sys
import threading
import zipfile
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from reachbox import BadRequest, Runner, Unavailable
from reachbox.installing import environments
from reachbox.sandbox.backends.docker import image
from reachbox.sandbox.backends.packages import Additions
from tests.conftest import require
from tests.support.services import free_port, program, serving, write_certificates

PASSWORD = "open-sesame"


def wheel(name, files, version="1.0"):
    packed = io.BytesIO()
    files = files | {
        f"{name}-{version}.dist-info/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{name}-{version}.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    record = f"{name}-{version}.dist-info/RECORD"
    files[record] = "".join(f"{path},,\n" for path in (*files, record))
    with zipfile.ZipFile(packed, "w") as archive:
        for path, text in files.items():
            (entry := zipfile.ZipInfo(path)).external_attr = 0o100755 << 16
            archive.writestr(entry, text)
    return packed.getvalue()


class Index(BaseHTTPRequestHandler):
    """Serves ``reachboxtestbase`` and ``reachboxtestextra``, to whoever has the password."""

    def do_GET(self):
        file = self.path.strip("/").rpartition("/")[2]
        name = file.partition("-")[0]
        if self.headers["Authorization"] != f"Basic {base64.b64encode(f'me:{PASSWORD}'.encode()).decode()}":
            status, body = 401, b""
        elif name not in ("reachboxtestbase", "reachboxtestextra"):
            status, body = 404, b""
        elif file.endswith(".whl"):
            status, body = 200, wheel(name, {f"{name}.py": "ORIGIN = 'private'"})
        else:
            status, body = 200, '<a href="/files/{0}">{0}</a>'.format(f"{name}-1.0-py3-none-any.whl").encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/octet-stream" if file.endswith(".whl") else "text/html")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A user who has told pip and uv nothing, and whose traffic cannot leave this machine."""
    for name in [*os.environ]:
        if name.startswith(("PIP_", "UV_", "SSL_", "REQUESTS_", "CURL_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    (tmp_path / "pip.conf").touch()
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CONFIG_DIRS", str(tmp_path))
    monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    return tmp_path


@pytest.fixture
def index(home):
    """The host and port of a private index, whose certificate only ``ca.pem`` in ``home`` vouches for."""
    (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(write_certificates(home, ["127.0.0.1"])[1])
    with ThreadingHTTPServer(("127.0.0.1", 0), Index) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=partial(server.serve_forever, 0.02), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def own_packages(home, monkeypatch):
    (home / "requirements.txt").write_text("reachboxtestbase\n")
    monkeypatch.setenv("REACHBOX_REQUIREMENTS", str(home / "requirements.txt"))
    monkeypatch.setenv("REACHBOX_CACHE", str(home / "cache"))


@pytest.fixture(scope="module")
def native():
    return require("native")


BOTH = "import reachboxtestbase, reachboxtestextra\nreachboxtestbase.ORIGIN, reachboxtestextra.ORIGIN"


def test_native_installs_from_pips_index_through_its_proxy(native, index, home, own_packages, monkeypatch):
    port = free_port()
    (home / "proxy.conf").write_text(f'Port {port}\nListen 127.0.0.1\nLogFile "{home / "proxy.log"}"\n')
    settings = f"index-url = https://me:{PASSWORD}@{index}/simple\ncert = {home / 'ca.pem'}\nproxy = 127.0.0.1:{port}"
    (home / "pip.conf").write_text(f"[global]\n{settings}\n")
    monkeypatch.delenv("NO_PROXY")
    with serving([program("tinyproxy"), "-d", "-c", home / "proxy.conf"], port), Runner(native, pool=0) as runner:
        assert runner.run(BOTH, packages=["reachboxtestextra"]).value == "('private', 'private')"
        assert (
            PASSWORD
            not in runner.run("grep -rh sesame /opt/sandbox; env", lang="bash", packages=["reachboxtestextra"]).stdout
        )
        with pytest.raises(BadRequest, match="reachboxtestnone") as refusal:
            runner.run("pass", packages=["reachboxtestnone"])
        assert PASSWORD not in str(refusal.value)
        # What one index gave is not taken for what another would.
        monkeypatch.setenv("PIP_INDEX_URL", f"https://{index}/other")
        with pytest.raises(BadRequest, match="cannot add reachboxtestextra"):
            runner.run("pass", packages=["reachboxtestextra"])
    assert f"CONNECT {index}" in (home / "proxy.log").read_text()


@pytest.mark.slow
def test_an_image_is_built_from_the_users_index_and_keeps_no_password(
    engine, index, home, own_packages, monkeypatch, cli
):
    (home / "requirements.txt").write_text(f"--extra-index-url https://me:{PASSWORD}@{index}/more\nreachboxtestbase\n")
    monkeypatch.setenv("PIP_INDEX_URL", f"https://me:{PASSWORD}@{index}/simple")
    monkeypatch.setenv("PIP_CERT", str(home / "ca.pem"))
    built = cli("image", "build")
    assert built.returncode == 0 and PASSWORD not in built.stderr, built.stderr
    made = [built.stdout.strip()]
    try:
        with Runner("docker", pool=0) as runner:
            with pytest.raises(BadRequest, match="No matching distribution found for reachboxtestnone") as refusal:
                runner.run("pass", packages=["reachboxtestnone"])
            assert PASSWORD not in str(refusal.value)
            assert runner.run(BOTH, packages=["reachboxtestextra"]).value == "('private', 'private')"
            made.insert(0, image.add_layer(engine, made[0], Additions(("reachboxtestextra",))))
            search = "grep -rls open-sesam[e] /opt /mnt /tmp /root /etc /home /run; ls -A /mnt/reachbox"
            assert runner.run(search, lang="bash", packages=["reachboxtestextra"]).stdout == ""
        history = engine.history(made[0])
        layers = [engine.inspect_image(step["Id"]) for step in history if step["Id"] != "<missing>"]
        assert PASSWORD not in json.dumps([history, layers])
        made += [tag for step in history for tag in step["Tags"] or () if ":packages-" in tag]
    finally:
        for name in made:
            with contextlib.suppress(OSError):
                engine.remove_image(name, force=True)


def test_wheels_are_installed_whole_and_run_nothing_on_the_host(backend, tmp_path):
    """Scripts, data files, .pth files, a namespace package, and a file that does not compile."""
    mark = tmp_path / "ran"
    files = {
        "company/one/__init__.py": "",
        "company/one/python2.py": "print 'old'",
        "elsewhere/by_path.py": "",
        "whole.pth": f"elsewhere\nimport os; os.path.isdir({str(tmp_path)!r}) and open({str(mark)!r}, 'w')\n",
        "whole-1.0.data/scripts/tool.py": "#!python\nimport company.one\nprint('tool')",
        "whole-1.0.data/data/share/whole/table.txt": "table",
    }
    wheels = {"whole": files, "other": {"company/two/__init__.py": ""}}
    for name, contents in wheels.items():
        (tmp_path / f"{name}-1.0-py3-none-any.whl").write_bytes(wheel(name, contents))
    code = """
import by_path, company.one, company.two, subprocess, sys
print(open(f"{sys.prefix}/share/whole/table.txt").read(), flush=True)
subprocess.run(["tool.py"])
subprocess.run([sys.executable, "-I", "-c", "import by_path"], env={})
"""
    with Runner(backend, pool=0) as runner:
        result = runner.run(code, packages=sorted(tmp_path.glob("*.whl")))
        assert (result.stdout, result.stderr) == ("table\ntool\n", "")
        assert "No module named 'by_path'" in runner.run("import by_path").stderr
    assert not mark.exists()


def test_an_added_wheel_replaces_a_package_whole_and_changes_no_other_run(native, home, own_packages, monkeypatch):
    monkeypatch.setenv("UV_LINK_MODE", "copy")
    wheels = {
        "kept-1.0": wheel("kept", {"kept.py": "TEXT = 'kept'"}),
        "old-1.0": wheel("old", {"old/__init__.py": "", "old/dropped/__init__.py": ""}),
        "old-2.0": wheel("old", {"old/__init__.py": "", "kept.py": "TEXT = 'overwritten'"}, "2.0"),
    }
    for name, data in wheels.items():
        (home / f"{name}-py3-none-any.whl").write_bytes(data)
    (home / "requirements.txt").write_text("\n".join(map(str, home.glob("*-1.0-*.whl"))))
    code = "import importlib.metadata as m, importlib.util as u, kept\n"
    code += "kept.TEXT, [d.version for d in m.distributions(name='old')], bool(u.find_spec('old.dropped'))"
    with Runner(native, pool=0) as runner:
        assert runner.run(code, packages=[*home.glob("old-2*")]).value == "('overwritten', ['2.0'], False)"
        assert runner.run(code).value == "('kept', ['1.0'], True)"


def of_user():
    from reachbox.installing.indexes import Indexes

    return Indexes.of_user()


def test_pips_files_are_read_in_its_order_and_a_variable_wins(home, monkeypatch):
    (home / "pip").mkdir()
    (home / "pip/pip.conf").write_text("[global]\nindex_url = https://a.test/\ntrusted-host = a.test\n")
    (home / "pip.conf").write_text("\ufeff[install]\r\nindex-url = https://c.test/\r\n[global]\r\nindex-url = b\r\n")
    assert (of_user().for_uv["UV_DEFAULT_INDEX"], of_user().insecure_hosts) == ("https://c.test/", ["a.test"])
    monkeypatch.setenv("PIP_INDEX_URL", "https://d.test/")
    monkeypatch.setenv("PIP_FIND_LINKS", f"{home} {home}/absent")
    assert (of_user().default, of_user().for_uv["UV_FIND_LINKS"]) == ("https://d.test/", home.as_uri())
    monkeypatch.setenv("UV_INDEX_URL", "https://e.test/")
    assert of_user().default == "https://e.test/" and "UV_DEFAULT_INDEX" not in of_user().for_uv


def test_what_uv_was_told_reaches_pip_in_an_image(home, monkeypatch):
    from types import SimpleNamespace

    from reachbox.sandbox.backends.docker import installer

    (home / "uv").mkdir()
    (home / "uv/uv.toml").write_text(
        '[[index]]\nname = "my-firm"\nurl = "https://a.test/simple"\ndefault = true\n'
        '[[index]]\nurl = "https://b.test/simple"\n[[index]]\nurl = "https://c.test/"\nexplicit = true\n'
    )
    (home / "netrc").write_text("machine b.test login you password second\n")
    monkeypatch.setenv("UV_INDEX_MY_FIRM_USERNAME", "me")
    monkeypatch.setenv("UV_INDEX_MY_FIRM_PASSWORD", "p@ss word")
    monkeypatch.setenv("HTTPS_PROXY", "http://127.0.0.1:7890")
    desktop = SimpleNamespace(info=lambda: {"OperatingSystem": "Docker Desktop"}, base_url="")
    assert set(installer._settings(desktop, of_user())["settings"].decode().split()) >= {
        "PIP_INDEX_URL=https://me:p%40ss%20word@a.test/simple",
        "PIP_EXTRA_INDEX_URL=https://you:second@b.test/simple",
        "https_proxy=http://host.docker.internal:7890",
    }
    assert of_user().scrubbed("p@ss word, second, https://token@x.test/") == "****, ****, https://****@x.test/"


def test_a_private_ca_is_trusted_beside_the_public_ones_and_a_missing_one_is_named(home, monkeypatch):
    monkeypatch.setenv("PIP_CERT", str(home / "ca.pem"))
    with pytest.raises(Unavailable, match=r"cannot read .*ca\.pem"):
        of_user().authorities()
    private = write_certificates(home, ["a.test"])[0].read_bytes()
    trusted = of_user().authorities()
    assert private in trusted and trusted.count(b"BEGIN CERTIFICATE") > 50


def test_unreadable_settings_are_named_without_their_text(home):
    (home / "pip.conf").write_text(f"index-url = https://me:{PASSWORD}@a.test/\n")
    with pytest.raises(Unavailable, match=r"pip\.conf cannot be read") as refusal:
        of_user()
    assert PASSWORD not in str(refusal.value)
    (home / "uv").mkdir()
    (home / "uv/uv.toml").write_text('index = "https://a.test/"')
    with pytest.raises(Unavailable, match=r"index in uv\.toml"):
        of_user()


def test_a_password_is_hidden_however_it_is_written_and_a_path_is_not(home):
    assert of_user().scrubbed("'https://me:a/b@c@a.test/'") == "'https://****@a.test/'"
    for address in ("https://a.test/feed@release/simple", "https://a.test:8443/feed@release/simple"):
        assert of_user().scrubbed(address) == address


@pytest.mark.parametrize(("pin", "origin"), [("==2.0 --hash=sha256:{}", "default"), ("  # no --hash=here", "extra")])
def test_only_a_hash_lets_a_package_come_from_past_the_extra_index(home, own_packages, monkeypatch, pin, origin):
    """The extra index has the newest version too, but only for another Python."""
    for place, version, tag in ("extra", "1.0", "py3"), ("extra", "2.0", "py2"), ("default", "2.0", "py3"):
        (folder := home / place / "both").mkdir(parents=True, exist_ok=True)
        name, packed = f"both-{version}-{tag}-none-any.whl", wheel("both", {"both.py": place}, version)
        (folder / name).write_bytes(packed)
        with open(folder / "index.html", "a") as page:
            page.write(f'<a href="{name}">{name}</a>')
    monkeypatch.setenv("PIP_INDEX_URL", (home / "default").as_uri())
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", (home / "extra").as_uri())
    (home / "cache").mkdir()
    (home / "requirements.txt").write_text(f"both{pin.format(hashlib.sha256(packed).hexdigest())}\n")
    environments.install(home / "env", home / "requirements.txt", sys.executable)
    assert [path.read_text() for path in (home / "env").rglob("both.py")] == [origin]


@pytest.mark.parametrize(("variable", "extra"), [("", ["https://extra.test/simple"]), (" ", [])])
def test_a_blank_variable_clears_what_a_file_says_and_an_empty_one_does_not(home, monkeypatch, variable, extra):
    (home / "pip.conf").write_text("[global]\nextra-index-url = https://extra.test/simple\n")
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", variable)
    assert of_user().extra == extra
