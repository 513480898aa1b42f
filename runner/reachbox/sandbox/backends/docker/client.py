"""The connection to the user's Docker engine. The SDK's errors are translated here and nowhere else."""

import contextlib
import os
from collections.abc import Iterator

import docker
import requests

from reachbox.errors import Unavailable


def connect() -> docker.APIClient:
    """Follows DOCKER_HOST, else the current Docker context, and negotiates the API's version."""
    with translated("reach the Docker engine"):
        return docker.from_env(version="auto", max_pool_size=64).api


@contextlib.contextmanager
def translated(doing: str) -> Iterator[None]:
    try:
        yield
    except docker.errors.APIError as error:
        cause = " ".join(str(error.explanation or error).split())
        if "bind source path does not exist" in cause or "mounts denied" in cause.lower():
            cause = "it cannot see the data folder; pass the files with --file instead of --data"
        raise Unavailable(f"the engine refused to {doing}: {cause}") from None
    except (docker.errors.DockerException, requests.RequestException, OSError) as error:
        where = os.environ.get("DOCKER_HOST", "the current Docker context")
        if "Permission denied" in str(error):
            raise Unavailable(f"this user may not use the engine at {where}; join the docker group") from None
        cause = "no answer" if "Connection" in str(error) else " ".join(str(error).split())[:300]
        raise Unavailable(f"cannot {doing} at {where} ({cause}); start Docker, or correct DOCKER_HOST") from None
