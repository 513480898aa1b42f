"""Runs: what each script did, and a box to try one."""

from typing import Any

from starlette.responses import Response

from reachbox.calls.call import CallRequest
from reachbox.calls.caller import NotFound
from reachbox.server.console.view import Routes, View, read_form
from reachbox.server.files import FileDownload
from reachbox.tools.sandbox import Sandbox
from reachbox.tools.sandbox.specs import RUN

PAGE = 25
EXAMPLE = """# Units sold, by month
import matplotlib.pyplot as plt
import pandas as pd

sales = pd.Series([120, 145, 138, 171, 198, 236], ["Jan", "Feb", "Mar", "Apr", "May", "Jun"])
print(f"{sales.sum():,} units, best in {sales.idxmax()}")
sales.plot.bar(title="Units sold", rot=0, color="#0d9488", figsize=(7, 2.8))
plt.show()
"""


async def list_runs(view: View) -> Response:
    return await _page(view)


async def try_script(view: View) -> Response:
    """Makes the call that an agent would, and shows its run below the script as it was typed."""
    view.caller.require(RUN)
    form = await read_form(view.request)
    code, lang = form.get("code", ""), form.get("lang", "python")
    name, args = ("run_shell", {"command": code}) if lang == "bash" else ("run_python", {"code": code})
    reply = await view.relay.call(CallRequest(name, args, view.caller, "tried in the console"))
    records = _sandbox(view).runtime.records
    made = await records.latest(view.caller, trace_id=reply.trace_id, limit=1)
    run = await records.get(view.caller, made[0].id) if made else None
    return await _page(view, code=code, lang=lang, run=run, problem=reply.error and reply.error.message)


async def show_run(view: View) -> Response:
    return await view.show("run.html", run=await _sandbox(view).runtime.records.get(view.caller, view.number("run")))


async def show_figure(view: View) -> Response:
    mime, data = await _sandbox(view).runtime.records.figure(view.caller, view.number("run"), view.number("index"))
    return Response(data, media_type=mime)


async def download(view: View) -> Response:
    """A file of one of the caller's own workspaces, which no browser shows in place."""
    path = view.asked("path")
    opening = _sandbox(view).open(view.caller, path, workspace=view.asked("workspace") or None)
    return FileDownload(opening, save_as=path.rpartition("/")[2])


async def _page(view: View, **tried: Any) -> Response:
    wanted = {"subject": subject} if (subject := view.asked("subject")) else {}
    records = _sandbox(view).runtime.records
    runs = await records.latest(view.caller, before=view.number("before"), limit=PAGE + 1, **wanted)
    cursor = runs[PAGE - 1].id if runs[PAGE:] else None
    box = {"code": EXAMPLE, "lang": "python", "run": None, **tried}
    return await view.show("runs.html", runs=runs[:PAGE], cursor=cursor, **box)


def _sandbox(view: View) -> Sandbox:
    if sandbox := view.sandbox:
        return sandbox
    raise NotFound("this server has no sandbox; start it without --no-sandbox")


ROUTES: Routes = [
    ("GET", "/runs", list_runs),
    ("POST", "/runs", try_script),
    ("GET", "/runs/file", download),
    ("GET", "/runs/{run}", show_run),
    ("GET", "/runs/{run}/figures/{index}", show_figure),
]
