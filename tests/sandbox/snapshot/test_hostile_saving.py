"""What a supervisor sends while it saves is checked like all else."""

import asyncio
import json

import pytest

from reachbox import ContainerLost, Limits, SnapshotFailed
from reachbox.egress import Egress
from reachbox.sandbox.execution.save_run import SaveRun
from reachbox.sandbox.request import RunRequest
from reachbox.sandbox.snapshot.contents import InMemory
from reachbox.sandbox.snapshot.details import Details
from reachbox_guest import wire
from tests.sandbox.execution.test_hostile_supervisor import Impostor, described, done


def report(**said):
    return wire.frame(wire.SNAPSHOT, json.dumps(said).encode())


async def save(sent, files=True):
    container, run = Impostor(), SaveRun(RunRequest("", Limits()), InMemory(None), files)
    with container.theirs:
        sending = asyncio.ensure_future(
            asyncio.get_running_loop().sock_sendall(container.theirs, sent + done(state_kept=True))
        )
        try:
            return run.outcome(await run.play(container, "test", Egress(None)), Details({}))
        finally:
            container.close()
            await asyncio.gather(sending, return_exceptions=True)


@pytest.mark.parametrize(
    ("sent", "files"),
    [
        (described(b"../up"), True),
        (described(b"link", 0o120777), True),
        (described(b"a") * 2, True),
        (wire.frame(wire.FILE, b"undescribed"), True),
        (wire.frame(wire.DATA, b"of no file"), True),
        (described(b"a"), False),
    ],
)
async def test_a_file_that_it_may_not_send_loses_the_container(sent, files):
    with pytest.raises(ContainerLost):
        await save(report() + sent, files)


@pytest.mark.parametrize("sent", [b"", report(size=9), report(skipped=[1]), wire.frame(wire.SNAPSHOT, b"[" * 9999)])
async def test_without_a_true_report_there_is_no_snapshot(sent):
    with pytest.raises(SnapshotFailed):
        await save(sent)


async def test_a_report_is_cut_down_and_names_only_modules():
    skipped = {f"{number}\n": "\x1b" + "x" * 999 for number in range(600)}
    skipped, details = await save(report(skipped=skipped, modules=["numpy", "os\nimport a", "a b"]))
    assert (len(skipped), skipped["*"], skipped["0"]) == (501, "100 more are left out", "x" * 299)
    assert details["modules"] == ["numpy"]
