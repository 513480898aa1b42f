"""An object's forms, by MIME type, and the one among them that a model reads."""

import re
import sys
from typing import Any

from reachbox_guest import displays, pictures
from reachbox_guest.jupyter import loading

Bundle = dict[str, Any]

PLAIN, HTML, SVG = "text/plain", "text/html", "image/svg+xml"
_DEFAULT_REPR = re.compile(r"<[\w.<>]+( object)?( at 0x\w+)?>")
_ONLY_A_NAME = re.compile(r"<.*>")
_NOT_VISIBLE = "[{}, which is not shown here. To give it to the user, write it to a file.]"


def bundle_of(value: Any, include: Any = None, exclude: Any = None) -> Bundle:
    """The commonest objects are spared the tenth of a second that IPython takes to load."""
    kind = type(value)
    ancestors = {f"{each.__module__}.{each.__name__}" for each in kind.__mro__}
    if "matplotlib.figure.Figure" in ancestors:
        return {PLAIN: repr(value), "image/png": displays.draw_for_display(value)}
    if "PIL.Image.Image" in ancestors:
        return {PLAIN: repr(value), **image_bundle(value)}
    if "plotly.basedatatypes.BaseFigure" in ancestors:
        from reachbox_guest.jupyter import plotly_figures

        return plotly_figures.save(value)
    if not displays.has_rich_form(value):
        return {PLAIN: repr(value)}
    if displays.library_of(value) in displays.TABLES:
        return {PLAIN: repr(value), HTML: value._repr_html_()} if hasattr(kind, "_repr_html_") else {PLAIN: repr(value)}
    bundle: Bundle = _formatter(kind).format(value, include=include, exclude=exclude)[0]
    return bundle


def image_bundle(image: Any) -> Bundle:
    data = pictures.encode(pictures.in_eight_bits(image), "PNG", compress_level=3)
    return {"image/png": data} if len(data) <= displays.MAX_IMAGE else dict([pictures.fit(image)])


def text_of(bundle: Bundle, *, prefer_plain: bool = True) -> str:
    plain = str(bundle.get(PLAIN) or "")
    if prefer_plain and plain and not _ONLY_A_NAME.fullmatch(plain):
        return plain
    if text := _rich_text(bundle):
        return text
    if plain and not _DEFAULT_REPR.fullmatch(plain):
        return plain
    if any(mime.startswith("image/") and mime != SVG and data for mime, data in bundle.items()):
        return "[image]"
    others = [mime for mime, data in bundle.items() if mime != PLAIN and data]
    return _NOT_VISIBLE.format(f"Output of type {others[0]}") if others else plain


def current_shell() -> Any:
    module = sys.modules.get("IPython.core.interactiveshell")
    return module.InteractiveShell.instance() if module and module.InteractiveShell.initialized() else None


def _rich_text(bundle: Bundle) -> str:
    if markdown := bundle.get("text/markdown"):
        return str(markdown)
    if page := bundle.get(HTML) or bundle.get(SVG):
        from reachbox_guest.jupyter.html_text import html_text

        text = html_text(page.decode(errors="replace") if isinstance(page, bytes) else str(page))
        if not bundle.get(HTML) and not bundle.get("image/png"):
            return f"{_NOT_VISIBLE.format('An SVG image')}\n{text}".strip()
        if text:
            return text
    if latex := bundle.get("text/latex"):
        return str(latex)
    if (data := bundle.get("application/json")) is not None:
        import json

        return json.dumps(data, ensure_ascii=False, default=str)
    return ""


def _formatter(kind: type) -> Any:
    if shell := current_shell():
        return shell.display_formatter
    return loading.load("IPython.core.formatters", needed_for=f"Displaying a {kind.__name__}").DisplayFormatter()
