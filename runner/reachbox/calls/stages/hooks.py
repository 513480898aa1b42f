"""Runs the operator's functions around a call. One that fails denies."""

import asyncio
import contextlib
import copy
import inspect
from typing import Any

from reachbox.calls.adapter import AlertSender
from reachbox.calls.call import Call
from reachbox.calls.envelope import Code, Denied, Fault, Reply
from reachbox.calls.stages import arguments
from reachbox.calls.tool import Hook

TIMEOUT_S = 5


class Hooks:
    def __init__(self, alerts: AlertSender) -> None:
        self._alerts = alerts

    async def prepare(self, call: Call, given: Any) -> None:
        """Sets the call's arguments: checked, bound, past its before-hooks, and fit for its adapter."""
        call.args = arguments.checked(call, given)
        for hook in call.tool.hooks.get("before", ()):
            changed = await self._run(hook, Code.PERMISSION_DENIED, call)
            if changed is False:
                raise Fault(Code.PERMISSION_DENIED, "a guard refused this call")
            # Checked again either way: the hook may have changed them in place.
            call.args = arguments.checked(call, changed if isinstance(changed, dict) else call.args)
        if connection := call.tool.connection:
            connection.adapter.admit(call)

    async def after(self, call: Call, data: Any) -> Any:
        for hook in call.tool.hooks.get("after", ()):
            changed = await self._run(hook, Code.RESULT_WITHHELD, call, data)
            data = data if changed is None else changed
        return data

    async def on_error(self, call: Call, reply: Reply) -> None:
        for hook in call.tool.hooks.get("on_error", ()):
            with contextlib.suppress(Fault):
                await self._run(hook, Code.INTERNAL_ERROR, call, copy.deepcopy(reply))

    async def _run(self, hook: Hook, refusal: Code, call: Call, *more: Any) -> Any:
        try:
            async with asyncio.timeout(TIMEOUT_S):
                result = await asyncio.to_thread(hook, call, *more)  # an async hook only makes its coroutine there
                return await result if inspect.isawaitable(result) else result
        except Denied as denial:
            raise Fault(refusal, str(denial) or "a guard refused this call") from None
        except Exception as error:
            self._alerts.about(call, "hook", f"hook {getattr(hook, '__name__', hook)} failed: {error!r}")
            raise Fault(refusal, "one of this tool's guards failed, and the operator was alerted") from None
