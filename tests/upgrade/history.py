"""Run by the released Reachbox: stores something of every kind, prints it, and dies with writes under way."""

import asyncio
import json
import os

import httpx

from reachbox import Caller, Reach

SCOPES = ["bank", "sandbox:run", "sandbox:files"]
BOSS = Caller("boss", {"approvals:decide"})
PHONE = "13800138000"  # a subject that the audit knows only by a pseudonym
SCRIPT = """# The yearly report
import os
os.mkdir("années")
open("années/报告.txt", "w").write("total 12")
open("large.bin", "wb").write(bytes(range(256)) * 8000)
from PIL import Image
Image.new("RGB", (8, 8), "teal").save("chart.png")
print("the report is written")
"""

calls = {}


async def main():
    async with Reach.load() as first:
        pass
    tools = first.settings.tools[0]
    tools.write_text(tools.read_text().replace("Lists a statement's lines.", "Lists the lines of a statement."))

    reach = await Reach.load().__aenter__()
    keys = {subject: await reach.keys.create(subject, SCOPES) for subject in ("ana", "bo", "gone", PHONE)}
    keys["boss"] = await reach.keys.create("boss", ["approvals:decide", "admin"])
    callers = {subject: await reach.keys.authenticate(key) for subject, key in keys.items()}

    async def call(label, name, args, status, subject="ana", **options):
        reply = await reach.call(name, args, callers[subject], **options)
        assert reply.status == status, (label, reply)
        calls[label] = {"name": name, "args": args, "subject": subject, "options": options, "reply": reply.to_dict()}
        return reply.data

    async def pay(ref, name, status, **options):
        return await call(ref, name, {"ref": ref, "memo": "café 报告"}, status, **options)

    for prefix, status in ("paid", "succeeded"), ("lost", "unknown"), ("declined", "failed"):
        await pay(f"{prefix}:plain", "pay", status)
        await pay(f"{prefix}:keyed", "pay", status, idempotency_key=f"{prefix}-1")
        await pay(f"{prefix}:fields", "pay_invoice", status)
        await pay(f"{prefix}:path", "pay_into", status)
        await pay(f"{prefix}:caller", "pay_by_key", status, idempotency_key=f"{prefix}-2")
        await pay(f"{prefix}:brief", "pay_briefly", status)
    await pay("lost:verifiable", "pay_verifiably", "unknown")
    await pay("lost:to-settle", "pay", "unknown")
    await pay("lost:settled", "pay", "unknown")
    await reach.desk.settle(calls["lost:settled"]["reply"]["key"], BOSS, succeeded=True, data={"id": "by hand"})
    await pay("paid:quota", "pay_rarely", "succeeded")
    await pay("paid:phone", "pay", "succeeded", subject=PHONE, trace_id=PHONE)

    await pay("open", "pay_for_good", "pending", reason="It arrived broken.")
    await pay("open:caller", "pay_by_key_for_good", "pending", idempotency_key="open-2")
    await pay("open:revoked", "pay_for_good", "pending", subject="gone")
    await reach.desk.reject((await pay("rejected", "pay_for_good", "pending"))["approval_id"], BOSS, "No receipt.")
    await reach.desk.approve((await pay("approved", "pay_for_good", "pending"))["approval_id"], BOSS)
    await reach.keys.revoke(keys["gone"])

    await call("short list", "list_lines", {"count": 30}, "succeeded")
    await call("long list", "list_lines", {"count": 5000}, "succeeded")
    await reach.context.set(callers["ana"], "chat-1", {"account": "AC-7"})
    await call("run", "run_python", {"code": SCRIPT}, "succeeded", idempotency_key="report-1")
    await call("file", "write_file", {"path": "own.txt", "content": "bo's"}, "succeeded", subject="bo")

    async def job(ref, name, settled):
        job_id = (await pay(ref, name, "pending", as_job=True))["job_id"]
        while not settled(await reach.jobs.get(job_id, callers["ana"])):
            await asyncio.sleep(0.01)

    await job("job:done", "pay", lambda reply: reply.status == "succeeded")
    await job("job:waiting", "pay_for_good", lambda reply: "approval_id" in reply.data)
    await job("hanging:job", "pay", bool)  # it holds the only slot
    await job("job:queued", "pay", bool)

    await reach.audit.flush()
    await reach.toolsets[0].runs.records.flush()

    async with httpx.AsyncClient(base_url=os.environ["BANK_URL"], trust_env=False) as bank:
        under_way = []
        for name, ref in ("pay", "hanging:pending"), ("pay_impatiently", "hanging:lapsed"):
            calls[ref] = {"name": name, "args": {"ref": ref}, "subject": "ana", "options": {}}
            under_way.append(asyncio.create_task(reach.call(name, {"ref": ref}, callers["ana"])))
            while len((await bank.get("/hanging")).json()) <= len(under_way):
                await asyncio.sleep(0.01)
    print(json.dumps({"keys": keys, "calls": calls}), flush=True)
    os._exit(0)


asyncio.run(main())
