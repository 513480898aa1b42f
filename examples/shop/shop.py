"""A small order service that can be told to stall, fail or drop replies: ``python shop.py [--port 8700]``.

It keeps everything in memory and never deduplicates a refund, so a call that is sent twice pays twice.
"""

import argparse
import asyncio
import socket
from collections.abc import Awaitable, Callable
from itertools import count
from time import time
from typing import Annotated, Any, Literal

import uvicorn
from fastapi import Body, FastAPI, Header, HTTPException, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse
from pydantic import BaseModel

Row = dict[str, Any]
REGIONS = ("north", "south", "east", "west")


class Fault(BaseModel):
    """What to do to the next ``times`` requests whose method and path start with ``match``."""

    mode: Literal["stall", "fail", "drop"]
    match: str = ""  # such as "POST /orders"
    after: bool = False  # act first, and only then misbehave
    times: int = 1
    seconds: float = 30  # of a stall
    status: int = 503  # of a failure
    retry_after: int | None = None


def make_customer(number: int, name: str) -> Row:
    return {"id": name, "name": name.title(), "region": REGIONS[number % 4], "phone": f"138{number:08}", "risk": 0.1}


def make_order(number: int, customer: Row) -> Row:
    """32 fields, as real order systems have, of which a model needs a handful."""
    shown = {"id": f"A{number}", "customer_id": customer["id"], "region": customer["region"], "state": "paid"}
    amounts = {"created": 1_767_225_600 + number * 3600, "total": 1999 + 100 * (number - 1), "refunded": 0}
    return {**shown, **amounts, "note": "", **{f"internal_{n}": f"warehouse-{number}-{n}" for n in range(24)}}


class Shop:
    """Ana has the orders A1 to A340, Bo A341 to A350, and user0 to user199 one each from A351."""

    def __init__(self) -> None:
        names = ["ana", "bo", *(f"user{n}" for n in range(200))]
        self.customers = {name: make_customer(number, name) for number, name in enumerate(names)}
        owners = zip(count(1), ["ana"] * 340 + ["bo"] * 10 + names[2:])
        self.orders = {f"A{number}": make_order(number, self.customers[name]) for number, name in owners}
        self.refunds: list[Row] = []
        self.notifications: list[Row] = []
        self.note_edits: dict[str, Row] = {}  # by idempotency key
        self.requests: list[str] = []
        self.faults: list[Fault] = []

    def order(self, order_id: str, customer_id: str) -> Row:
        order = self.orders.get(order_id)
        if not order or order["customer_id"] != customer_id:
            raise HTTPException(404, "this customer has no such order")
        return order

    def next_fault(self, line: str) -> Fault | None:
        for fault in self.faults:
            if fault.times > 0 and line.startswith(fault.match):
                fault.times -= 1
                return fault
        return None


app = FastAPI(title="Shop")
shop = Shop()
Text = Annotated[str, Body()]


@app.middleware("http")
async def misbehave(request: Request, act: Callable[[Request], Awaitable[Response]]) -> Response:
    if request.url.path.startswith("/_"):
        return await act(request)
    line = f"{request.method} {request.url.path}"
    await request.body()  # a request that has arrived is acted on even if its sender dies
    shop.requests.append(line)
    if not (fault := shop.next_fault(line)):
        return await act(request)
    response = await act(request) if fault.after else None
    if fault.mode == "stall":
        await asyncio.sleep(fault.seconds)
        return response or await act(request)
    if fault.mode == "drop":  # the server closes a connection whose reply ends early
        return StreamingResponse(iter(()), headers={"content-length": "1"})
    headers = {} if fault.retry_after is None else {"retry-after": str(fault.retry_after)}
    return JSONResponse({"detail": "the shop was told to fail"}, fault.status, headers)


@app.get("/customers/{customer_id}")
async def get_customer(customer_id: str) -> Row:
    if customer_id not in shop.customers:
        raise HTTPException(404, "there is no such customer")
    return shop.customers[customer_id]


@app.get("/orders")
async def list_orders(customer_id: str | None = None, state: str | None = None) -> list[Row]:
    orders = shop.orders.values()
    return [each for each in orders if customer_id in (None, each["customer_id"]) and state in (None, each["state"])]


@app.get("/orders/{order_id}")
async def get_order(order_id: str, customer_id: str) -> Row:
    return shop.order(order_id, customer_id)


@app.post("/orders/{order_id}/note")
async def set_note(
    order_id: str, customer_id: Text, note: Text, idempotency_key: Annotated[str | None, Header()] = None
) -> Row:
    """The one route that deduplicates on Idempotency-Key."""
    key = idempotency_key or f"unkeyed-{len(shop.note_edits)}"
    if key not in shop.note_edits:
        shop.order(order_id, customer_id)["note"] = note
        shop.note_edits[key] = {"id": order_id, "note": note}
    return shop.note_edits[key]


@app.post("/orders/{order_id}/refund")
async def refund(order_id: str, customer_id: Text, amount: Annotated[int | None, Body(gt=0)] = None) -> Row:
    order = shop.order(order_id, customer_id)
    if (amount := amount or order["total"]) > order["total"]:
        raise HTTPException(422, "the amount is over the order's total")
    order.update(state="refunded", refunded=order["refunded"] + amount)
    made = {"id": f"R{len(shop.refunds) + 1}", "state": "done", "created": int(time()), "total": amount}
    shop.refunds.append({**made, "order_id": order_id, "customer_id": customer_id})
    return shop.refunds[-1]


@app.get("/refunds")
async def list_refunds(customer_id: str | None = None, order_id: str | None = None) -> list[Row]:
    return [r for r in shop.refunds if customer_id in (None, r["customer_id"]) and order_id in (None, r["order_id"])]


@app.post("/notifications")
async def notify(customer_id: Text, text: Text) -> Row:
    shop.notifications.append({"id": f"N{len(shop.notifications) + 1}", "customer_id": customer_id, "text": text})
    return shop.notifications[-1]


@app.post("/_faults")
async def add_fault(fault: Fault) -> None:
    shop.faults.append(fault)


@app.get("/_state")
async def state() -> Row:
    """What really happened, for tests and evals."""
    return {name: getattr(shop, name) for name in ("refunds", "notifications", "note_edits", "requests")}


@app.post("/_reset")
async def reset() -> None:
    global shop
    shop = Shop()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8700, help="0 takes any free one")
    listener = socket.create_server(("127.0.0.1", parser.parse_args().port), backlog=1024)
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="critical", timeout_graceful_shutdown=1)).run([listener])
