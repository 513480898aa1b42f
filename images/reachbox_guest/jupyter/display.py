"""``display()``. An object's text is printed, in order with the rest; its image or HTML goes to the host."""

import binascii
import contextlib
import io
import re
import sys
from typing import Any

from reachbox_guest import displays
from reachbox_guest.jupyter.bundles import (
    HTML,
    PLAIN,
    SVG,
    Bundle,
    bundle_of,
    current_shell,
    image_bundle,
    text_of,
)

_RASTERS = ("image/png", "image/jpeg", "image/gif", "image/webp")
_EMBEDDED_IMAGE = re.compile(rb"""<img\s[^<>]{0,500}?src=["']data:image/(?:png|jpeg);base64,([\w+/=\s]+)["']""")


def display(
    *objs: Any, raw: bool = False, include: Any = None, exclude: Any = None, display_id: Any = None, **_: Any
) -> Any:
    """Show objects, as IPython's function of this name does. An update is shown after what it would replace."""
    for value in objs:
        if raw:
            publish_display_data(value)
        elif displays.receiver:
            publish_display_data(displays.receiver.forms_of(value, include, exclude))
        elif bundle := bundle_of(value, include, exclude):
            # A library's text is made to stand in for its table. A script's own class may say more in its HTML.
            enough = displays.library_of(value) != "__main__" and _repr_is_whole(value, bundle)
            publish_display_data(bundle | {PLAIN: text_of(bundle, prefer_plain=enough)})
    if display_id:
        from IPython.display import DisplayHandle

        return DisplayHandle(None if display_id is True else display_id)
    return None


def publish_display_data(data: Bundle, metadata: Any = None, **_: Any) -> None:
    if shell := current_shell():
        shell.display_pub.publish(data, metadata)  # which %%capture replaces
    else:
        publish(data)


def clear_output(wait: bool = False) -> None:
    """What was printed has left the container, and stays."""


def publish(bundle: Bundle) -> None:
    if not isinstance(bundle, dict):
        raise TypeError(f"with raw=True, display takes a dict of MIME types, not a {type(bundle).__name__}")
    if displays.receiver:
        displays.receiver.show(bundle)
        return
    print_text(bundle)
    send(bundle)


def print_text(bundle: Bundle) -> None:
    if text := text_of(bundle):
        print(text.removesuffix("\n"), flush=True)


def show_value(value: Any) -> str | None:
    """Sends the forms of a final value. Returns its text, if its ``repr`` does not show what a notebook would."""
    try:
        bundle = bundle_of(value)
        send(bundle)
        return text_of(bundle, prefer_plain=_repr_is_whole(value, bundle)) or None
    except Exception as error:
        lacks_ipython = isinstance(error, ModuleNotFoundError) and error.name == "IPython"
        if not lacks_ipython or displays.lacks_repr(value):
            print(f"reachbox: the final value is given only as its repr. {error}", file=sys.stderr)
        return None


def send(bundle: Bundle) -> None:
    """Its image or, if it has none, its HTML. SVG can hold a script, and so travels as the HTML that it also is."""
    for mime in _RASTERS:
        if data := bundle.get(mime):
            _send_image(binascii.a2b_base64(data) if isinstance(data, str) else bytes(data))
            return
    if page := bundle.get(HTML) or bundle.get(SVG):
        displays.send(HTML, page := page if isinstance(page, bytes) else str(page).encode(errors="replace"))
        for image in _EMBEDDED_IMAGE.findall(page):  # a model is not given the HTML
            with contextlib.suppress(OSError, ValueError):  # a browser, too, shows the rest of the page
                _send_image(binascii.a2b_base64(image))


def _repr_is_whole(value: object, bundle: Bundle) -> bool:
    return displays.library_of(value) != "IPython" and not displays.hides_columns(value, str(bundle.get(PLAIN)))


def _send_image(data: bytes) -> None:
    """By what the bytes are: ``IPython.display.Image`` takes any that it does not know for PNG."""
    mime = "image/png" if data.startswith(b"\x89PNG") else "image/jpeg" if data.startswith(b"\xff\xd8\xff") else None
    if not mime or len(data) > displays.MAX_IMAGE:
        from PIL import Image

        ((mime, data),) = image_bundle(Image.open(io.BytesIO(data))).items()
    displays.send(mime, data)
