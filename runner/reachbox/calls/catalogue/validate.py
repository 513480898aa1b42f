"""What loading refuses in a tool whose keys are each well-formed."""

from collections.abc import Iterator, Mapping

from reachbox.calls import schemas
from reachbox.calls.spec import SENT_KEY, ConnectionSpec, ToolSpec
from reachbox.calls.tool import Tool
from reachbox.calls.values import placeholders

Refusals = Iterator[tuple[str, str]]  # the key at fault, and why

MOST_RETRIES = {"read": 3, "write": 1, "external": 0}


def refusals(spec: ToolSpec, connection: ConnectionSpec, budget_s: float) -> Refusals:
    """Take only the first: later checks rely on earlier ones."""
    yield from _effects(spec, connection)
    yield from _timing(spec, connection, budget_s)
    yield from _schemas(spec)
    yield from _argument_names(spec)
    yield from _result(spec)


def verify_refusal(spec: ToolSpec, tools: Mapping[str, Tool]) -> str | None:
    if not spec.verify:
        return None
    read = tools.get(spec.verify.tool)
    if read is None or read.writes:
        return f"{spec.verify.tool!r} is not a read tool in the catalogue"
    if read.spec.binds_context:
        return f"{read.name} binds context, which is gone by the time of a later look; pass the value under args"
    if missing := set(read.params.get("required", ())) - spec.verify.args.keys():
        return f"{read.name} needs {min(missing)!r}; add it under args"
    return None


def _effects(spec: ToolSpec, connection: ConnectionSpec) -> Refusals:
    access = "read" if spec.effect == "read" else "write"
    if connection.access != access:
        yield "connection", f"a tool with effect {spec.effect} must sit on a connection with access: {access}"
    if access == "write" and not spec.idempotency:
        yield "effect", f"a tool with effect {spec.effect} needs idempotency, such as {{mode: key, window: 1d}}"
    if spec.idempotency and spec.idempotency.fields and spec.idempotency.mode != "key":
        yield "idempotency", "fields works only with mode: key"
    if spec.resource and access == "read":
        yield "resource", "a read changes nothing; remove it"
    if spec.quota and spec.effect != "external":
        yield "quota", "only an external tool may have a quota in place of approval; use rate to slow a tool"
    if spec.verify and access == "read":
        yield "verify", "a read has no outcome to verify; remove it"
    if spec.settle_after is not None and not spec.verify:
        yield "settle_after", "it says when verify may report failure; add verify or remove it"
    if spec.canned and access == "write":
        yield "fallback", "a canned reply would say that a write was done; remove it"
    if spec.fallback and spec.settle_after is not None:
        yield "fallback", "verify cannot see what a stand-in did, and would free its key; remove settle_after"


def _timing(spec: ToolSpec, connection: ConnectionSpec, budget_s: float) -> Refusals:
    if spec.max_retry > (most := MOST_RETRIES[spec.effect]):
        yield "max_retry", f"effect {spec.effect} allows at most {most}, not {spec.max_retry}"
    if connection.timeout_s and connection.timeout_s >= spec.timeout_s:
        yield "timeout_s", f"{spec.timeout_s:g} must be longer than its connection's, {connection.timeout_s:g}"
    if spec.longest > budget_s:
        need = f"every attempt with backoff takes {spec.longest:g} s, past the budget of {budget_s:g} s"
        yield "timeout_s", f"{need}; lower timeout_s or max_retry, or raise budget_s"


def _schemas(spec: ToolSpec) -> Refusals:
    for key in ("params_schema", "output_schema"):
        try:
            if schema := getattr(spec, key):
                schemas.Checker(schema)
        except ValueError as error:
            yield key, str(error)
    if spec.params_schema.get("type") != "object":
        yield "params_schema", "it must have type: object"


def _argument_names(spec: ToolSpec) -> Refusals:
    declared = schemas.simplified(spec.params_schema)["properties"]
    for key, names in {
        "bind": list(spec.bind),
        "threshold": list(spec.threshold),
        "impact": placeholders(spec.impact),
        "idempotency": spec.idempotency.fields if spec.idempotency else (),
        "resource": spec.resource or (),
        "verify": [name for name in placeholders(spec.verify and spec.verify.args) if name != SENT_KEY],
    }.items():
        for name in names:
            if name not in declared:
                yield key, f"{name!r} is not a property in params_schema"


def _result(spec: ToolSpec) -> Refusals:
    def is_dropped(path: str) -> bool:
        fields = spec.result.fields
        return fields is not None and not any(f"{path}.".startswith(f"{field}.") for field in fields)

    for path in filter(is_dropped, (*spec.result.times, *spec.result.money)):
        yield "result", f"{path!r} is converted but not shown; add it to fields"
    for path in filter(is_dropped, spec.remember.values()):
        yield "remember", f"{path!r} is not in the result; add it to result.fields"
