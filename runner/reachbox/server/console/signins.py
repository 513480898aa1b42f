"""Who is signed in. It is kept in the database, so any server knows it, and it lasts only while its key does."""

import secrets

from sqlalchemy import Connection, select

from reachbox.calls.call import sha
from reachbox.calls.caller import Caller
from reachbox.store import NOW, Repository, reading, writing
from reachbox.store.console import sign_ins
from reachbox.store.tables import api_keys

LIFE_S = 12 * 3600


class SignIns(Repository):
    @writing
    def begin(self, db: Connection, caller: Caller) -> str:
        """The browser's token. Only its hash is stored, and it opens nothing but the console."""
        token = secrets.token_hex(32)
        db.execute(sign_ins.delete().where(sign_ins.c.expires_at < NOW))
        db.execute(sign_ins.insert().values(digest=sha(token), key_id=caller.key_id, expires_at=NOW + LIFE_S))
        return token

    @reading
    def caller(self, db: Connection, token: str) -> Caller | None:
        query = select(api_keys).join(sign_ins, sign_ins.c.key_id == api_keys.c.id)
        live = sign_ins.c.expires_at > NOW, api_keys.c.revoked_at.is_(None)
        key = db.execute(query.where(sign_ins.c.digest == sha(token), *live)).first()
        return Caller(key.subject, key.scopes, key_id=key.id) if key else None

    @writing
    def end(self, db: Connection, token: str) -> None:
        db.execute(sign_ins.delete().filter_by(digest=sha(token)))
