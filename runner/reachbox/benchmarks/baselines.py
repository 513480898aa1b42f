"""The shop that governed calls go to, and a bare pass-through to it. Uvicorn serves each."""

import json
import os
from typing import Any

_ORDER = {"state": "paid", "created": 1_767_225_600, "total": 1999, "region": "north", "note": ""}


async def shop(scope: Any, receive: Any, send: Any) -> None:
    """Answers ``/orders/ID`` with that order. It costs next to nothing, or it would hide the difference."""
    body = json.dumps({"id": scope["path"].rpartition("/")[2], **_ORDER}).encode()
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": body})


def pass_through() -> Any:
    # Imported here, so that the shop starts without them.
    import httpx
    from fastapi import FastAPI
    from pydantic import BaseModel

    app, client = FastAPI(), httpx.AsyncClient(base_url=os.environ["SHOP"], trust_env=False)

    class PassedCall(BaseModel):
        name: str
        args: dict[str, Any]

    @app.post("/v1/call")
    async def call(body: PassedCall) -> dict[str, Any]:
        return {"data": (await client.get(f"/orders/{body.args['order_id']}")).json()}

    return app
