"""Signing in and out, and the page that says why a request was refused."""

import re
from dataclasses import dataclass
from urllib.parse import urlencode

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from reachbox.calls.keys import Keys
from reachbox.server.console.rendering import ROOT, redirect, render
from reachbox.server.console.signins import LIFE_S, SignIns
from reachbox.server.console.view import View, problem_of, read_form

COOKIE = "reachbox_console"
_OWN_PAGE = re.compile(rf"{ROOT}/[a-z]+(/[\w-]+)*(\?[\w=&%+.~-]*)?", re.ASCII)


@dataclass(frozen=True)
class Login:
    keys: Keys
    sign_ins: SignIns

    def routes(self) -> list[Route]:
        return [
            Route(f"{ROOT}/sign-in", self._ask),
            Route(f"{ROOT}/sign-in", self._sign_in, methods=["POST"]),
            Route(f"{ROOT}/sign-out", self._sign_out, methods=["POST"]),
        ]

    async def _ask(self, request: Request) -> Response:
        return await render("sign_in.html", next=request.query_params.get("next", ""))

    async def _sign_in(self, request: Request) -> Response:
        form = await read_form(request)
        wanted = form.get("next", "")
        if not (caller := await self.keys.authenticate(form.get("key", "").strip())):
            return await render("sign_in.html", 401, next=wanted, problem="That key is unknown, or was revoked.")
        response = redirect(wanted if _OWN_PAGE.fullmatch(wanted) else ROOT)
        secure = request.headers["origin"].lower().startswith("https:")  # a TLS proxy hides the scheme itself
        response.set_cookie(COOKIE, await self.sign_ins.begin(caller), LIFE_S, path=ROOT, secure=secure, httponly=True)
        return response

    async def _sign_out(self, request: Request) -> Response:
        await self.sign_ins.end(request.cookies.get(COOKIE, ""))
        response = redirect(f"{ROOT}/sign-in")
        response.delete_cookie(COOKIE, ROOT)
        return response


def ask_for_key(request: Request) -> Response:
    wanted = request.url.path + (f"?{request.url.query}" if request.url.query else "")
    returns = request.method == "GET" and _OWN_PAGE.fullmatch(wanted)
    return redirect(f"{ROOT}/sign-in" + (f"?{urlencode({'next': wanted})}" if returns else ""))


async def refuse(request: Request, error: Exception) -> Response:
    status, problem = problem_of(error)
    return await render("refused.html", status, view=getattr(request.state, "view", None), refusal=problem)


async def home(view: View) -> Response:
    return redirect(f"{ROOT}/{view.sections[0]}")


ROUTES = [("GET", "", home), ("GET", "/", home)]
