import shlex
import shutil
import sys

import psutil
import pytest

from reachbox import Caller, Reach
from reachbox.adapters.base.health import check_health
from tests.adapters.rigs import ROOT, outcome
from tests.support.calls import until
from tests.support.services import CHROMIUM_FLAGS, free_port, serving

pytestmark = pytest.mark.slow

EXAMPLE = ROOT / "examples" / "browser"
ANA, BO = (Caller(name, {"seats:book", "seats:read"}) for name in ("ana", "bo"))


def browsers():
    found = psutil.process_iter(["name", "ppid"])
    drivers = {child.pid for child in psutil.Process().children()}
    return {each.pid for each in found if "chromium" in each.info["name"] and each.info["ppid"] in drivers}


async def is_healthy(reach):
    return [each.problem for each in await check_health(reach.registry.catalogue, 60)] == [None, None]


async def test_after_a_timeout_the_page_is_checked_instead_of_clicked_again(chromium, tmp_path):
    port, folder = free_port(), shutil.copytree(EXAMPLE, tmp_path / "browser")
    quiet = tmp_path / "quiet-chromium"
    quiet.write_text(f'#!/bin/sh\nexec {shlex.join([chromium["executable_path"], *CHROMIUM_FLAGS])} "$@"\n')
    quiet.chmod(0o755)
    file = folder / "tools" / "seats.yaml"
    text = file.read_text().replace('8710"', f'{port}", program: "{quiet}"')
    file.write_text(text.replace("timeout_s: 10", "timeout_s: 6"))
    site = [sys.executable, EXAMPLE / "box_office.py", "--port", port, "--delay"]
    before = browsers()

    async with Reach.load(folder / "reachbox.yaml") as reach:
        with serving([*site, 0], port):
            await until(lambda: is_healthy(reach), 120)  # on a busy machine, Chromium takes longer than one check
            booked = await reach.call("book_seat", {"seat": "A1"}, BO)
            assert booked.data == {"ticket": "T1", "seat": "A1", "name": "bo"}
            assert outcome(await reach.call("book_seat", {"seat": "A1"}, ANA)) == ("failed", "PERMISSION_DENIED")

        with serving([*site, 60], port):
            late = await reach.call("book_seat", {"seat": "B7"}, ANA)
            assert (late.status, late.data) == ("succeeded", {"ticket": "T1", "seat": "B7", "name": "ana"})
            assert (await reach.ledger.get(late.key)).settled_by
            assert (await reach.call("book_seat", {"seat": "B7"}, ANA)).replayed
            assert (await reach.call("query_bookings", {"seat": "B7"}, ANA)).data["total"] == 1
        assert browsers() > before
    assert browsers() <= before
