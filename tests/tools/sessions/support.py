from tests.support.calls import until

END = {"end_session": True}
WOKE = "Session 's' slept, and this call woke it."
HANGS = "import time\nclass Stuck:\n    def __reduce__(self):\n        while True: time.sleep(1)\nstuck = Stuck()\n"


async def states(agent):
    return {each.name: each.state for each in await agent.sandbox.list_sessions(agent.caller)}


async def comes_to(agent, **wanted):
    async def holds():
        return await states(agent) == wanted

    await until(holds, 120)


async def value(agent, code, session="s", **more):
    done = await agent.python(code, session=session, **more)
    assert done["status"] == "ok", done
    return done["value"]


async def crowd_out(agent):
    """Puts its sessions to sleep, where two may be awake."""
    for name in "yz":
        await agent.python("", session=name)
    for name in "yz":
        await agent.sandbox.end_session(agent.caller, name, workspace=getattr(agent, "workspace", None))


async def stored(agent):
    return await agent.reach.services.snapshots.listed(agent.caller.subject)
