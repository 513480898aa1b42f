from reachbox import Caller
from tests.conftest import require
from tests.docs.pages import block, keys, spans
from tests.support.calls import SCOPES
from tests.support.server import SANDBOX

PAGE = "docs/reference/sandbox-tools.md"


async def test_each_tool_has_the_scope_and_arguments_that_are_listed(project, open_reach):
    project.settings(sandbox={"packages": ["polars"]})
    reach, listed = await open_reach(), keys(PAGE, "The tools")

    async def offered(*scopes):
        tools = await reach.list_capabilities(Caller("ana", scopes), everything=True)
        return {tool.name: tool.params_schema for tool in tools}

    assert set(listed) == (await offered(*SANDBOX, "web:fetch")).keys() - (await offered()).keys()
    for name, row in listed.items():
        schema, required = (await offered(*spans(row["Scope"])))[name], spans(row["Required arguments"])
        assert schema.get("required", []) == required
        assert set(schema["properties"]) == {*required, *spans(row["Optional arguments"])}


async def test_a_script_calls_the_shops_tools(project, shop, open_reach):
    project.add_shop(shop)
    project.settings(sandbox={"backend": require("native"), "pool": 0})
    caller = Caller("ana", SCOPES | SANDBOX)
    reply = await (await open_reach()).call("run_python", {"code": block(PAGE, "python")}, caller)
    assert reply.data["stdout"].startswith("340 orders\nwaiting for ")
