"""A tool's one statement: what it may say, and how arguments are bound to it."""

import re
from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache
from typing import Any, Self

from pydantic import Field, model_validator
from sqlalchemy import TextClause, bindparam, text

from reachbox.calls.spec import Model
from reachbox.calls.values import as_text

# Any other could commit by itself or change the session, and a failure would then prove nothing.
_VERBS = ("SELECT", "WITH", "VALUES", "INSERT", "UPDATE", "DELETE", "REPLACE", "MERGE")
_QUOTED = re.compile(r"""'[^']*'|"[^"]*"|`[^`]*`|(?:--|\#(?![>-]))[^\n]*|/\*.*?\*/""", re.DOTALL)
NEVER_PASTED = "arguments are never pasted into sql; write :name, not {name}"
_LISTED = re.compile(r"\bIN\s+:(\w+)", re.IGNORECASE)


@lru_cache(maxsize=4096)
def statement(sql: str) -> TextClause:
    return text(sql).bindparams(*(bindparam(name, expanding=True) for name in _lists(sql)))


def _lists(sql: str) -> set[str]:
    return set(_LISTED.findall(_QUOTED.sub(" ", sql)))


class SqlRequest(Model):
    sql: str
    one: bool = False  # the result is the only row, not a list
    each: str | None = None  # an argument that lists objects, for each of which the statement runs
    allow_no_rows: bool = False  # a write that changes no row has still succeeded
    max_rows: int = Field(default=50_000, ge=1)

    @model_validator(mode="after")
    def _is_one_bound_statement(self) -> Self:
        bare = _QUOTED.sub(" ", self.sql).strip().removesuffix(";")
        if not bare.lstrip("( \n").upper().startswith(_VERBS) or ";" in bare:
            raise ValueError(f"sql must be one statement that starts with one of {', '.join(_VERBS)}")
        if "{" in bare:
            raise ValueError(NEVER_PASTED)
        if any(re.search(r"""(?<!\\)(\\\\)*\\['"]$""", quoted) for quoted in _QUOTED.findall(self.sql)):
            raise ValueError("databases differ on a backslash before a quote; escape a quote by doubling it")
        if re.search(r"(?<![:\w]):\w+::", bare):
            raise ValueError("write CAST(:name AS type), since :name::type cannot be bound")
        if re.search(r"\bIN\s*\(\s*:\w+\s*\)", bare, re.IGNORECASE):
            raise ValueError("write IN :name, with no brackets, to bind a list")
        for quoted in _QUOTED.findall(self.sql):
            for name in text(quoted).compile().params:  # MariaDB's driver would paste it there, undoing the quotes
                raise ValueError(f":{name} is inside quotes or a comment; move it out, or write \\: for a plain colon")
        if self.each and re.search(r"\bRETURNING\b|\bIN\s+:", bare, re.IGNORECASE):
            raise ValueError("a statement with each can have neither RETURNING nor IN :name")
        return self

    @cached_property
    def names(self) -> list[str]:
        return list(text(self.sql).compile().params)

    @cached_property
    def lists(self) -> set[str]:
        return _lists(self.sql)

    @cached_property
    def must_change(self) -> bool:
        """Whether it has failed if it changes no row. A DELETE has not, nor an insert that ignores conflicts."""
        outer, found = _QUOTED.sub(" ", self.sql).upper(), 1
        while found:
            outer, found = re.subn(r"\([^()]*\)", " ", outer)
        verb = re.search(rf"\b({'|'.join(set(_VERBS) - {'WITH'})})\b", outer)
        if self.allow_no_rows or not verb or re.search(r"\bDO\s+NOTHING\b|\bINSERT\s+(OR\s+)?IGNORE\b", outer):
            return False
        conditional = verb[1] in ("INSERT", "REPLACE") and re.search(r"\b(SELECT|WHERE)\b", outer)
        return verb[1] in ("UPDATE", "MERGE") or bool(conditional)

    def bound(self, args: Mapping[str, Any], number: Callable[[float], Any]) -> dict[str, Any]:
        """An absent argument is NULL, and a list or object is its JSON, except after IN."""

        def one(value: Any) -> Any:
            if isinstance(value, float):
                return number(value)
            return as_text(value) if isinstance(value, dict | list) else value

        def many(value: Any) -> list[Any]:
            return [*map(one, value if isinstance(value, list) else [] if value is None else [value])]

        return {name: (many if name in self.lists else one)(args.get(name)) for name in self.names}
