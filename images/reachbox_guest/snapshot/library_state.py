"""Carries what libraries keep for the whole interpreter: random state, options and registries.

Each function here reads some of it, and gives the calls that will set it again.
"""

import abc
import copyreg
import os
import re
import sys
from collections.abc import Callable, Iterator
from functools import partial
from operator import attrgetter
from typing import Any

from reachbox_guest import layout
from reachbox_guest.snapshot.modules import imported, look_up
from reachbox_guest.snapshot.reducers.definitions import virtual_subclasses

Calls = Iterator[Callable[[], object]]

FILTERS = "the warning filters"
_NOT_CARRIED_RC = ("backend", "backend_fallback", "interactive")


def settings() -> Iterator[tuple[str, Calls]]:
    """Each has a name for the report. It is read as its calls are taken."""
    for label, name, read in _SETTINGS:
        package, _, attribute = name.partition(".")
        if module := sys.modules.get(name) or getattr(sys.modules.get(package), "__dict__", {}).get(attribute):
            yield label, read(module)


def _call(module: Any, path: str, /, *arguments: Any, **options: Any) -> Callable[[], object]:
    return partial(_run, module, path, arguments, options)


def _run(module: Any, path: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
    look_up(module.__name__, path)(*arguments, **options)


def _pair(getter: str, setter: str) -> Callable[[Any], Calls]:
    def read(module: Any) -> Calls:
        yield _call(module, setter, attrgetter(getter)(module)())

    return read


def _numpy_random(random: Any) -> Calls:
    yield _call(random, "set_bit_generator", random.get_bit_generator())
    yield _call(random, "set_state", random.get_state(legacy=False))


def _numpy(numpy: Any) -> Calls:
    options = {name: value for name, value in numpy.get_printoptions().items() if name != "override_repr" or value}
    yield _call(numpy, "set_printoptions", **options)
    yield _call(numpy, "seterr", **numpy.geterr())


def _pandas(pandas: Any) -> Calls:
    config = pandas._config.config
    for key, option in config._registered_options.items():
        group, name = config._get_root(key)
        if group[name] is not option.defval:
            yield _call(pandas, "set_option", key, group[name])
    for kind in (pandas.DataFrame, pandas.Series, pandas.Index):
        for name in kind._accessors:
            accessor = getattr(vars(kind).get(name), "_accessor", None)
            if accessor and not accessor.__module__.startswith("pandas."):
                yield partial(_register_accessor, kind.__name__.lower(), name, accessor)
    if "progress_apply" in vars(pandas.DataFrame) and (tqdm := sys.modules.get("tqdm")):
        yield _call(tqdm, "tqdm.pandas")


def _register_accessor(kind: str, name: str, accessor: type) -> None:
    look_up("pandas.api.extensions", f"register_{kind}_accessor")(name)(accessor)


def _polars(polars: Any) -> Calls:
    yield _call(polars, "Config.load", polars.Config.save(if_set=True))


def _scikit_learn(sklearn: Any) -> Calls:
    yield _call(sklearn, "set_config", **sklearn.get_config())


def _matplotlib(matplotlib: Any) -> Calls:
    parameters = {name: value for name, value in dict.items(matplotlib.rcParams) if name not in _NOT_CARRIED_RC}
    yield partial(dict.update, matplotlib.rcParams, parameters)
    registry, seaborns = matplotlib.colormaps, sys.modules.get("seaborn.cm")  # which registers its own again
    added = [name for name in registry._cmaps.keys() - set(registry._builtin_cmaps) if not hasattr(seaborns, name)]
    yield _call(matplotlib, "colormaps._cmaps.update", {name: registry._cmaps[name] for name in added})
    colors = matplotlib.colors.get_named_colors_mapping()
    for letter in "bgrcmyk":  # seaborn's themes change them
        yield _call(matplotlib.colors, "_colors_full_map.__setitem__", letter, colors[letter])


def _matplotlib_fonts(fonts: Any) -> Calls:
    for path in dict.fromkeys(str(font.fname) for font in fonts.fontManager.ttflist):
        if not path.startswith((layout.ENVIRONMENT, "/usr/")):
            yield partial(_add_font, os.path.abspath(path))


def _add_font(path: str) -> None:
    fonts = imported("matplotlib.font_manager").fontManager
    if os.path.exists(path) and all(font.fname != path for font in fonts.ttflist):
        fonts.addfont(path)


def _plotly(module: Any) -> Calls:
    for name, template in module.templates._templates.items():
        if template is not module.Lazy and name not in type(module.templates)()._templates:
            yield _call(module, "templates.__setitem__", name, template)


def _reportlab_fonts(metrics: Any) -> Calls:
    """Not those named by their paths, which the guest registers as it needs them."""
    for name, font in metrics._fonts.items():
        if type(font).__name__ == "UnicodeCIDFont":
            yield partial(_register_font, type(font), name)
        elif type(font).__name__ == "TTFont" and name != (path := str(font.face.filename)) and os.path.isfile(path):
            index = int(font.face.subfontNameX[1:] or 0)
            yield partial(_register_font, type(font), name, os.path.abspath(path), subfontIndex=index)
    families = imported("reportlab.lib.fonts")
    for table in ("_tt2ps_map", "_ps2tt_map"):
        yield _call(families, f"{table}.update", getattr(families, table))


def _register_font(kind: type, *arguments: str, **options: int) -> None:
    imported("reportlab.pdfbase.pdfmetrics").registerFont(kind(*arguments, **options))


def _sqlite(sqlite: Any) -> Calls:
    for table in ("adapters", "converters"):
        if added := {key: function for key, function in getattr(sqlite, table).items() if _is_sessions(function)}:
            yield _call(sqlite, f"{table}.update", added)


def _calendar(calendar: Any) -> Calls:
    if day := calendar.firstweekday():
        yield _call(calendar, "setfirstweekday", day)


def _signals(signal: Any) -> Calls:
    for number in range(1, 32):
        if _is_sessions(handler := signal.getsignal(number)):
            yield _call(signal, "signal", number, handler)


def _logging(logging: Any) -> Calls:
    if level := logging.root.manager.disable:
        yield _call(logging, "disable", level)
    for logger in (logging.root, *logging.root.manager.loggerDict.values()):
        if isinstance(logger, logging.Logger):
            handlers = [handler for handler in logger.handlers if type(handler) is not logging.NullHandler]
            usual = logging.WARNING if logger is logging.root else logging.NOTSET
            if handlers or logger.filters or logger.level != usual or logger.disabled or not logger.propagate:
                attributes = {name: vars(logger)[name] for name in ("handlers", "filters", "propagate", "disabled")}
                yield partial(_set_logger, logger, logger.level, attributes)


def _set_logger(logger: Any, level: int, attributes: dict[str, Any]) -> None:
    vars(logger).update(attributes)
    logger.setLevel(level)


def _csv(csv: Any) -> Calls:
    yield _call(csv, "field_size_limit", csv.field_size_limit())
    for name in set(csv.list_dialects()) - {"excel", "excel-tab", "unix"}:
        dialect = csv.get_dialect(name)
        options = {option: getattr(dialect, option) for option in dir(dialect) if not option.startswith("_")}
        yield _call(csv, "register_dialect", name, **options)


def _locale(locale: Any) -> Calls:
    yield _call(locale, "setlocale", locale.LC_ALL, locale.setlocale(locale.LC_ALL))


def _registrations(_: Any) -> Calls:
    """Of the session's classes, as in ``Sequence.register(Rows)``."""
    for module in filter(None, map(sys.modules.get, ("_collections_abc", "numbers"))):
        for base in (value for value in vars(module).values() if type(value) is abc.ABCMeta):
            yield from (partial(base.register, kind) for kind in virtual_subclasses(base) if _is_sessions(kind))
    yield from (partial(copyreg.pickle, *pair) for pair in copyreg.dispatch_table.items() if _is_sessions(pair[1]))


def _is_sessions(definition: object) -> bool:
    return getattr(definition, "__module__", None) == "__main__"


def _display(builtins: Any) -> Calls:
    if hasattr(builtins, "display"):
        yield partial(setattr, builtins, "display", builtins.display)


def _warnings(warnings: Any) -> Calls:
    yield partial(_set_filters, [tuple(map(_uncompiled, rule)) for rule in warnings.filters])


def _uncompiled(part: Any) -> Any:
    return (part.pattern, part.flags) if isinstance(part, re.Pattern) else part


def _set_filters(rules: list[tuple[Any, ...]]) -> None:
    """Libraries have added most of them again, and compiling their patterns would take as long as all the rest."""
    warnings = imported("warnings")
    known = {tuple(map(_uncompiled, rule)): rule for rule in warnings.filters}
    warnings.resetwarnings()
    for rule in rules:
        compiled = (re.compile(*part) if at in (1, 3) and type(part) is tuple else part for at, part in enumerate(rule))
        warnings.filters.append(known.get(rule) or tuple(compiled))


# A name for the report, a module, and what reads its state. They are set in this order, after the variables.
_SETTINGS: list[tuple[str, str, Callable[[Any], Calls]]] = [
    ("the function display", "builtins", _display),
    ("the registered classes", "builtins", _registrations),
    ("NumPy's options", "numpy", _numpy),
    ("pandas' options", "pandas", _pandas),
    ("polars' options", "polars", _polars),
    ("scikit-learn's options", "sklearn", _scikit_learn),
    ("matplotlib's rcParams", "matplotlib", _matplotlib),
    ("matplotlib's fonts", "matplotlib.font_manager", _matplotlib_fonts),
    ("plotly's templates", "plotly.io._templates", _plotly),
    ("reportlab's fonts", "reportlab.pdfbase.pdfmetrics", _reportlab_fonts),
    ("sqlite3's adapters", "sqlite3", _sqlite),
    ("the signal handlers", "signal", _signals),
    ("the first day of the week", "calendar", _calendar),
    ("decimal's context", "decimal", _pair("getcontext", "setcontext")),
    ("logging's settings", "logging", _logging),
    ("csv's settings", "_csv", _csv),
    ("the locale", "_locale", _locale),
    ("random's state", "random", _pair("getstate", "setstate")),
    ("NumPy's random state", "numpy.random", _numpy_random),
    ("sympy's random state", "sympy.core.random", _pair("rng.getstate", "rng.setstate")),
    ("PyTorch's random state", "torch", _pair("get_rng_state", "set_rng_state")),
    ("the limit on recursion", "sys", _pair("getrecursionlimit", "setrecursionlimit")),
    ("the limit on digits", "sys", _pair("get_int_max_str_digits", "set_int_max_str_digits")),
    (FILTERS, "warnings", _warnings),
]
