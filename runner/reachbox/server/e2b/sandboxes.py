"""The routes of E2B's own API, which take a key."""

import math
from datetime import UTC, datetime
from typing import Any
from urllib.parse import parse_qsl, unquote

import msgspec

from reachbox.errors import BadRequest
from reachbox.server.e2b.errors import E2bRefusal
from reachbox.server.e2b.exchange import HttpExchange
from reachbox.tools.e2b.control import SandboxControl
from reachbox.tools.e2b.errors import NotOffered
from reachbox.tools.e2b.metrics import SandboxMeasurement
from reachbox.tools.e2b.options import DEFAULT_TIMEOUT, Count, NewSandbox
from reachbox.tools.e2b.records import PageWanted, Position, SandboxFilter, SandboxRecord, StoredSandbox, in_words
from reachbox.units import MIB

ENVD_VERSION = "0.6.4"  # by which the SDK decides what it may send
# Without one, the SDK would make addresses at E2B's own domain, and older ones would send code and tokens there.
DOMAIN = "reachbox-has-no-public-ports.invalid"
NOT_CARRIED = "reachbox.not_carried"  # among a sandbox's metadata
MAX_PAGE = 100


class ConnectBody(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    timeout: float = DEFAULT_TIMEOUT
    memory: bool = True
    cpu_count: Count | None = None
    memory_mb: Count | None = msgspec.field(name="memoryMB", default=None)


class TimeoutBody(msgspec.Struct, forbid_unknown_fields=True):
    timeout: float


class RetentionBody(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    paused_retention_seconds: Count | None


class PauseBody(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    memory: bool = True
    require_healthy_guest: bool = False  # one that does not answer is never paused


class ForksBody(msgspec.Struct, forbid_unknown_fields=True):
    timeout: float = DEFAULT_TIMEOUT
    count: Count = 1


class SnapshotBody(msgspec.Struct, forbid_unknown_fields=True):
    name: str | None = None
    memory: bool = True


async def create(exchange: HttpExchange, control: SandboxControl) -> None:
    record = await control.create(await exchange.json(NewSandbox), exchange.headers.get("idempotency-key"))
    await exchange.answer(_opened(record, control), 201)


async def connect(exchange: HttpExchange, control: SandboxControl) -> None:
    body = await exchange.json(ConnectBody)
    record = await control.connect(
        exchange.params["id"], body.timeout, memory=body.memory, cpus=body.cpu_count, memory_mb=body.memory_mb
    )
    await exchange.answer(_opened(record, control), 201 if exchange.path.endswith("/resume") else 200)


async def info(exchange: HttpExchange, control: SandboxControl) -> None:
    await exchange.answer(_described(await control.info(exchange.params["id"])))


async def listed(exchange: HttpExchange, control: SandboxControl) -> None:
    query, wanted = exchange.query, _page_wanted(exchange)
    if (states := frozenset(filter(None, query.get("state", "").split(",")))) - {"running", "paused"}:
        raise BadRequest("state must be running, paused or both")
    try:
        after = datetime.fromisoformat(query["startedAfter"]).timestamp() if "startedAfter" in query else 0
    except (ValueError, OverflowError):
        raise BadRequest("startedAfter must be a time such as 2030-01-31T12:00:00Z") from None
    # The SDK quotes each name and value, and then quotes them again as a query.
    metadata = {unquote(name): unquote(value) for name, value in parse_qsl(query.get("metadata", ""), True)}
    which = SandboxFilter(metadata=metadata, states=states, template=query.get("template"), started_after=after)
    records = await control.listed(which, wanted)
    await _answer_page(exchange, wanted, [(record.position, _described(record)) for record in records])


async def set_timeout(exchange: HttpExchange, control: SandboxControl) -> None:
    await control.set_timeout(exchange.params["id"], (await exchange.json(TimeoutBody)).timeout)
    await exchange.answer(None, 204)


async def set_retention(exchange: HttpExchange, control: SandboxControl) -> None:
    await control.set_retention(exchange.params["id"], (await exchange.json(RetentionBody)).paused_retention_seconds)
    await exchange.answer(None, 204)


async def set_network(exchange: HttpExchange, control: SandboxControl) -> None:
    await control.info(exchange.params["id"])  # one that is not there is said to be so
    raise NotOffered("update_network", "choose allow_internet_access as you create the sandbox")


async def metrics(exchange: HttpExchange, control: SandboxControl) -> None:
    try:
        start, end = float(exchange.query.get("start", 0)), float(exchange.query.get("end", math.inf))
    except ValueError:
        raise BadRequest("start and end must be times in seconds") from None
    measured = await control.metrics(exchange.params["id"])
    await exchange.answer([_measured(each) for each in measured if start <= int(each.at) <= end])


async def kill(exchange: HttpExchange, control: SandboxControl) -> None:
    await control.kill(exchange.params["id"])
    await exchange.answer(None, 204)


async def pause(exchange: HttpExchange, control: SandboxControl) -> None:
    await control.pause(exchange.params["id"], memory=(await exchange.json(PauseBody)).memory)
    await exchange.answer(None, 204)


async def fork(exchange: HttpExchange, control: SandboxControl) -> None:
    body = await exchange.json(ForksBody)
    forks = [
        {"sandbox": _opened(each, control)}
        if isinstance(each, SandboxRecord)
        else {"error": E2bRefusal.of(each, inside=False).for_rest}
        for each in await control.fork(exchange.params["id"], body.timeout, body.count)
    ]
    await exchange.answer(forks, 201)


async def snapshot(exchange: HttpExchange, control: SandboxControl) -> None:
    body = await exchange.json(SnapshotBody)
    await exchange.answer(_snapshot(await control.snapshot(exchange.params["id"], body.name, memory=body.memory)), 201)


async def list_snapshots(exchange: HttpExchange, control: SandboxControl) -> None:
    wanted = _page_wanted(exchange)
    found = await control.list_snapshots(exchange.query.get("sandboxID"), exchange.query.get("name"), wanted)
    await _answer_page(exchange, wanted, [(stored.record.position, _snapshot(stored)) for stored in found])


async def delete_snapshot(exchange: HttpExchange, control: SandboxControl) -> None:
    await control.delete_snapshot(exchange.params["id"])
    await exchange.answer(None, 204)


def _page_wanted(exchange: HttpExchange) -> PageWanted:
    query = exchange.query
    try:
        at, _, name = query.get("nextToken", "").partition("_")
        after, limit = (float(at), name) if at else None, int(query.get("limit", MAX_PAGE))
    except ValueError:
        raise BadRequest("limit must be a number, and next_token one that a page gave") from None
    if limit < 1 or query.get("order") not in (None, "asc", "desc"):
        raise BadRequest("limit must be at least 1, and order asc or desc")
    return PageWanted(limit=min(limit, MAX_PAGE), after=after, newest_first=query.get("order") != "asc")


async def _answer_page(exchange: HttpExchange, wanted: PageWanted, found: list[tuple[Position, Any]]) -> None:
    page = found[: wanted.limit]
    more = {"x-next-token": "{!r}_{}".format(*page[-1][0])} if len(found) > len(page) else {}
    await exchange.answer([shown for _, shown in page], 200, more)


def _opened(record: SandboxRecord, control: SandboxControl) -> dict[str, Any]:
    """The SDK sends only the second token with its requests about contexts."""
    token = control.holder.token_for(record.id)
    return _named(record) | {"envdAccessToken": token, "trafficAccessToken": token}


def _named(record: SandboxRecord) -> dict[str, Any]:
    return {
        "sandboxID": record.id,
        "templateID": record.template,
        "alias": record.template,
        "clientID": "reachbox",
        "envdVersion": ENVD_VERSION,
        "domain": DOMAIN,
        "cpuCount": math.ceil(record.cpus),
        "memoryMB": record.memory // MIB,
    }


def _described(record: SandboxRecord) -> dict[str, Any]:
    described: dict[str, Any] = _named(record) | {
        "state": "paused" if record.paused else "running",
        "startedAt": _time(record.started_at),
        "endAt": _time(record.end_at),
        "diskSizeMB": record.disk // MIB,
        "metadata": record.metadata | ({NOT_CARRIED: in_words(record.not_carried)} if record.not_carried else {}),
        "allowInternetAccess": record.allow_internet_access,
        "lifecycle": {"autoResume": record.auto_resume, "onTimeout": "pause" if record.auto_pause else "kill"},
        "pausedRetentionSeconds": record.retention,
        "expiresAt": record.expires_at and _time(record.expires_at),
        "volumeMounts": [],
    }
    return described | ({"network": record.network} if record.network else {})


def _measured(measurement: SandboxMeasurement) -> dict[str, Any]:
    return {
        "timestamp": _time(measurement.at),
        "timestampUnix": int(measurement.at),
        "cpuCount": math.ceil(measurement.cpus),
        "cpuUsedPct": measurement.cpu_percent,
        "memUsed": measurement.memory,
        "memTotal": measurement.memory_limit,
        "memCache": 0,  # none of it is counted in memUsed
        "diskUsed": measurement.disk,
        "diskTotal": measurement.disk_limit,
    }


def _snapshot(stored: StoredSandbox) -> dict[str, Any]:
    is_named = not stored.name.startswith(stored.saved.snapshot_id)
    return {"snapshotID": stored.name, "names": [stored.name] * is_named}


def _time(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
