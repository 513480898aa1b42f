"""API keys. Only a key's hash is stored."""

import asyncio
import secrets
import time
from collections.abc import Collection
from dataclasses import dataclass, fields

from sqlalchemy import ColumnElement, Connection, func, select

from reachbox.calls.call import new_id, sha
from reachbox.calls.caller import Caller, NotFound, is_label
from reachbox.store import NOW, Repository, Store, reading, writing
from reachbox.store.tables import api_keys

PREFIX = "rbx_"
# Every process trusts a look-up this long, and revoking waits as long. So a busy key costs the
# database five reads a second, and still works nowhere once `revoke` has returned.
TRUSTED_S = 0.25
REFRESH_S = 0.2
_RECENT_S, _MOST_RECENT = 60, 500


@dataclass(frozen=True)
class Key:
    id: str
    subject: str
    scopes: list[str]
    created_at: float
    revoked_at: float | None


class Keys(Repository):
    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._lookups: dict[str, asyncio.Task[dict[str, Caller]]] = {}  # by digest
        self._trusted_until = 0.0
        self._used: dict[str, float] = {}  # live keys, by digest: when each was last shown

    @writing
    def create(self, db: Connection, subject: str, scopes: Collection[str]) -> str:
        """Returns a new API key, ``rbx_<id>_<secret>``. Only its hash is stored, so it cannot be shown again."""
        checked, key_id = Caller(subject, scopes), new_id(6)
        token = f"{PREFIX}{key_id}_{secrets.token_hex(24)}"
        row = {"id": key_id, "digest": sha(token), "subject": subject, "scopes": sorted(checked.scopes)}
        db.execute(api_keys.insert().values(**row, created_at=NOW))
        return token

    async def authenticate(self, token: str) -> Caller | None:
        """The key's caller, or None if it is unknown or revoked. For ``Reach-Subject``, see ``Caller.acting_as``."""
        return await self.with_digest(sha(token)) if token.startswith(PREFIX) and is_label(token) else None

    async def with_digest(self, digest: str) -> Caller | None:
        """As ``authenticate``, for whoever has kept only the hash of a key that was shown earlier."""
        now = time.monotonic()
        if now >= self._trusted_until:
            self._lookups, self._trusted_until = {}, now + TRUSTED_S
        if digest not in self._lookups:
            self._lookups[digest] = asyncio.create_task(self._live(api_keys.c.digest == digest))
        if caller := (await asyncio.shield(self._lookups[digest])).get(digest):
            self._used[digest] = now
        return caller

    async def refresh(self) -> None:
        """Looks recent keys up ahead of their next use, which saves an agent's next call 0.3 ms or more."""
        now = time.monotonic()
        self._used = dict([pair for pair in self._used.items() if now - pair[1] < _RECENT_S][:_MOST_RECENT])
        if digests := [*self._used]:
            await (lookup := asyncio.create_task(self._live(api_keys.c.digest.in_(digests))))
            self._lookups, self._trusted_until = dict.fromkeys(digests, lookup), now + TRUSTED_S

    async def still_valid(self, caller: Caller) -> bool:
        """Whether the key behind a stored caller, if there was one, is still live."""
        return caller.key_id is None or bool(await self._live(api_keys.c.id == caller.key_id))

    async def revoke(self, key: str) -> None:
        """Revokes a key, given whole or by its id. When this returns, no server accepts it."""
        key_id = key.removeprefix(PREFIX).partition("_")[0]
        if not is_label(key_id) or not await self._revoke(key_id):
            raise NotFound(f"there is no key with the id {key_id!r:.20}; see `reachbox keys list`")
        await asyncio.sleep(TRUSTED_S + 0.01)

    @reading
    def list(self, db: Connection) -> list[Key]:
        """Lists the keys, without their secrets."""
        columns = (api_keys.c[field.name] for field in fields(Key))
        return [Key(*row) for row in db.execute(select(*columns).order_by(api_keys.c.created_at))]

    @writing
    def _revoke(self, db: Connection, key_id: str) -> bool:
        revoked_at = func.coalesce(api_keys.c.revoked_at, NOW)
        return db.execute(api_keys.update().filter_by(id=key_id).values(revoked_at=revoked_at)).rowcount == 1

    @reading
    def _live(self, db: Connection, condition: ColumnElement[bool]) -> dict[str, Caller]:
        rows = db.execute(select(api_keys).where(condition, api_keys.c.revoked_at.is_(None)))
        return {row.digest: Caller(row.subject, row.scopes, key_id=row.id) for row in rows}
