"""Decides what a script's container should have loaded. A wrong guess costs time, and nothing else."""

import functools
import sys
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

from reachbox.errors import BadRequest
from reachbox.sandbox.execution import source_scan
from reachbox.units import KIB
from reachbox_guest.preloading import topics

# The names that `warm` and `sandbox.preload` take beside those of modules, as scripts.
PRESETS = {
    "bare": "",
    "standard": "import json",
    "pandas": "import pandas",
    "plot": "import pandas, matplotlib.pyplot; pandas.DataFrame().plot()",
    "science": "import pandas, matplotlib.pyplot, scipy.stats, seaborn, sklearn",
}
_SIGNS = {
    "science": ("statistics", "scipy", "scikit-learn", "seaborn", "statsmodels"),
    "plot": ("matplotlib",),
    "pandas": ("numpy",),
}

# Packages that any script may find loaded, since what importing them does to others is known, and is held back until
# the script imports them. tests/sandbox/guest/test_shared_libraries.py checks that.
SHARED = frozenset(
    """
    IPython PIL _cffi_backend _duckdb _plotly_utils _polars_runtime_32 _yaml anyio asttokens babel branca bs4 certifi
    cffi chardet charset_normalizer click cloudpickle contourpy cryptography cv2 cycler dateutil defusedxml docx
    duckdb et_xmlfile executing fastexcel folium fontTools formulaic fpdf fsspec geographiclib geopy h11 holidays
    html5lib httpcore httpx idna interface_meta jinja2 joblib kiwisolver lxml markdown markupsafe matplotlib
    mpl_toolkits mpmath narwhals networkx nltk numexpr numpy numpy_financial openpyxl packaging pandas patsy pdf2image
    pdfminer pdfplumber plotly polars pptx prompt_toolkit pure_eval pyarrow pygments pylab pyparsing pypdf pypdfium2
    pypdfium2_raw pyreadstat python_calamine pytz pyxlsb qrcode rapidfuzz reachbox_guest regex reportlab requests
    scipy seaborn six sklearn soupsieve sqlalchemy squarify stack_data statsmodels sympy tabulate textblob
    threadpoolctl tqdm traitlets typing_extensions tzdata urllib3 wcwidth webencodings wordcloud wrapt xgboost xlrd
    xlsxwriter xyzservices yaml zstandard
    """.split()  # noqa: SIM905
) | frozenset(sys.stdlib_module_names)
_NEVER = ("pandas.core.arrays.arrow.extension_types",)  # it changes what pyarrow makes of a file
_OF_SESSIONS = {"reachbox_guest.cells", "reachbox_guest.jupyter.loading", "reachbox_guest.transfer"}
_OF_INTERACTION = {"reachbox_guest.interactive.loop", "reachbox_guest.interactive.cell"}
_REMEMBERED = 4 * KIB


@dataclass(frozen=True)
class Needs:
    topics: frozenset[str] = frozenset()
    modules: frozenset[str] = frozenset()
    own: frozenset[str] = frozenset()  # the packages among them that are not shared


NOTHING = Needs()


class Modules:
    """The environment's modules that a template may load."""

    def __init__(self, listed: Collection[str] | None = None) -> None:
        """With no list, only topics are found."""
        self._listed = None if listed is None else {*listed}.difference(_NEVER)
        self._named: set[str] = set()  # packages that are not shared, but that the operator has named
        self._remembered = functools.lru_cache(256)(self._scan)

    def needs(self, source: bytes) -> Needs:
        return self._remembered(source) if len(source) < _REMEMBERED else self._scan(source)

    def named(self, entry: str) -> Needs:
        """``entry`` is a preset, or modules between commas."""
        if entry in PRESETS:
            return self.needs(PRESETS[entry].encode())
        names = entry.replace(",", " ").split()
        for name in names or [entry]:
            if name not in self._listed if self._listed is not None else not name.replace(".", "_").isidentifier():
                raise BadRequest(
                    f"cannot preload {name!r}; name a module of the sandbox as a script imports it "
                    f"(sklearn.ensemble, PIL), or one of {', '.join(PRESETS)}"
                )
        self._named |= {*map(_package, names)} - SHARED
        self._remembered.cache_clear()
        return self._scan("".join(f"import {name}\n" for name in names).encode())

    def loadable(self, names: Iterable[str], own: frozenset[str]) -> set[str]:
        listed = self._listed or ()
        return {name for name in names if name in listed and (_package(name) in SHARED or _package(name) in own)}

    def _scan(self, source: bytes) -> Needs:
        imported = source_scan.imports(source)
        if self._listed is None:
            names = {each[0] for each in imported}
        else:
            names = {next(filter(self._listed.__contains__, each), "") for each in imported}
        found = _with_what_they_need(filter(None, map(_topic_of, names)))
        for name, topic in topics.table().items():
            # A word such as `.plot(` counts only beside the library that it belongs to.
            if any(word.encode() in source for word in topic.words) and found.issuperset(_marked(topic.needs[:1])):
                found |= _with_what_they_need([name])
        own = frozenset(self._named.intersection(map(_package, names)))
        return Needs(frozenset(found), frozenset(self.loadable(names, own)), own)


def for_session(needs: Needs) -> Needs:
    """The preset for a first cell. A session keeps its template in memory for long, so all share these few.

    Nor does it get the wide one, since a later cell may change what one of its many libraries read as it loaded.
    """
    if needs == NOTHING:
        return needs
    preset = next((name for name, signs in _SIGNS.items() if needs.topics.intersection(_marked(signs))), "standard")
    return with_snapshots(_preset_topics(preset))


def for_interaction(needs: Needs) -> Needs:
    """As for a session, and the guest's modules for an interactive one."""
    needs = for_session(needs)
    return needs if needs == NOTHING else replace(needs, modules=needs.modules | _OF_INTERACTION)


def with_snapshots(needs: Needs) -> Needs:
    """Also the guest's modules for cells and snapshots, if it has a template in any case."""
    return needs if needs == NOTHING else replace(needs, modules=needs.modules | _OF_SESSIONS)


@functools.cache
def _preset_topics(preset: str) -> Needs:
    return Modules().needs(f"{PRESETS['standard']}\n{PRESETS[preset]}".encode())


@functools.cache
def _triggers() -> dict[str, str]:
    return {module: name for name, topic in topics.table().items() for module in topic.imports}


def _topic_of(module: str) -> str | None:
    while module and module not in _triggers():
        module = module.rpartition(".")[0]
    return _triggers().get(module)


def _with_what_they_need(names: Iterable[str]) -> set[str]:
    return {each for name in names for each in (name, *_with_what_they_need(_marked(topics.table()[name].needs)))}


def _marked(names: Iterable[str]) -> list[str]:
    return [topics.MARK + name for name in names]


def _package(module: str) -> str:
    return module.partition(".")[0]
