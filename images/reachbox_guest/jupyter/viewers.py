"""Has the libraries that would open a window, a browser or a widget show their output as the run's own."""

import sys
from collections.abc import Callable
from typing import Any

from reachbox_guest.jupyter import bundles, display


def adapt(module: Any, execute: Callable[[Any], None]) -> None:
    execute(module)
    _ADAPTERS[module.__name__](module)


def _ipython(module: Any) -> None:
    """Its own functions only print a ``repr`` unless a shell runs, and a shell would tell libraries of a notebook."""
    for function in (display.display, display.publish_display_data, display.clear_output):
        setattr(module, function.__name__, function)


def _pillow(module: Any) -> None:
    class RunViewer(module.Viewer):  # type: ignore[misc]
        def show(self, image: Any, **_: Any) -> int:
            display.send(bundles.image_bundle(image))
            return 1

    module.register(RunViewer(), 0)


def _plotly_show(module: Any) -> None:
    from reachbox_guest.jupyter import plotly_figures

    def show(fig: Any, renderer: Any = None, validate: bool = True, **options: Any) -> None:
        display.publish_display_data(plotly_figures.save(fig, validate, options.get("config")))

    module.show = show


def _plotly_image(module: Any) -> None:
    from reachbox_guest.jupyter import plotly_figures

    module.ENABLE_KALEIDO_V0_DEPRECATION_WARNINGS = False
    if scope := getattr(module, "scope", None):
        scope.mathjax = None  # it would be fetched for each image, and the run told of a denied host
    # For a user's own requirements, with a later kaleido.
    module.KALEIDO_REQUIRED_MSG = module.PLOTLY_GET_CHROME_ERROR_MSG = plotly_figures.NO_IMAGE


def _tqdm(module: Any) -> None:
    """Its bar is a widget, which needs a browser. The plain one takes the same arguments."""
    plain = sys.modules["tqdm.std"]
    module.tqdm = module.tqdm_notebook = plain.tqdm
    module.trange = module.tnrange = plain.trange


_ADAPTERS = {
    "IPython.core.display": _ipython,  # where older versions had them, and much code still imports them from
    "IPython.core.display_functions": _ipython,
    "PIL.ImageShow": _pillow,
    "plotly.io._renderers": _plotly_show,
    "plotly.io._kaleido": _plotly_image,
    "tqdm.notebook": _tqdm,
}
