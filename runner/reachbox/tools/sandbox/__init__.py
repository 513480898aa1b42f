"""The built-in code and file tools. docs/sandbox-tools.md describes them; this is what a door needs.

Choosing::

    Reach(settings)                                             # has them; starts nothing until one is called
    Reach(settings, toolsets.chosen(data=DIR, out=DIR))         # reachbox.tools.toolsets
    Reach(settings, toolsets.chosen(sandbox=False))             # leaves them out

A wrong ``data`` or ``out`` raises BadRequest as the Reach opens. Produced files also land in ``out``, and a reply
lists their host paths in ``data["saved_to"]``. Figures are ``reply.attachments``.

Preparing, once the Reach is open::

    sandbox = Sandbox.among(reach.toolsets)                     # None if it was left out
    sandbox.prepare()                                           # returns at once, and warms; calls wait for it
    sandbox.prepare(patience=5)     # a call waits 5 s at most, then fails as UNAVAILABLE, saying "preparing"

With no backend, a call fails as UNAVAILABLE with the cause and the fix, such as to start Docker; the next tries again.

A bare run, with no workspace, is the unlisted tool ``RUN_CODE`` (scope ``sandbox:run``)::

    await reach.call(RUN_CODE, {"code": ..., "lang": ..., "files": {name: base64}, "stdin": text, "args": [...],
                                "env": {...}, "packages": [...], "limits": {"memory": "1g"}}, caller, on_event=...)

Only ``code`` is required, and any other key is INVALID_ARGS; ``RUN_SCHEMA`` is the JSON Schema. ``reply.data`` is the
whole ``Result.to_json()``. ``on_event`` gets ``{"type": "stdout" | "stderr", "text"}`` and ``{"type": "display",
"mime", "data": base64}``, as it does for run_python and run_shell. Cancelling the task ends the run.

A caller's files (scope ``sandbox:files``)::

    await sandbox.files(caller)                                 # {path: size}, sorted
    await sandbox.upload(caller, path, data)                    # stop reading a body past sandbox.quota bytes
    await sandbox.download(caller, path)                        # bytes
    await sandbox.delete(caller, path)

These raise Forbidden or NotFound (calls.caller), OverQuota, Conflict, or their base BadRequest for a wrong path.
"""

from reachbox.tools.sandbox.specs import RUN_CODE, RUN_SCHEMA
from reachbox.tools.sandbox.toolset import Sandbox
from reachbox.tools.workspaces import Conflict, OverQuota

__all__ = ["RUN_CODE", "RUN_SCHEMA", "Conflict", "OverQuota", "Sandbox"]
