"""A scripted model, for the frameworks' real SDKs. A conftest gets it by `from tests.support.models import *`."""

import contextlib
import json
import os
import runpy
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.conftest import require
from tests.support import ROOT

__all__ = ["model"]

AGENTS = ROOT / "examples" / "agents"


def example(name, *libraries):
    for library in libraries:
        pytest.importorskip(library)
    return runpy.run_path(str(AGENTS / f"{name}.py"))


def openai_answer(turn):
    message = {"role": "assistant", "content": turn if isinstance(turn, str) else None}
    if isinstance(turn, list):
        functions = ({"name": name, "arguments": a if isinstance(a, str) else json.dumps(a)} for name, a in turn)
        message["tool_calls"] = [{"id": f"c{n}", "type": "function", "function": f} for n, f in enumerate(functions)]
    choice = {"index": 0, "message": message, "finish_reason": "stop" if isinstance(turn, str) else "tool_calls"}
    usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
    return {"object": "chat.completion", "created": 0, "choices": [choice], "usage": usage}


def anthropic_answer(turn):
    content, stop = [{"type": "text", "text": turn}], "end_turn"
    if isinstance(turn, list):
        content = [{"type": "tool_use", "id": f"c{n}", "name": name, "input": a} for n, (name, a) in enumerate(turn)]
        stop = "tool_use"
    usage = {"input_tokens": 1, "output_tokens": 1}
    return {"type": "message", "role": "assistant", "content": content, "stop_reason": stop, "usage": usage}


def responses_answer(turn):
    text = {"type": "output_text", "text": turn, "annotations": []}
    output = [{"type": "message", "id": "t", "role": "assistant", "status": "completed", "content": [text]}]
    if isinstance(turn, list):
        output = [
            {"type": "custom_tool_call", "input": a}
            if isinstance(a, str)
            else {"type": "function_call", "arguments": json.dumps(a)}
            for _, a in turn
        ]
        for item, (name, _) in zip(output, turn, strict=True):
            item |= {"name": name, "id": os.urandom(4).hex(), "call_id": os.urandom(4).hex()}
    return {"object": "response", "created_at": 0, "status": "completed", "output": output}


SPELLINGS = {"/v1/chat/completions": openai_answer, "/v1/responses": responses_answer, "/v1/messages": anthropic_answer}


def results(request):
    """The content of each tool result that the model was sent, in any API's form."""
    yield from (item["output"] for item in request.get("input", ()) if item.get("type", "").endswith("call_output"))
    for message in request.get("messages", ()):
        if message["role"] == "tool":
            yield message["content"]
        elif isinstance(message["content"], list):
            yield from (block["content"] for block in message["content"] if block["type"] == "tool_result")


def envelopes(request):
    return [json.loads(content if isinstance(content, str) else content[0]["text"]) for content in results(request)]


class Scripted(BaseHTTPRequestHandler):
    """Answers with the server's next turn: text, a list of (tool, arguments), or a function that gives one."""

    def do_POST(self):
        self.server.requests.append(request := json.loads(self.rfile.read(int(self.headers["content-length"]))))
        turn = turn(request) if callable(turn := self.server.turns.pop(0)) else turn
        spell = SPELLINGS[self.path.partition("?")[0]]
        answer = {"id": f"m{len(self.server.requests)}", "model": "scripted", **spell(turn)}
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(answer | self.server.overrides).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def model(monkeypatch, tmp_path):
    """A scripted model on loopback, and an environment in which the SDKs reach nothing else."""
    with contextlib.suppress(pytest.skip.Exception):
        require("native")  # a first run installs the sandbox's packages, which it could not do from here on
    for name in list(os.environ):
        if name.startswith(
            ("OPENAI_", "ANTHROPIC_", "LANGCHAIN_", "LANGSMITH_", "E2B_", "INSPECT_", "OTEL_", "LOGFIRE_")
        ):
            monkeypatch.delenv(name)
    with ThreadingHTTPServer(("127.0.0.1", 0), Scripted) as server:
        server.turns, server.requests, server.overrides = [], [], {}
        url = f"http://127.0.0.1:{server.server_port}"
        variables = {"OPENAI_BASE_URL": f"{url}/v1", "ANTHROPIC_BASE_URL": url, "no_proxy": "127.0.0.1"}
        variables |= {"OPENAI_API_KEY": "none", "ANTHROPIC_API_KEY": "none", "LANGSMITH_TRACING": "false"}
        variables |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "PYTHON_DOTENV_DISABLED": "1"}
        variables |= {"OPENAI_AGENTS_DISABLE_TRACING": "1", "FASTMCP_CHECK_FOR_UPDATES": "off", "NO_PROXY": "127.0.0.1"}
        variables |= {"XDG_DATA_HOME": str(tmp_path / "data"), "INSPECT_LOG_DIR": str(tmp_path / "logs")}
        # Whatever else they might ask for comes here too, and is refused.
        variables |= dict.fromkeys(("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"), url)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()
