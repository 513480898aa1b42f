"""The shop that governed calls go to, and a bare pass-through to it. Each runs as a process, on loopback."""

import json
import socket
import sys
from typing import Any

import uvicorn

_ORDER = {"state": "paid", "created": 1_767_225_600, "total": 1999, "region": "north", "note": ""}


async def _upstream(scope: Any, receive: Any, send: Any) -> None:
    """Answers ``/orders/ID`` with that order. It costs next to nothing, or it would hide the difference."""
    body = json.dumps({"id": scope["path"].rpartition("/")[2], **_ORDER}).encode()
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": body})


def _pass_through(upstream: str) -> Any:
    import httpx
    from fastapi import FastAPI
    from pydantic import BaseModel

    app, client = FastAPI(), httpx.AsyncClient(base_url=upstream, trust_env=False)

    class Call(BaseModel):
        name: str
        args: dict[str, Any]

    @app.post("/v1/call")
    async def call(body: Call) -> dict[str, Any]:
        return {"data": (await client.get(f"/orders/{body.args['order_id']}")).json()}

    return app


if __name__ == "__main__":
    listening = socket.create_server(("127.0.0.1", 0))
    print(listening.getsockname()[1], flush=True)
    served = _pass_through(sys.argv[1]) if sys.argv[1:] else _upstream
    config = uvicorn.Config(served, lifespan="off", log_level="warning", access_log=False, timeout_keep_alive=600)
    uvicorn.Server(config).run([listening])
