"""A real HTTP or HTTPS server on loopback that remembers everything that reaches it."""

import gzip
import json
import os
import re
import socket
import ssl
import struct
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

CSV = b"city,people\nOslo,7\nLima,11\n"


@dataclass
class Seen:
    method: str
    target: str
    headers: Message
    body: bytes


class Upstream(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, certificate=None, host="127.0.0.1", port=0):
        super().__init__((host, port), _Handler)
        self.port = self.server_port
        self.forget()
        self._tls = None
        if certificate:
            self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            self._tls.load_cert_chain(certificate)
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def server_bind(self):
        self.socket.bind(self.server_address)  # without HTTPServer's reverse look-up
        self.server_port = self.socket.getsockname()[1]

    def finish_request(self, request, client_address):
        self.connections += 1
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError, ValueError), self._tls.wrap_socket(request, True) if self._tls else request as sock:
            super().finish_request(sock, client_address)

    def forget(self):
        self.connections, self.requests, self.finished_a_stream = 0, [], False

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    """The last segment of the path chooses the answer."""

    protocol_version = "HTTP/1.1"

    def _answer(self):
        self.seen = Seen(self.command, self.path, self.headers, self._body())
        self.server.requests.append(self.seen)
        url = urlsplit(self.path)
        self.query = {name: values[0] for name, values in parse_qs(url.query).items()}
        self.secret = self.headers.get("Authorization", "")
        getattr(self, f"_serve_{url.path.rpartition('/')[2].partition('.')[0]}", self._serve_)()

    do_GET = do_HEAD = do_POST = do_PUT = _answer

    def log_message(self, *_):
        pass

    def _body(self):
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def _send(self, body, status=200, reason=None, **headers):
        self.send_response(status, reason)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def _send_chunks(self, chunks):
        self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
        for chunk in chunks:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        self.server.finished_a_stream = True
        self.wfile.write(b"0\r\n\r\n")

    def _serve_(self):
        self._send(b"hello")

    def _serve_table(self):
        self._send(CSV)

    def _serve_echo(self):
        echo = json.dumps({"target": self.path, "headers": dict(self.headers)}).encode()
        self._send(echo, reason=f"OK {self.secret}", X_Echo=self.secret, Location=self.path)

    def _serve_history(self):
        self._send(" ".join(seen.headers.get("Authorization", "") for seen in self.server.requests).encode())

    def _serve_drip(self):
        self._send_chunks(bytes([byte]) for byte in f"<{self.secret}>".encode())

    def _serve_packed(self):
        self._send(gzip.compress(self.secret.encode()), Content_Encoding="gzip")

    def _serve_garbled(self):
        self.wfile.write(f"nonsense {self.secret}\r\n\r\n".encode())

    def _serve_redirect(self):
        self._send(b"", 302, Location=self.query["to"])

    def _serve_closing(self):
        self._send(b"hello", Connection="close")

    def _serve_forbidden(self):
        self._send(b"no", 403, Reachbox_Denied="true")

    def _serve_sized(self):
        self._send(b"x" * int(self.query["bytes"]))

    def _serve_chunked(self):
        self._send_chunks([b"x" * 2**16] * (int(self.query["bytes"]) // 2**16))

    def _serve_unframed(self):
        self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + b"x" * int(self.query["bytes"]))
        self.close_connection = True

    def _serve_file(self):
        """The query's `text`, with the secret for each @, in ranges of at most `most` bytes."""
        body = self.query["text"].replace("@", self.secret).encode()
        if not (asked := re.fullmatch(r"bytes=(\d*)-(\d*)", self.query.get("range") or self.headers.get("Range", ""))):
            return self._send(body)
        first = int(asked[1]) if asked[1] else max(len(body) - int(asked[2]), 0)
        part = body[first : int(asked[2]) + 1 if all(asked.groups()) else None][: int(self.query.get("most", 10**6))]
        if not part:
            return self._send(b"", 416, Content_Range=f"bytes */{len(body)}")
        return self._send(part, 206, Content_Range=f"bytes {first}-{first + len(part) - 1}/{len(body)}")

    def _serve_raw(self):
        self.wfile.write(self.query["text"].encode())

    def _serve_reset(self):
        self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\nthe first half")
        time.sleep(0.2)
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        os.close(self.connection.detach())
        self.close_connection = True

    def _serve_endless(self):
        self._send_chunks(time.sleep(0.02) or b"tick\n" for _ in range(1000))


def raw_reply(sock):
    """Everything up to the end of the connection."""
    data = b""
    with suppress(ConnectionError, ssl.SSLError):
        while chunk := sock.recv(2**16):
            data += chunk
    return data
