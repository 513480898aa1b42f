"""Installs packages into an image, from the user's indexes.

A build would keep the indexes' passwords in a layer or in the history. So pip runs in a container that has its
settings on a volume, and the container is committed, which leaves volumes out.
"""

import json
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

import docker

from reachbox.errors import Unavailable
from reachbox.installing import bytecode
from reachbox.installing.indexes import Indexes, certificate, local_path, with_login
from reachbox.sandbox.backends.docker import client, leftovers
from reachbox_guest import layout

FOLDER = "/mnt/reachbox"
BUILDERS = "build.lock"  # if it is among the files, it pins all that builds a package from source

_SCRIPT = f"""set -e
cd {FOLDER}
set -a; . ./settings; set +a; rm settings
trap 'rm -f client.pem requirements.txt' EXIT
cat "${{PIP_CERT:-/etc/ssl/certs/ca-certificates.crt}}" >> ca.pem 2>/dev/null || true
export PIP_CERT=$PWD/ca.pem
export PATH=$PATH:/usr/local/bin:/usr/bin:/bin
[ -e {layout.PYTHON} ] || python3 -m venv --without-pip {layout.ENVIRONMENT}
python=$(command -v python3)
case $python in {layout.ENVIRONMENT}/*) python=$(readlink -f "$python");; esac
install() {{
    "$python" -m pip --python {layout.PYTHON} install \\
        --no-compile --no-cache-dir --no-input --disable-pip-version-check "$@"
}}
if [ -e {BUILDERS} ]; then  # pip would fetch its own, with no hashes
    install --target builders -r {BUILDERS}
    export PYTHONPATH=$PWD/builders
    set -- --no-build-isolation --use-pep517 "$@"
fi
install "$@"
{layout.PYTHON} -I -S bytecode.py {layout.ENVIRONMENT}/lib
"""


def install(
    api: docker.APIClient, base: str, name: str, arguments: list[str], files: dict[str, bytes]
) -> Iterator[str]:
    """Make the image ``name`` by ``pip install`` on ``base``, and yield pip's output. ``files`` are in `FOLDER`."""
    api, indexes = client.patient(api), Indexes.of_user()
    # The pages of an index on disk link to files beside its folder.
    local = [(path, address in indexes.links) for address in indexes.addresses if (path := local_path(address))]
    folders = {path if is_flat and path.is_dir() else path.parent for path, is_flat in local}
    binds = [{"Type": "bind", "Source": str(path), "Target": _inside(path), "ReadOnly": True} for path in folders]
    config = {
        "Image": base,
        "User": "0:0",
        "Hostname": layout.USER,  # the image keeps it, so not the host's
        "Entrypoint": [""],
        "Cmd": ["/bin/sh", f"{FOLDER}/install", *arguments],
        "Labels": {leftovers.LABEL: leftovers.owner()},
        "HostConfig": {
            "NetworkMode": "host",  # so that pip reaches whatever the host does, even where the engine has no bridge
            "LogConfig": {"Type": "json-file"},
            "Mounts": [{"Type": "volume", "Target": FOLDER}, *binds],
        },
    }
    with client.translated("install packages"):
        before = api.inspect_image(base)["Config"]
        scripts = {"install": _SCRIPT.encode(), "bytecode.py": Path(bytecode.__file__).read_bytes()}
        archive = client.archive(files | _settings(api, indexes) | scripts)
        container = api.create_container_from_config(config)["Id"]
        try:
            api.put_archive(container, FOLDER, archive)
            api.start(container)
            lines = []
            for line in api.logs(container, stream=True, follow=True):
                lines.append(indexes.scrubbed(line.decode(errors="replace")))
                yield lines[-1]
            if api.wait(container)["StatusCode"]:
                raise Unavailable(f"pip failed: {' '.join(''.join(lines).split())[-600:]}")
            repository, tag = name.split(":")
            api.commit(container, repository, tag, changes=_restoring(before))
        finally:
            leftovers.remove(api, container)


def _restoring(config: dict[str, Any]) -> list[str]:
    """The new image starts as its base did, and a container that a user makes of it is not Reachbox's to remove."""
    user, command = config.get("User") or "0:0", json.dumps(config.get("Cmd") or ["python3"])
    return [f"USER {user}", f"CMD {command}", f'LABEL {leftovers.LABEL}=""']


def _settings(api: docker.APIClient, indexes: Indexes) -> dict[str, bytes]:
    desktop = api.info().get("OperatingSystem") == "Docker Desktop"

    def reachable(address: str) -> str:
        if path := local_path(address):
            return f"file://{quote(_inside(path))}"
        loopback = r"(?<=[/@])(localhost|127\.0\.0\.1|\[::1\])(?=[:/]|$)"
        return re.sub(loopback, "host.docker.internal", address, count=1) if desktop else address

    def listed(addresses: list[str]) -> str:
        return " ".join(reachable(with_login(address)) for address in addresses if address)

    proxies = {name: reachable(value) for name, value in indexes.proxies.items()} | client.configured_proxies(api)
    variables = {
        "PIP_INDEX_URL": listed([indexes.default]),
        "PIP_EXTRA_INDEX_URL": listed(indexes.extra),
        "PIP_FIND_LINKS": listed(indexes.links),
        "PIP_NO_INDEX": "1" * indexes.no_index,
        "PIP_TRUSTED_HOST": " ".join(reachable(f"/{host}")[1:] for host in indexes.insecure_hosts),
        "PIP_CLIENT_CERT": indexes.client_certificate and f"{FOLDER}/client.pem",
        **{spelt: value for name, value in proxies.items() for spelt in (name.upper(), name.lower())},
    }
    text = "".join(f"{name}={shlex.quote(value)}\n" for name, value in variables.items() if value)
    files = {"settings": text.encode(), "ca.pem": indexes.authorities()}
    return files | ({"client.pem": certificate(indexes.client_certificate)} if indexes.client_certificate else {})


def _inside(path: Path) -> str:
    return f"{FOLDER}/host/{path.relative_to(path.anchor).as_posix()}"
