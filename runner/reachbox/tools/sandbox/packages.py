"""The packages that a call's run has beyond the sandbox's own: those that it names, and those that pip has added."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from sqlalchemy import Connection, select

from reachbox.calls.call import Call
from reachbox.calls.workspace import WorkspaceId
from reachbox.config.settings import SandboxSettings
from reachbox.errors import BadRequest
from reachbox.sandbox.backends.packages import plain_requirement
from reachbox.sandbox.result import Result
from reachbox.store import Repository, Store, StoreError, insert_new, reading, writing
from reachbox.store.tables import workspace_packages
from reachbox.tools.sandbox.runtime import Runtime
from reachbox.tools.workspaces import OverQuota


def listed(settings: SandboxSettings, asked: Sequence[str]) -> list[str]:
    """The operator's own entry for each package, which may be asked for by its name alone."""
    if not asked:
        return []
    from reachbox.sandbox.pip.allowed import HOW_TO_ALLOW, AllowedPackages  # slow to import, and most runs add nothing

    allowed, chosen = AllowedPackages(settings.packages), set()
    for package in asked:
        entry = allowed.choose(parsed) if (parsed := plain_requirement(package)) else package
        if not entry or entry not in allowed or (parsed and not parsed.extras <= allowed[entry].extras):
            raise BadRequest(
                f"package {package[:100]!r} is not on the operator's list, which has: {allowed}. {HOW_TO_ALLOW[:-1]}"
            )
        chosen.add(entry)
    return sorted(chosen)


@dataclass
class CallPackages:
    wanted: Sequence[str] = ()  # what a new container begins with
    named: Sequence[str] = ()  # those of them that the call names, for itself alone
    kept: Mapping[str, str] = field(default_factory=dict)  # what pip had added in the workspace, by name
    notes: list[str] = field(default_factory=list)
    install: Sequence[str] = ()  # what a running session's pip is told to install

    def for_session(self, offered: set[str]) -> Sequence[str]:
        """What pip must install in a session. One that fails is tried again only when a call names it."""
        if not (missing := [package for package in self.wanted if package not in offered]):
            return []
        from reachbox.sandbox.pip.allowed import provided_by

        offered.update(set(missing) - set(self.named))
        self.install = [str(provided_by(package)) for package in missing]
        return self.install


class WorkspacePackages(Repository):
    """What pip adds in one call is there in the workspace's later ones, as it would be on any other machine."""

    def __init__(self, store: Store, runtime: Runtime) -> None:
        super().__init__(store)
        self._runtime, self._settings = runtime, runtime.settings.sandbox

    async def before(self, call: Call) -> CallPackages:
        named = listed(self._settings, call.args.get("packages", ()))
        if not (self._settings.packages and (kept := await self._read(call.workspace))):
            return CallPackages(named, named)
        from reachbox.sandbox.pip.allowed import AllowedPackages, merged
        from reachbox.sandbox.pip.failures import for_caller

        still_allowed = AllowedPackages(self._settings.packages).choose_all(kept.values())
        if not (wanted := merged([*still_allowed, *named])):
            return CallPackages()
        try:
            await (await (await self._runtime.ready()).engine()).layer(wanted)
        except BadRequest as error:
            if not named:  # or every later call would wait for the same failure
                await self._write(call.workspace, dict.fromkeys(kept))
            note = f"This call is without {', '.join(kept)}, which pip had added: {for_caller(error)}."
            return CallPackages(named, named, notes=[note])
        return CallPackages(wanted, named, kept)

    async def after(self, call: Call, packages: CallPackages, result: Result) -> list[str]:
        """Keeps what the run's pip changed, apart from what it was told to install. Returns the reply's notes."""
        notes, kept = [*packages.notes, *result.package_notes], packages.kept
        changes = {
            name: requirement
            for name, requirement in result.package_changes.items()
            if requirement != kept.get(name) and requirement not in packages.install
        }
        try:
            if changes:
                await self._write(call.workspace, changes)
        except (OverQuota, StoreError) as error:
            return [*notes, f"What pip changed does not last into later calls: {error}."]
        if added := ", ".join(name for name, requirement in changes.items() if requirement and name not in kept):
            notes.append(f"Later calls and new sessions in this workspace begin with {added} installed.")
        if removed := ", ".join(name for name, requirement in changes.items() if not requirement):
            notes.append(f"Later calls and new sessions in this workspace begin without the {removed} that pip added.")
        return notes

    @reading
    def _read(self, db: Connection, workspace: WorkspaceId) -> dict[str, str]:
        query = select(workspace_packages).filter_by(subject=workspace.subject, workspace=workspace.name)
        return {row.package: row.requirement for row in db.execute(query.order_by(workspace_packages.c.package))}

    async def _write(self, workspace: WorkspaceId, changes: Mapping[str, str | None]) -> None:
        if workspace.name:  # so that there is one to delete, and these rows with it
            await self._runtime.workspaces.make(workspace)
        await self._change(workspace, changes)

    @writing
    def _change(self, db: Connection, workspace: WorkspaceId, changes: Mapping[str, str | None]) -> None:
        for package, requirement in sorted(changes.items()):  # one order, so that two writers cannot deadlock
            key = {"subject": workspace.subject, "workspace": workspace.name, "package": package}
            if requirement is None:
                db.execute(workspace_packages.delete().filter_by(**key))
            elif not insert_new(db, workspace_packages, **key, requirement=requirement):
                db.execute(workspace_packages.update().filter_by(**key).values(requirement=requirement))
