"""What a new sandbox may ask for. An option that Reachbox cannot honour is refused, and never ignored."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any

import msgspec

from reachbox.config.limits import Limits
from reachbox.config.settings import Settings
from reachbox.errors import BadRequest
from reachbox.tools.e2b.errors import NotOffered
from reachbox.tools.e2b.records import SandboxRecord, new_sandbox_id
from reachbox.tools.sandbox.limits import usual_limits
from reachbox.units import KIB, MIB, format_size

DEFAULT_TIMEOUT = 300
MAX_LABELS = 128 * KIB  # of metadata and envs together
_EVERYWHERE = "0.0.0.0/0"
_TRUE_ANYWAY = ("allowPublicTraffic", "exposeLocalhostPorts")  # when they are false: no port is ever open

Count = Annotated[int, msgspec.Meta(ge=0, le=10**12)]


class AutoResume(msgspec.Struct, forbid_unknown_fields=True):
    enabled: bool = False


class NewSandbox(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    template: str = msgspec.field(name="templateID")
    timeout: float = DEFAULT_TIMEOUT
    metadata: dict[str, str] | None = None
    env_vars: dict[str, str] | None = None
    cpu_count: Count | None = None
    memory_mb: Count | None = msgspec.field(name="memoryMB", default=None)
    auto_pause: bool = False
    auto_pause_memory: bool = True
    auto_resume: AutoResume | None = None
    paused_retention_seconds: Count | None = None
    allow_internet_access: bool | None = msgspec.field(name="allow_internet_access", default=None)
    network: dict[str, Any] | None = None
    secure: bool | None = None  # every sandbox is
    mcp: Any = None
    iam: Any = None
    volume_mounts: Any = None


class SandboxPolicy:
    """The operator's bounds on sandboxes."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self.longest = settings, settings.e2b.max_timeout
        self._limits = functools.lru_cache(64)(self._limits_for)  # which would be a third of the work of a create

    def record(self, subject: str, asked: NewSandbox, now: float, source: SandboxRecord | None) -> SandboxRecord:
        """``source`` is the sandbox whose snapshot it starts from."""
        if asked.mcp is not None:
            raise NotOffered("MCP gateways", "mount MCP servers as Reachbox's own tools")
        if asked.iam:
            raise NotOffered("workload identity", "the allowlist can add credentials to requests")
        if asked.volume_mounts:
            raise NotOffered("volumes", "`reachbox serve --data DIR` shows a folder at /data")
        metadata, envs = asked.metadata or {}, {**(source.envs if source else {}), **(asked.env_vars or {})}
        if len(msgspec.json.encode([metadata, envs])) > MAX_LABELS:
            raise BadRequest(f"metadata and envs may hold {format_size(MAX_LABELS)} together; put data in files")
        check_envs(envs)
        limits = self.limits(source, asked.cpu_count, asked.memory_mb)
        return SandboxRecord(
            id=new_sandbox_id(),
            subject=subject,
            template=asked.template,
            metadata=metadata,
            envs=envs,
            cpus=limits.cpus,
            memory=int(limits.memory),
            disk=int(limits.work),
            started_at=now,
            end_at=now + self.timeout(asked.timeout),
            timeout=asked.timeout,
            offline=_cuts_egress(asked.network or {}) or asked.allow_internet_access is False,
            allow_internet_access=asked.allow_internet_access,
            network=asked.network,
            auto_pause=asked.auto_pause,
            auto_pause_memory=asked.auto_pause_memory,
            auto_resume=bool(asked.auto_resume and asked.auto_resume.enabled),
            retention=self.retention(asked.paused_retention_seconds),
        )

    def limits(self, had: SandboxRecord | None, cpus: int | None = None, memory_mb: int | None = None) -> Limits:
        """What is asked for, or else what the sandbox had, as far as the operator still allows that."""
        return self._limits((had.cpus, had.memory) if had else None, cpus, memory_mb)

    def _limits_for(self, had: tuple[float, int] | None, cpus: int | None, memory_mb: int | None) -> Limits:
        sandbox = self._settings.sandbox
        limits, ceiling = sandbox.limits, sandbox.ceiling
        most = replace(limits, cpus=max(limits.cpus, ceiling.cpus), memory=max(int(limits.memory), int(ceiling.memory)))
        if had:
            limits = replace(limits, cpus=min(had[0], most.cpus), memory=min(had[1], int(most.memory)))
        limits = limits if cpus is None else replace(limits, cpus=cpus)
        limits = limits if memory_mb is None else replace(limits, memory=memory_mb * MIB)
        try:
            limits.check_within(most)
        except BadRequest as error:
            raise BadRequest(f"{error}; the operator can raise sandbox.max_limits") from None
        return usual_limits(replace(sandbox, limits=limits))

    def timeout(self, seconds: float) -> float:
        if not 0 <= seconds <= self.longest:
            raise BadRequest(f"timeout must be from 0 to {self.longest:g} seconds (e2b.max_timeout), not {seconds:g}")
        return seconds

    def retention(self, seconds: int | None) -> int | None:
        if seconds is not None and not 1 <= seconds <= (most := self._settings.sandbox.snapshot_expiry):
            raise BadRequest(
                f"paused_retention must be from 1 to {most:g} seconds (sandbox.snapshot_expiry), not {seconds}"
            )
        return seconds

    def kept_until(self, record: SandboxRecord) -> float:
        """When a sandbox is to be deleted, if it is stored as it is now."""
        if not (record.paused or record.auto_pause):
            return record.end_at
        return record.end_at + (record.retention or self._settings.sandbox.snapshot_expiry)


def check_envs(envs: Mapping[str, str]) -> None:
    for name, value in envs.items():
        if not name or "=" in name or "\0" in name + value:
            raise BadRequest(f"{name!r:.80} cannot be a variable: a name has no = or NUL, and a value no NUL")


def _cuts_egress(network: Mapping[str, Any]) -> bool:
    denied = network.get("denyOut")
    everything = isinstance(denied, list) and _EVERYWHERE in denied
    for name, value in network.items():
        if value and name in _TRUE_ANYWAY:
            raise NotOffered(f"public ports ({name})", "reach the port from a command inside the sandbox")
        if value and not (name == "denyOut" and everything):
            instead = "the operator's allowlist decides what a sandbox reaches, and allow_internet_access=False cuts it"
            raise NotOffered(f"the network setting {name!r:.80}", instead)
    return everything
