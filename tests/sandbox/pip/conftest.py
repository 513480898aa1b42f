"""A small sandbox of its own, so that a layer takes a moment to make."""

from pathlib import Path

import pytest

from reachbox import Limits
from reachbox.config.settings import SandboxSettings, Settings
from tests.conftest import require
from tests.support.package_index import make_wheel, only_index

ALLOWED = ("say_hello", "base_library", "pinned==1.0", "free", "large", "slow", "absent", "needs_new_base")


def library(name, version, **more):
    """Its `late` module loads only when asked for, as parts of a real library do."""
    text = f"VERSION = {version!r}\n"
    return make_wheel(name, version, {f"{name}/__init__.py": text, f"{name}/late.py": text}, **more)


def greeter():
    files = {
        "say_hello/__init__.py": "import words\ndef main(): print(words.HELLO)\n",
        "say_hello/program": Path("/bin/true").read_bytes(),
        "say_hello.pth": "import os; os.environ['FROM_PTH'] = 'yes'\n",
    }
    requires = "words", 'free; extra == "listed"', 'unlisted; extra == "other"'
    hello = make_wheel("say_hello", "1.0", files, requires, "hello = say_hello:main")
    return hello | make_wheel("words", "3.1", {"words.py": "HELLO = 'hello'"})


def settings(backend="native", **more):
    return Settings(SandboxSettings(backend=require(backend), packages=ALLOWED, **more))


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    require("native")
    wheels = greeter() | library("slow", "1.0") | library("unlisted", "1.0")
    wheels |= library("needs_new_base", "1.0", requires=["base_library>=2"])
    wheels |= make_wheel("large", "1.0", {"large.py": "", "large.bin": bytes(24 * 2**20)})
    for name in ("base_library", "pinned", "free"):
        wheels |= library(name, "1.0") | library(name, "2.0")
    (requirements := (folder := tmp_path_factory.mktemp("pip")) / "requirements.txt").write_text("base_library==1.0\n")
    with only_index(wheels) as index, pytest.MonkeyPatch.context() as patch:
        patch.setenv("REACHBOX_CACHE", str(folder / "cache"))
        index.settings = settings(requirements=requirements, limits=Limits(tmp="8m"))
        yield index
