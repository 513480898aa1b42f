"""Keeps only the listed fields of a reply, and gives declared times and money their meaning."""

import functools
import json
import math
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta, tzinfo
from decimal import Context, Decimal, Inexact, InvalidOperation
from typing import Any

import msgspec

from reachbox.calls.spec import Money, ResultSpec
from reachbox.calls.values import map_text
from reachbox.redaction.redactor import holds_secret, without_secrets

FieldTree = dict[str, "FieldTree | None"]  # None keeps all of a field

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECONDS = {"s": 1_000_000, "ms": 1000, "us": 1}
_EXACT = Context(prec=80, Emax=80, Emin=-80, traps=[Inexact, InvalidOperation])


def pick(data: Any, fields: tuple[str, ...] | None, flat: set[str] | None = None) -> Any:
    """``flat`` gets the names of fields that were listed with fields of their own, but hold a plain value."""
    return data if fields is None else _pick(data, _tree(fields), "", set() if flat is None else flat)


def plain(data: Any, secrets: Sequence[str]) -> Any:
    """A copy in JSON's own types, with no secret in it. Decimals become text, and so stay exact."""
    encoded = msgspec.json.encode(data)
    data = msgspec.json.decode(encoded)
    if holds_secret(encoded, secrets):
        return map_text(data, lambda text: without_secrets(text, secrets), keys=True)
    return data


def finite(value: Any) -> Any:
    """With NaN and infinities as text. JSON has neither, and a null would say that there is no value."""
    if isinstance(value, float):
        return value if math.isfinite(value) else json.dumps(value)
    if isinstance(value, dict):
        return {name: finite(item) for name, item in value.items()}
    return [*map(finite, value)] if isinstance(value, list | tuple) else value


def convert(data: Any, spec: ResultSpec) -> list[str]:
    """Changes ``data`` in place. Returns the fields that held something else than was declared."""
    changes: dict[str, Callable[[Any], Any]] = {}
    changes |= {path: functools.partial(_time, unit=unit, zone=spec.zone) for path, unit in spec.times.items()}
    changes |= {path: functools.partial(_money, money=money) for path, money in spec.money.items()}
    return [path for path, change in changes.items() if not _apply(data, path.split("."), change)]


@functools.lru_cache(maxsize=4096)
def _tree(fields: tuple[str, ...]) -> FieldTree:
    below: dict[str, list[str]] = {}
    for field in fields:
        head, _, rest = field.partition(".")
        below.setdefault(head, []).append(rest)
    return {head: _tree(tuple(rests)) if all(rests) else None for head, rests in below.items()}


def _pick(value: Any, tree: FieldTree | None, field: str, flat: set[str]) -> Any:
    if tree is None:
        return value
    if isinstance(value, dict):
        return {name: _pick(value[name], below, name, flat) for name, below in tree.items() if name in value}
    if isinstance(value, list):
        return [_pick(item, tree, field, flat) for item in value]
    if value is not None:
        flat.add(field)
    return None  # it has no fields, so none of it is listed


def _apply(value: Any, steps: list[str], change: Callable[[Any], Any]) -> bool:
    if isinstance(value, list):
        return False not in [_apply(item, steps, change) for item in value]
    name, *rest = steps
    if not isinstance(value, dict) or value.get(name) is None:
        return True
    if rest:
        return _apply(value[name], rest, change)
    try:
        value[name] = [*map(change, value[name])] if isinstance(value[name], list) else change(value[name])
    except (ValueError, TypeError, ArithmeticError):
        value[name] = {"unreadable": value[name]}  # a bare 1999 would be read as some amount or other
        return False
    return True


def _time(value: Any, unit: str, zone: tzinfo | None) -> str:
    if unit != "iso":
        moment = _EPOCH + timedelta(microseconds=float(_number(value) * _MICROSECONDS[unit]))
    elif (moment := datetime.fromisoformat(value)).tzinfo is None:
        if zone is None:
            raise ValueError("no zone")
        moment = moment.replace(tzinfo=zone)
    return (moment.astimezone(zone) if zone else moment).isoformat()


def _money(value: Any, money: Money) -> dict[str, str]:
    amount = _number(value)
    if money.minor:
        amount = amount.quantize(Decimal(1), context=_EXACT)  # 19.99 is no count of cents
    return {"amount": f"{amount.scaleb(-money.minor, _EXACT):f}", "currency": money.currency}


def _number(value: Any) -> Decimal:
    number = _EXACT.create_decimal(str(value).strip())
    if not number.is_finite():
        raise ValueError(value)
    return number
