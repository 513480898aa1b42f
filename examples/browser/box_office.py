"""A booking site with no API. It books a seat at once, but takes --delay seconds to say so."""

import argparse
import contextlib
import html
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

PAGE = """<!doctype html><meta charset="utf-8"><title>Box office</title>
<form method="post"><label>Seat <input name="seat"></label> <label>Name <input name="name"></label>
<button>Book</button></form><p role="status">{status}</p><table>{rows}</table>"""

bookings: list[tuple[str, str]] = []


class BoxOffice(BaseHTTPRequestHandler):
    delay = 0.0

    def do_GET(self) -> None:
        self.show("")

    def do_POST(self) -> None:
        form = dict(parse_qsl(self.rfile.read(int(self.headers["content-length"])).decode()))
        bookings.append((form["seat"], form["name"]))  # a second click would book, and charge, again
        number = len(bookings)
        time.sleep(self.delay)
        self.show(f"Booked T{number}")

    def show(self, status: str) -> None:
        rows = "".join(
            f"<tr><td>T{number}<td>{html.escape(seat)}<td>{html.escape(name)}"
            for number, (seat, name) in enumerate(bookings, 1)
        )
        with contextlib.suppress(ConnectionError):
            self.send_response(200)
            self.send_header("content-type", "text/html")
            self.end_headers()
            self.wfile.write(PAGE.format(status=status, rows=rows).encode())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8710)
    parser.add_argument("--delay", type=float, default=0)
    options = parser.parse_args()
    BoxOffice.delay = options.delay
    ThreadingHTTPServer(("127.0.0.1", options.port), BoxOffice).serve_forever()
