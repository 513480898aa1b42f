"""Sends final values, tables and figures to the supervisor, from any process in the container."""

import _socket
import io
import os
import sys
from collections.abc import Callable
from typing import Any

from reachbox_guest import layout, syscalls, wire

MAX_IMAGE = wire.MAX_DISPLAY - 100  # leaves room for its type
_FORMS = ("html", "markdown", "latex", "json", "svg", "png", "jpeg", "pdf", "javascript", "pretty", "mimebundle")
_RICH_METHODS = ("_ipython_display_", *(f"_repr_{form}_" for form in _FORMS))
TABLES = ("pandas", "polars")
_READABLE_COLUMNS = 60
# The `repr` of their objects tells a reader as much as any other form. Figures are shown at the end in any case.
_PLAIN = ("builtins", "matplotlib", "numpy", "sklearn", "sympy")

# `figures` sets this. It gives the PNG that the script has saved of a figure, if that still shows all of it as it is.
as_saved: Callable[[Any], bytes | None] = lambda _: None  # noqa: E731

address = layout.DISPLAY_SOCKET
receiver: Any = None  # in an interactive session, which takes each thing that is shown with all its forms

_displayed: set[int] = set()  # hashes of the figures that `display` has shown in this cell


def has_rich_form(value: object) -> bool:
    """By its class, since a mock or a proxy has every attribute."""
    try:
        return any(hasattr(type(value), method) for method in _RICH_METHODS)
    except Exception:
        return False


def hides_columns(value: Any, text: str) -> bool:
    """Whether it is a table whose ``repr``, being fitted to a terminal, lacks columns that a notebook shows."""
    heading = "".join(text.split("\n", 3)[:3])
    cut = (" ... " in heading or "…" in heading) and library_of(value) in TABLES and type(value).__name__ == "DataFrame"
    return cut and value.shape[1] <= _READABLE_COLUMNS


def lacks_repr(value: Any) -> bool:
    return not any("__repr__" in vars(kind) for kind in type(value).__mro__[:-1])


def library_of(value: object) -> str:
    return str(type(value).__module__).partition(".")[0]


def show_final(value: object, show_forms: Callable[[object], str | None]) -> None:
    """What a notebook shows at the end of a cell. Nothing here can change how the script ended.

    ``show_forms`` is for the rarer values. It sends their other forms, and may give a text that says more.
    """
    if value is not None and receiver:
        receiver.show_value(value)
    elif value is not None:
        _show_value(value, show_forms)
    figures = open_figures()
    if library_of(value) == "matplotlib" and hasattr(value, "savefig") and value not in figures:
        figures.append(value)
    for figure in figures:
        try:
            show_figure(figure)
        except Exception as error:
            print(f"A figure that was left open cannot be drawn: {error}", file=sys.stderr)
    if figures and (pyplot := sys.modules.get("matplotlib.pyplot")):
        pyplot.close("all")
    _displayed.clear()


def open_figures() -> list[Any]:
    helpers = sys.modules.get("matplotlib._pylab_helpers")
    managers = sorted(helpers.Gcf.get_all_fig_managers(), key=lambda manager: manager.num) if helpers else []
    return [manager.canvas.figure for manager in managers]


def show_figure(figure: Any) -> None:
    if figure.get_axes() or len(figure.get_children()) > 1:  # every figure has its background
        image = _draw(figure)
        if _displayed and hash(image) in _displayed:
            return
        if receiver:
            receiver.show_figure(figure, image)
        else:
            send("image/png", image)


def draw_for_display(figure: Any) -> bytes:
    """Unless it changes, the figure is then not shown a second time for being left open."""
    _displayed.add(hash(image := _draw(figure)))
    return image


def _draw(figure: Any) -> bytes:
    if saved := as_saved(figure):
        return saved
    figure.savefig(image := io.BytesIO(), format="png", bbox_inches="tight", pil_kwargs={"compress_level": 3})
    return image.getvalue()


def send(mime: str, data: bytes) -> None:
    """The host takes ``image/png``, ``image/jpeg`` and ``text/html``."""
    if receiver:
        receiver.show({mime: data})
    else:
        send_labelled(mime.encode(), data)


def send_labelled(label: bytes, data: bytes) -> None:
    _send(wire.DISPLAY, label + b"\0" + data)


def report_imports(names: list[str]) -> None:
    """The host has later templates load them."""
    _send(wire.IMPORTED, " ".join(names).encode(errors="replace"))


def report_snapshot(report: bytes) -> None:
    _send(wire.SNAPSHOT, report)


def _show_value(value: object, show_forms: Callable[[object], str | None]) -> None:
    try:
        text = repr(value)
    except Exception:
        text = object.__repr__(value)
    library = library_of(value)
    if library in TABLES and not lacks_repr(value) and not hides_columns(value, text):
        _show_table(value)
    elif library not in _PLAIN and has_rich_form(value):
        text = show_forms(value) or text
    data = text.encode(errors="replace")
    _send(wire.VALUE, data if len(data) <= wire.MAX_VALUE else data[: wire.MAX_VALUE - 3] + b"...")


def _show_table(table: Any) -> None:
    try:
        html = table._repr_html_()
    except Exception:
        return  # it has no such form; its repr goes in any case
    if html:
        send("text/html", html.encode(errors="replace"))


def _send(kind: int, payload: bytes) -> None:
    try:
        sock = _socket.socket(_socket.AF_UNIX, _socket.SOCK_DGRAM)
    except OSError:
        return  # the script has used up its descriptors
    try:
        sock.connect(address)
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


def append(descriptor: int | None, data: bytes) -> int:
    """To a memory file, which is made if there is none yet."""
    if descriptor is None:
        return memory_file(data)
    os.pwrite(descriptor, data, os.fstat(descriptor).st_size)
    return descriptor
