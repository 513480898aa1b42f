"""``run_python``'s description names what the sandbox really has."""

import asyncio
import re
from dataclasses import replace
from types import SimpleNamespace

import pytest

from reachbox.config.settings import SandboxSettings, Settings
from reachbox.sandbox.backends.docker import client, image
from reachbox.tools.sandbox import description
from reachbox.tools.sandbox.contents import inventory
from reachbox.tools.sandbox.contents.requirements import asked_for
from tests.conftest import require

LOCK = r"""
# made by a tool
--index-url https://packages.example.com/simple
Py_Yaml==6.0 \
    --hash=sha256:00
    # via -r requirements.in
six==1.0
    # via pandas
tzdata==1  # via pandas
numpy==2 ; python_version >= '3' \
    --hash=sha256:00
    # via
    #   shop (pyproject.toml)
    #   pandas
pywin32==1 ; sys_platform == 'win32'
pandas[excel] >= 2  # for reports
ours @ git+https://git.example.com/ours
git+https://git.example.com/other
./local
local-1.0-py3-none-any.whl
-r more.txt
rich
"""


@pytest.fixture
def patient(monkeypatch):
    for name in "_WAIT_S", "_WAIT_FOR_IMAGE_S":
        monkeypatch.setattr(inventory, name, 200)


async def described(agent):
    return next(
        tool for tool in await agent.reach.list_capabilities(agent.caller) if tool.name == "run_python"
    ).description


async def packages(agent):
    return re.search(r"Packages: (.*)\.\n", await described(agent))[1].split(", ")


def test_a_requirements_file_asks_for_neither_dependencies_nor_another_systems_packages(tmp_path):
    (tmp_path / "lock").write_bytes(LOCK.replace("\n", "\r\n").encode("utf-8-sig"))
    assert asked_for(tmp_path / "lock") == {"py-yaml", "numpy", "pandas", "ours", "rich"}


def test_a_long_list_is_cut_and_says_so():
    contents = inventory.Contents([f"p{number}" for number in range(description.MOST_PACKAGES + 3)], ["r"])
    text = description.surroundings(SandboxSettings(packages=("six",)), [], contents, data=False, out=False)
    assert f"p{description.MOST_PACKAGES - 1}, and 3 more" in text
    assert "`lang` may also be r." in text
    assert "later calls: six." in text


async def test_the_default_packages_and_the_languages_are_those_that_a_run_finds(configured, patient):
    agent = await configured()
    before = await packages(agent)
    agent.sandbox.prepare()
    after = await packages(agent)
    assert [name for name in after if name != "pytesseract"] == before
    has_tesseract = (await agent.ok("run_shell", command="command -v tesseract; true")).get("stdout")
    assert ("pytesseract" in after) == bool(has_tesseract)
    assert {"pandas", "duckdb", "python-docx", "odfpy"} <= {*before}
    assert not {"six", "manimgx-fonts"} & {*before}
    await agent.python(f"import importlib.metadata\n[*map(importlib.metadata.version, {before})];")
    found = (await agent.ok("run_shell", command="command -v node Rscript; true")).get("stdout", "")
    said = re.findall(r"`lang` may also be (.*)\.", await described(agent))
    assert said == [*filter(None, [" or ".join(["javascript"] * ("node" in found) + ["r"] * ("Rscript" in found))])]


async def test_a_sandbox_that_is_still_being_built_does_not_hold_up_the_list(configured, monkeypatch):
    agent = await configured()
    monkeypatch.setattr(inventory, "_WAIT_S", 0.01)
    monkeypatch.setattr(agent.sandbox.runtime.runner, "engine", asyncio.Event().wait)
    agent.sandbox.prepare()
    assert "pandas" in await packages(agent)


@pytest.mark.slow
async def test_a_users_own_requirements_are_listed_with_what_they_include(configured, patient, tmp_path):
    (tmp_path / "more.txt").write_text("python-dateutil\n")
    (tmp_path / "own.txt").write_text("openpyxl\n-r more.txt\n")
    agent = await configured(sandbox={"requirements": str(tmp_path / "own.txt")})
    assert await packages(agent) == ["openpyxl"]
    agent.sandbox.prepare()
    assert await packages(agent) == ["openpyxl", "python-dateutil"]


@pytest.mark.slow
async def test_a_users_own_image_is_asked_what_it_has(configured, patient, monkeypatch):
    require("docker")
    with client.connect() as api:
        built = image.ensure(api, Settings.load().sandbox)
        folder = "$(echo /opt/sandbox/lib/*/site-packages)"
        change = f"rm -r {folder}/polars-*.dist-info && mkdir {folder}/own_models-1.0.dist-info"
        steps = f"FROM {built}\nUSER root\nRUN {change}\n".encode()
        [*image._build(api, name := f"{image.NAME}:own-in-a-test", {"Dockerfile": steps})]
        try:
            listed = await packages(await configured(backend="docker", sandbox={"image": name}))
        finally:
            api.remove_image(name, force=True)
    assert {"pandas", "numpy", "own-models"} <= {*listed}
    assert not {"polars", "six"} & {*listed}


@pytest.mark.slow
async def test_a_server_lists_what_its_workers_have(configured, patient, tmp_path):
    (tmp_path / "own.txt").write_text("python-dateutil\n")
    worker = await configured(sandbox={"requirements": str(tmp_path / "own.txt")})
    services = worker.sandbox.services
    in_cluster = replace(services.settings, broker_url="redis://127.0.0.1:1")
    on_server = replace(in_cluster, sandbox=SandboxSettings(), jobs=replace(in_cluster.jobs, runs="workers"))

    def inventory_with(settings):
        return inventory.Inventory(
            SimpleNamespace(settings=settings, store=services.store), lambda: worker.sandbox.runtime.runner
        )

    assert "pandas" in (await inventory_with(on_server).contents()).packages
    for _ in range(2):
        (on_worker := inventory_with(in_cluster)).start()
        await on_worker.contents()
    assert (await inventory_with(on_server).contents()).packages == ["python-dateutil"]
