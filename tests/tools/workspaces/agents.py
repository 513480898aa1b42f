from dataclasses import dataclass

from tests.tools.conftest import Agent


@dataclass
class InWorkspace(Agent):
    workspace: str | None = None

    async def call(self, name, **args):
        return await self.ask(name, args)

    async def ask(self, name, args, **options):
        return await self.reach.call(name, args, self.caller, workspace=self.workspace, **options)

    async def put(self, files):
        for path, data in files.items():
            await self.sandbox.upload(self.caller, path, data, workspace=self.workspace)

    async def files(self):
        paths = await self.sandbox.files(self.caller, workspace=self.workspace)
        return {path: await self.sandbox.download(self.caller, path, workspace=self.workspace) for path in paths}


def within(agent, *names):
    return [InWorkspace(agent.reach, agent.caller, name) for name in names]
