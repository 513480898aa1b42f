"""The connection to the user's Docker engine. The SDK's errors are translated here and nowhere else."""

import contextlib
import io
import os
import re
import tarfile
import warnings
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

import docker
import requests
import urllib3
from docker import auth
from docker.credentials.errors import StoreError
from docker.utils import config, proxy

from reachbox.errors import Unavailable

_WHOLE_IMAGE_S = 3600


def connect() -> docker.APIClient:
    """Follows DOCKER_HOST, else the current Docker context, and negotiates the API's version."""
    with translated("reach the Docker engine"):
        try:
            if not os.environ.get("DOCKER_HOST") and not docker.ContextAPI.get_context(
                os.environ.get("DOCKER_CONTEXT")
            ):
                # The SDK would send code and files to the default engine instead.
                raise Unavailable("the current Docker context does not exist; see `docker context ls`")
            api = docker.from_env(version="auto", max_pool_size=64).api
        except (ValueError, TypeError, AttributeError, KeyError) as error:  # the SDK takes its files on trust
            cause = type(error).__name__  # its text may quote a password
            raise Unavailable(
                f"Docker's settings cannot be read ({cause}); check config.json and DOCKER_HOST"
            ) from None
    # A build would first ask every credential helper for every password. Its base is pulled beforehand instead.
    api._set_auth_headers = lambda headers: None  # type: ignore[attr-defined]
    # A socket, a pipe or SSH takes no proxy, and looking for one fails if another thread removes a variable meanwhile.
    api.trust_env = not api.base_url.startswith("http+docker://")
    return api


def patient(api: docker.APIClient) -> docker.APIClient:
    """The same connection, for calls that the engine answers only once it has copied or deleted an image's files."""
    twin = object.__new__(type(api))  # `copy` would keep only what a requests session has
    vars(twin).update(vars(api), timeout=_WHOLE_IMAGE_S)
    return twin


def pull(api: docker.APIClient, name: str) -> Iterator[dict[str, Any]]:
    """A credential helper that is missing or broken matters only if the registry then wants a login."""
    login, trouble = None, ""
    try:
        with warnings.catch_warnings(action="ignore"):  # of a missing helper, which then raises too
            login = auth.load_config().resolve_authconfig(auth.resolve_repository_name(name)[0])
    except (StoreError, docker.errors.DockerException, OSError, ValueError) as error:
        trouble = f"; it was asked with no login, since Docker's credential helper failed: {error}"
    try:
        with translated(f"pull {name}"):
            yield from checked(api.pull(name, stream=True, decode=True, auth_config=login or {}), f"cannot pull {name}")
    except Unavailable as error:
        raise Unavailable(f"{error}{trouble}") from None


def checked(events: Iterable[dict[str, Any]], failure: str) -> Iterator[dict[str, Any]]:
    """The events of a pull or a build, which report a failure in one of two fields, by the engine's version."""
    last: deque[str] = deque(maxlen=3)
    for event in events:
        if "errorDetail" in event or "error" in event:
            message = (event.get("errorDetail") or {}).get("message") or event.get("error") or "no reason was given"
            raise Unavailable(f"{failure}: {' '.join(' '.join((*last, message[:300])).split())}")
        if text := event.get("stream"):
            last.append(re.sub(r"\x1b\[\d+m", "", text)[-300:])
        yield event


def configured_proxies(api: docker.APIClient) -> dict[str, str]:
    """The proxies that Docker's own settings give to containers."""
    known = config.load_general_config().get("proxies", {})
    variables = proxy.ProxyConfig.from_dict(known.get(api.base_url, known.get("default", {}))).get_environment()
    return {name.upper(): str(value) for name, value in variables.items()}


def archive(files: dict[str, bytes]) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for path, data in files.items():
            entry = tarfile.TarInfo(path)
            entry.size = len(data)
            tar.addfile(entry, io.BytesIO(data))
    return packed.getvalue()


@contextlib.contextmanager
def translated(doing: str) -> Iterator[None]:
    try:
        yield
    except docker.errors.APIError as error:
        cause = " ".join(str(error.explanation or error).split())
        if "bind source path does not exist" in cause or "mounts denied" in cause.lower():
            cause = f"it cannot see a folder of this machine ({cause}); for data, pass the files with --file instead"
        elif "network enabled in root network namespace" in cause:
            cause += '; add "--network=none" to the runtimeArgs of gVisor in daemon.json'
        raise Unavailable(f"the engine refused to {doing}: {cause}") from None
    except (docker.errors.DockerException, requests.RequestException, urllib3.exceptions.HTTPError, OSError) as error:
        where = os.environ.get("DOCKER_HOST") or "the current Docker context"
        if "Permission denied" in str(error):
            raise Unavailable(f"this user may not use the engine at {where}; join the docker group") from None
        cause = "no answer" if "Connection" in str(error) else " ".join(str(error).split())[:300]
        raise Unavailable(f"cannot {doing} at {where} ({cause}); start Docker, or correct DOCKER_HOST") from None
