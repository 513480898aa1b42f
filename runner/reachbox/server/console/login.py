"""Signing in and out, and the page that says why a request was refused."""

import re
import secrets
from urllib.parse import urlencode

from sqlalchemy import Connection, select
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from reachbox.calls.call import sha
from reachbox.calls.caller import Caller
from reachbox.server.console.rendering import ROOT, redirect, render
from reachbox.server.console.view import Handler, View, read_form
from reachbox.server.errors import problem_of
from reachbox.server.streaming import Relay
from reachbox.store import NOW, Repository, reading, writing
from reachbox.store.tables import api_keys, sign_ins

COOKIE = "reachbox_console"
LIFE_S = 12 * 3600
_OWN_PAGE = re.compile(rf"{ROOT}/[a-z]+(/[\w-]+)*(\?[\w=&%+.~-]*)?", re.ASCII)


class Login(Repository):
    """Who is signed in. It is kept in the database, so any server knows it, and it lasts only while its key does."""

    def __init__(self, relay: Relay) -> None:
        super().__init__(relay.reach.store)
        self._relay = relay

    def routes(self) -> list[Route]:
        return [
            Route(f"{ROOT}/sign-in", self._ask),
            Route(f"{ROOT}/sign-in", self._sign_in, methods=["POST"]),
            Route(f"{ROOT}/sign-out", self._sign_out, methods=["POST"]),
        ]

    async def show(self, page: Handler, request: Request) -> Response:
        """``page``, if the browser is signed in. Else it is asked for a key, and then comes back."""
        if caller := await self._caller(request.cookies.get(COOKIE, "")):
            request.state.view = view = View(request, self._relay, caller)
            return await page(view)
        wanted = request.url.path + (f"?{request.url.query}" if request.url.query else "")
        returns = request.method == "GET" and _OWN_PAGE.fullmatch(wanted)
        return redirect(f"{ROOT}/sign-in" + (f"?{urlencode({'next': wanted})}" if returns else ""))

    async def _ask(self, request: Request) -> Response:
        return await render("sign_in.html", next=request.query_params.get("next", ""))

    async def _sign_in(self, request: Request) -> Response:
        form = await read_form(request)
        wanted = form.get("next", "")
        if not (caller := await self._relay.reach.keys.authenticate(form.get("key", "").strip())):
            return await render("sign_in.html", 401, next=wanted, problem="That key is unknown, or was revoked.")
        response = redirect(wanted if _OWN_PAGE.fullmatch(wanted) else ROOT)
        secure = request.headers["origin"].lower().startswith("https:")  # a TLS proxy hides the scheme itself
        response.set_cookie(COOKIE, await self._begin(caller), LIFE_S, path=ROOT, secure=secure, httponly=True)
        return response

    async def _sign_out(self, request: Request) -> Response:
        await self._end(request.cookies.get(COOKIE, ""))
        response = redirect(f"{ROOT}/sign-in")
        response.delete_cookie(COOKIE, ROOT)
        return response

    @writing
    def _begin(self, db: Connection, caller: Caller) -> str:
        """The browser's token. Only its hash is stored, and it opens nothing but the console."""
        token = secrets.token_hex(32)
        db.execute(sign_ins.delete().where(sign_ins.c.expires_at < NOW))
        db.execute(sign_ins.insert().values(digest=sha(token), key_id=caller.key_id, expires_at=NOW + LIFE_S))
        return token

    @reading
    def _caller(self, db: Connection, token: str) -> Caller | None:
        query = select(api_keys).join(sign_ins, sign_ins.c.key_id == api_keys.c.id)
        live = sign_ins.c.expires_at > NOW, api_keys.c.revoked_at.is_(None)
        key = db.execute(query.where(sign_ins.c.digest == sha(token), *live)).first()
        return Caller(key.subject, key.scopes, key_id=key.id) if key else None

    @writing
    def _end(self, db: Connection, token: str) -> None:
        db.execute(sign_ins.delete().filter_by(digest=sha(token)))


async def refuse(request: Request, error: Exception) -> Response:
    status, problem = problem_of(error)
    return await render("refused.html", status, view=getattr(request.state, "view", None), refusal=problem.message)


async def home(view: View) -> Response:
    return redirect(f"{ROOT}/{view.sections[0]}")


ROUTES = [("GET", "", home), ("GET", "/", home)]
