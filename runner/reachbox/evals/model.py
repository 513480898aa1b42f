"""Lets a model behind any OpenAI-compatible endpoint choose the calls for a task."""

import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

import httpx
from pydantic import BaseModel, Field, ValidationError

from reachbox.calls.capabilities import prompt
from reachbox.calls.envelope import Reply
from reachbox.errors import Unavailable
from reachbox.redaction.redactor import Redactor

MOST_TURNS = 12
TIMEOUT_S = 300


class _Function(BaseModel):
    name: str
    arguments: Any = None  # JSON text, or from some servers the object itself


class _ToolCall(BaseModel):
    id: str = ""
    function: _Function


class _Message(BaseModel):
    tool_calls: list[_ToolCall] | None = None


class _Choice(BaseModel):
    message: dict[str, Any]  # goes back as it came, with whatever a vendor added


class _Completion(BaseModel):
    choices: list[_Choice] = Field(min_length=1)


@dataclass(frozen=True)
class ChatModel:
    name: str
    url: str
    key: str | None = field(default=None, repr=False)

    async def work(self, task: str, tools: list[dict[str, Any]], call: Callable[[str, Any], Awaitable[Reply]]) -> bool:
        """False if the model was still calling tools when its turns ran out."""
        messages: list[dict[str, Any]] = [{"role": "system", "content": prompt()}, {"role": "user", "content": task}]
        headers = {"authorization": f"Bearer {self.key}"} if self.key else {}
        async with httpx.AsyncClient(headers=headers, timeout=TIMEOUT_S) as http:
            for _ in range(MOST_TURNS):
                message, chosen = await self._ask(http, {"model": self.name, "messages": messages, "tools": tools})
                if not chosen:
                    return True
                messages.append(message)
                for each in chosen:
                    reply = await call(each.function.name, _parsed(each.function.arguments))
                    content = json.dumps(reply.to_dict(attachments=False), ensure_ascii=False)
                    messages.append({"role": "tool", "tool_call_id": each.id, "content": content})
        return False

    async def _ask(self, http: httpx.AsyncClient, body: dict[str, Any]) -> tuple[dict[str, Any], list[_ToolCall]]:
        try:
            response = await http.post(f"{self.url.rstrip('/')}/chat/completions", json=body)
            if response.is_success:
                message = _Completion.model_validate_json(response.content).choices[0].message
                return message, _Message.model_validate(message).tool_calls or []
            cause = f"it answered {response.status_code}: {response.text}"
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            cause = repr(error)
        except ValidationError:
            cause = "its answer is not a chat completion"
        safe = Redactor(filter(None, [self.key])).text(f"the model at {self.url} failed: {cause}")
        raise Unavailable(f"{safe}; check --model, --model-url and REACHBOX_MODEL_KEY")


def _parsed(arguments: Any) -> Any:
    try:
        return json.loads(arguments or "{}") if isinstance(arguments, str | None) else arguments
    except (ValueError, RecursionError):
        return arguments  # the pipeline refuses it, and tells the model why
