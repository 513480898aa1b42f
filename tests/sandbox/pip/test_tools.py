"""What pip adds in one call of a workspace is there in the next."""

import pytest

from reachbox import Caller, Reach
from reachbox.store.tables import workspace_packages
from reachbox.tools import builtin_toolsets

pytestmark = pytest.mark.slow
VERSION = "import free\nfree.VERSION"


@pytest.fixture
async def reach(index):
    async with Reach(index.settings, builtin_toolsets()) as reach:
        yield reach


def caller_of(reach, subject, workspace=None):
    async def call(tool="run_python", **args):
        reply = await reach.call(tool, args, Caller(subject, {"sandbox:run"}), workspace=workspace)
        assert reply.status == "succeeded", reply.error
        return reply.data

    return call


async def test_a_package_lasts_in_its_workspace_until_it_is_uninstalled(reach):
    call = caller_of(reach, "ana", "one")
    await call(code="kept = 42", session="s")
    added = await call("run_shell", command="pip install -q free==1.0")
    assert "Later calls and new sessions in this workspace begin with free installed." in added["notes"]
    assert (await call(code=f"import os\nassert not os.system('pip install free')\n{VERSION}"))["value"] == "'1.0'"
    assert (await call(code=f"{VERSION}, kept", session="s"))["value"] == "('1.0', 42)"
    assert (await call(code=VERSION, session="new"))["value"] == "'1.0'"
    for other in (caller_of(reach, "ana", "two"), caller_of(reach, "ana"), caller_of(reach, "bo", "one")):
        assert "ModuleNotFoundError" in (await other(code=VERSION))["stderr"]
    assert "begin without" in " ".join((await call("run_shell", command="pip uninstall -y free"))["notes"])
    assert "ModuleNotFoundError" in (await call(code=VERSION))["stderr"]


async def test_a_running_session_takes_the_packages_argument_for_itself_alone(reach):
    call = caller_of(reach, "cy")
    await call(code="kept = 42", session="s")
    assert (await call(code=f"{VERSION}, kept", session="s", packages=["FREE"]))["value"] == "('2.0', 42)"
    assert "ModuleNotFoundError" in (await call(code=VERSION))["stderr"]


async def test_a_package_that_cannot_be_installed_again_is_dropped_and_the_reply_says_so(reach):
    row = {"subject": "ed", "workspace": "", "package": "absent", "requirement": "absent"}
    await reach.store.write(lambda db: db.execute(workspace_packages.insert().values(row)))
    call = caller_of(reach, "ed")
    first, second = await call(code="1"), await call(code="1")
    assert (first["value"], second["value"], second["notes"]) == ("1", "1", [])
    assert first["notes"][0].startswith("This call is without absent, which pip had added: cannot add absent")


async def test_a_refusal_reaches_the_model_from_a_cell_that_hides_it(reach):
    reply = await caller_of(reach, "di")(code="import os\nos.system('pip install unlisted >/dev/null 2>&1');")
    (note,) = (note for note in reply["notes"] if "did not install unlisted" in note)
    assert all(part in note for part in ("pinned==1.0", "sandbox.packages"))
