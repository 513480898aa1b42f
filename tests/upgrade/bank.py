"""The upstream of `bank.yaml`. It deduplicates nothing, so every payment that is sent twice is made twice."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit


class Bank(ThreadingHTTPServer):
    """While it is `troubled`, a payment's `ref` says what goes wrong, and no payment can be looked up."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.payments, self.troubled, self.closing = [], True, threading.Event()

    def made(self, ref):
        return [payment for payment in self.payments if payment["ref"] == ref]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        bank, body = self.server, json.loads(self.rfile.read(int(self.headers["content-length"])))
        ref = body.get("ref") or unquote(self.path.split("/")[2])
        trouble = ref.partition(":")[0] if bank.troubled else None
        if trouble == "declined":
            return self._answer({"error": "no funds"}, 400)
        payment = {"id": f"P{len(bank.payments)}", "ref": ref, "key": self.headers["idempotency-key"]}
        bank.payments.append(payment)
        if trouble == "hanging":
            return bank.closing.wait()
        return self._answer({}, 500) if trouble == "lost" else self._answer(payment)

    def do_GET(self):
        bank, url = self.server, urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        if url.path == "/lines":
            return self._answer([{"line": n, "text": f"line {n} " * 30} for n in range(int(query["count"]))])
        if url.path == "/account":
            return self._answer(query)
        if url.path == "/hanging":
            return self._answer([payment for payment in bank.payments if payment["ref"].startswith("hanging")])
        found = [payment for payment in bank.payments if payment["key"] == query["key"]]
        return self._answer({}, 503) if bank.troubled else self._answer(found)

    def _answer(self, value, status=200):
        body = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
