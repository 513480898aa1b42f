"""Drives the box office's page in a Chromium that stays open between calls."""

import asyncio
import contextlib
import os
import shutil
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Annotated

from playwright.async_api import Page, async_playwright
from pydantic import Field

from reachbox import Denied

Seat = Annotated[str, Field(pattern="^[A-Z][0-9]{1,2}$", description="Row and number, such as B7")]

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@dataclass
class Tab:
    page: Page
    url: str
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)

    @contextlib.asynccontextmanager
    async def fresh(self) -> AsyncIterator[Page]:
        """The page, for one call at a time. It is visited anew, never reloaded, which could send a form again."""
        async with self.turn:
            await self.page.goto(self.url)
            yield self.page


async def open_tab(url: str, program: str = "chromium") -> AsyncIterator[Tab]:
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0  # as whom Chromium refuses to use its sandbox
    async with async_playwright() as playwright:
        path = shutil.which(program) or program
        async with await playwright.chromium.launch(
            executable_path=path, args=[*QUIET, "--disable-gpu"], chromium_sandbox=not is_root
        ) as browser:
            yield Tab(await browser.new_page(), url)


async def is_up(state: Tab) -> bool:
    async with state.fresh() as page:
        return await page.title() == "Box office"


async def query_bookings(state: Tab, seat: Seat, name: str) -> list[dict[str, str]]:
    async with state.fresh() as page:
        return [booking for booking in await _bookings(page, seat) if booking["name"] == name]


async def book_seat(state: Tab, seat: Seat, name: str) -> dict[str, str]:
    async with state.fresh() as page:
        if await _bookings(page, seat):
            raise Denied(f"Seat {seat} is taken.")
        await page.get_by_label("Seat").fill(seat)
        await page.get_by_label("Name").fill(name)
        await page.get_by_role("button", name="Book").click()
        status = await page.get_by_text("Booked T").inner_text()
        return {"ticket": status.removeprefix("Booked "), "seat": seat, "name": name}


async def _bookings(page: Page, seat: str) -> list[dict[str, str]]:
    rows = await page.locator("tr").evaluate_all("rows => rows.map(row => [...row.cells].map(c => c.textContent))")
    return [{"ticket": ticket, "seat": seat, "name": name} for ticket, booked, name in rows if booked == seat]
