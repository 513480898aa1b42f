"""Sends final values, tables and figures to the supervisor, from any process in the container."""

import _socket
import io
import os
import sys
from typing import Any

from reachbox_guest import layout, syscalls, wire


def show_final(value: object) -> None:
    """What a notebook shows at the end of a cell. Nothing here can change how the script ended."""
    figures = open_figures()
    if value is not None:
        _send(wire.VALUE, _describe(value))
        library = type(value).__module__.partition(".")[0]
        if library == "matplotlib" and hasattr(value, "savefig") and value not in figures:
            figures.append(value)
        elif library in ("pandas", "polars"):
            _show_rich(value, "_repr_html_", b"text/html")
        elif library == "PIL":
            _show_rich(value, "_repr_png_", b"image/png")
    for figure in figures:
        try:
            show_figure(figure)
        except Exception as error:
            print(f"A figure that was left open cannot be drawn: {error}", file=sys.stderr)
    if figures and (pyplot := sys.modules.get("matplotlib.pyplot")):
        pyplot.close("all")


def open_figures() -> list[Any]:
    helpers = sys.modules.get("matplotlib._pylab_helpers")
    managers = sorted(helpers.Gcf.get_all_fig_managers(), key=lambda manager: manager.num) if helpers else []
    return [manager.canvas.figure for manager in managers]


def show_figure(figure: Any) -> None:
    if figure.get_axes() or len(figure.get_children()) > 1:  # every figure has its background
        image = io.BytesIO()
        figure.savefig(image, format="png", bbox_inches="tight", pil_kwargs={"compress_level": 3})
        send("image/png", image.getvalue())


def send(mime: str, data: bytes) -> None:
    """The host takes ``image/png``, ``image/jpeg`` and ``text/html``."""
    _send(wire.DISPLAY, mime.encode() + b"\0" + data)


def _describe(value: object) -> bytes:
    try:
        text = repr(value)
    except Exception:
        text = object.__repr__(value)
    data = text.encode(errors="replace")
    return data if len(data) <= wire.MAX_VALUE else data[: wire.MAX_VALUE - 3] + b"..."


def _show_rich(value: object, method: str, mime: bytes) -> None:
    try:
        data = getattr(value, method)()
    except Exception:
        return  # it has no such form; its repr has gone already
    if data:
        _send(wire.DISPLAY, mime + b"\0" + (data.encode(errors="replace") if isinstance(data, str) else data))


def _send(kind: int, payload: bytes) -> None:
    try:
        sock = _socket.socket(_socket.AF_UNIX, _socket.SOCK_DGRAM)
    except OSError:
        return  # the script has used up its descriptors
    try:
        sock.connect(layout.DISPLAY_SOCKET)
        send_file(sock, bytes([kind]), payload)
    except OSError:
        pass
    finally:
        sock.close()


def send_file(sock: _socket.socket, label: bytes, data: bytes, others: tuple[int, ...] = (), flags: int = 0) -> None:
    """One message of any size: the bytes ride in a memory file."""
    descriptor = memory_file(data)
    try:
        rights = b"".join(number.to_bytes(4, sys.byteorder) for number in (descriptor, *others))
        sock.sendmsg([label], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, rights)], flags)
    finally:
        os.close(descriptor)


def memory_file(data: bytes) -> int:
    descriptor = syscalls.memfd_create("message")
    os.pwrite(descriptor, data, 0)
    return descriptor
