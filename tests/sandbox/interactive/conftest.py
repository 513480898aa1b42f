import pytest_asyncio

from reachbox import AsyncRunner
from reachbox.sandbox.interactive import InteractiveSession
from tests.conftest import require


@pytest_asyncio.fixture(scope="package", loop_scope="package")
async def native_runner():
    async with AsyncRunner(require("native"), concurrency=2) as runner:
        yield runner


@pytest_asyncio.fixture(loop_scope="package")
async def session(native_runner):
    async with InteractiveSession(native_runner) as session:
        yield session
