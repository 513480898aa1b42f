"""A plotly figure becomes a page in /work. An image needs a browser and a second or two, so none is made unasked."""

import hashlib
import re
from typing import Any

from reachbox_guest import layout

NO_IMAGE = (
    "plotly needs a browser to make an image, and this sandbox has none; installing kaleido does not help. "
    "For a PNG, or a chart in a document, draw it with matplotlib. For an interactive chart, use fig.show() "
    "or fig.write_html(name, include_plotlyjs='cdn')."
)
_SAVED = (
    "[plotly figure{title}, saved as {name} for the user to open in a browser. "
    "To see it yourself, also call fig.write_image('chart.png').]"
)
_OFFLINE = (
    "<script>if (!window.Plotly) document.body.prepend('This chart needs an internet connection to load plotly.js. "
    "One that is saved with fig.write_html() works without.')</script>"
)


def save(figure: Any, validate: bool = True, config: Any = None) -> dict[str, Any]:
    """Returns the page, and a line that names it. The page loads plotly's script by its version and its hash."""
    from plotly.io import to_html

    page = to_html(figure, config=config, include_plotlyjs="cdn", validate=validate, div_id="figure")
    start, end, rest = page.rpartition("</body>")
    data = (page := start + _OFFLINE + end + rest).encode(errors="replace")
    title = _title(figure)
    words = re.findall(r"\w+", title[:40].lower())
    # Named by its contents, so that it replaces no other figure, and showing it again makes no second file.
    name = "-".join(["plotly", *words, hashlib.sha256(data).hexdigest()[:8]]) + ".html"
    with open(f"{layout.WORK}/{name}", "wb") as file:
        file.write(data)
    return {"text/plain": _SAVED.format(title=f" {title!r}" if title else "", name=name), "text/html": page}


def _title(figure: Any) -> str:
    title = figure.get("layout", {}).get("title") if isinstance(figure, dict) else figure.layout.title.text
    text = title.get("text") if isinstance(title, dict) else title
    return " ".join(re.sub(r"<[^<>]*>", " ", str(text or "")[:200]).split())
