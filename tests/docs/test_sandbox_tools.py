from reachbox import Caller
from tests.conftest import require
from tests.docs.pages import block
from tests.support.calls import SCOPES
from tests.support.server import SANDBOX

PAGE = "docs/sandbox-tools.md"


async def test_a_script_calls_the_shops_tools(project, shop, open_reach):
    project.add_shop(shop)
    project.settings(sandbox={"backend": require("native"), "pool": 0})
    reply = await (await open_reach()).call(
        "run_python", {"code": block(PAGE, "python")}, Caller("ana", SCOPES | SANDBOX)
    )
    assert reply.data["stdout"].startswith("340 orders\nwaiting for ")
