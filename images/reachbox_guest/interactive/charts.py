"""What a matplotlib figure plots, as data: its lines, points, bars, wedges or boxes, with their labels."""

import datetime
import re
import sys
from typing import Any

Chart = dict[str, Any]

_MAX_POINTS = 100_000
_UNIT = re.compile(r"\s\(([^()]*)\)|\[([^\[\]]*)\]")


def chart_of(figure: Any) -> Chart | None:
    charts = [_of_axes(axes) for axes in figure.get_axes() if axes.get_label() != "<colorbar>"]
    if len(charts) > 1:
        return {"type": "superchart", "title": figure.get_suptitle() or None, "elements": charts}
    return charts[0] if charts else None


def _of_axes(axes: Any) -> Chart:
    """One that mixes kinds is of no known type, since a part of its data would pass for the whole."""
    chart: Chart = {"type": "unknown", "title": axes.get_title() or None, "elements": []}
    lines = [line for line in axes.get_lines() if len(line.get_xydata())]
    plotted = [line for line in lines if line.get_transform() is axes.transData]  # and no rule across the axes
    bars = [each for each in axes.containers if type(each).__name__ == "BarContainer"]
    points = [each for each in axes.collections if type(each).__name__ == "PathCollection"]
    size = sum(len(line.get_xydata()) for line in lines) + sum(len(each.get_offsets()) for each in points)
    if size > _MAX_POINTS or axes.name != "rectilinear" or axes.images:
        return chart
    if axes.patches and all(type(patch).__name__ in ("Wedge", "Shadow") for patch in axes.patches):
        return chart | {"type": "pie", "elements": [*map(_wedge, (p for p in axes.patches if hasattr(p, "theta1")))]}
    if boxes := _boxes(axes, plotted):
        return chart | _labels(axes) | {"type": "box_and_whisker", "elements": boxes}
    if bars and not points and all(_is_error_bar(line) for line in plotted):
        return chart | _bars(axes, bars)
    if plotted and not (bars or points):
        return chart | _point_chart(axes, "line", [(line, line.get_xydata()) for line in plotted], "Line")
    if points and not (bars or plotted):
        return chart | _point_chart(axes, "scatter", [(each, each.get_offsets()) for each in points], "Group")
    return chart


def _is_error_bar(line: Any) -> bool:
    return (
        len({*line.get_xydata()[:, 0]}) == 1 or len({*line.get_xydata()[:, 1]}) == 1 or line.get_linestyle() == "None"
    )


def _labels(axes: Any, swapped: bool = False) -> Chart:
    labels: Chart = {}
    for name, text in zip("yx" if swapped else "xy", (axes.get_xlabel(), axes.get_ylabel()), strict=True):
        unit = _UNIT.search(text)
        labels |= {f"{name}_label": text or None, f"{name}_unit": unit and (unit[1] or unit[2])}
    return labels


def _name(artist: Any, otherwise: str) -> str:
    label = artist.get_label()
    return otherwise if not label or label.startswith("_") else str(label)


def _point_chart(axes: Any, kind: str, series: list[tuple[Any, Any]], unnamed: str) -> Chart:
    chart = _labels(axes) | {"type": kind}
    for name, axis in (("x", axes.xaxis), ("y", axes.yaxis)):
        scale = _scale(axis)
        chart[f"{name}_scale"], chart[f"{name}_ticks"] = scale, _values(axis, axis.get_ticklocs(), names=False)
        chart[f"{name}_tick_labels"] = [label.get_text() for label in axis.get_ticklabels()]
    chart["elements"] = [
        {
            "label": _name(artist, f"{unnamed} {number}"),
            "points": [*zip(_values(axes.xaxis, data[:, 0]), _values(axes.yaxis, data[:, 1]), strict=True)],
        }
        for number, (artist, data) in enumerate(series)
    ]
    return chart


def _converter(axis: Any) -> str:
    return type(axis.get_converter() if hasattr(axis, "get_converter") else axis.converter).__name__


def _scale(axis: Any) -> str:
    converter = _converter(axis)
    if "Date" in converter or "Period" in converter:
        return "datetime"
    return "categorical" if "Category" in converter else str(axis.get_scale())


def _values(axis: Any, numbers: Any, names: bool = True) -> list[Any]:
    """As the code gave them: times and categories are text."""
    plain, converter = numbers.tolist() if hasattr(numbers, "tolist") else [*numbers], _converter(axis)
    if "Period" in converter and hasattr(axis.axes, "freq"):  # pandas counts periods along the axis
        period, frequency = sys.modules["pandas"].Period, axis.axes.freq
        return [period(ordinal=int(each), freq=frequency).start_time.isoformat() for each in plain]
    if "Date" in converter:
        epoch = datetime.datetime.fromisoformat(sys.modules["matplotlib.dates"].get_epoch())
        days = (
            None if each is None or each != each else datetime.timedelta(seconds=round(each * 86400, 5))
            for each in plain
        )
        return [None if each is None else (epoch + each).isoformat() for each in days]
    if "Category" in converter and names:
        categories = {place: name for name, place in axis.units._mapping.items()}
        return [categories.get(each, each) for each in plain]
    return plain


def _tick_label(axis: Any, place: float, near: float) -> str:
    """Of the tick that is at most ``near`` from there, or else the place as a number."""
    ticks = zip(axis.get_ticklocs(), axis.get_ticklabels(), strict=False)
    distance, text = min(((abs(at - place), label.get_text()) for at, label in ticks), default=(near + 1, ""))
    is_fixed = type(axis.get_major_locator()).__name__ == "FixedLocator"
    is_named = is_fixed or _scale(axis) == "categorical" or "Period" in _converter(axis)
    if is_named and distance <= near:
        return str(text)
    (value,) = _values(axis, [place])
    return value if isinstance(value, str) else f"{value:.10g}"


def _bars(axes: Any, containers: list[Any]) -> Chart:
    """The x axis is the one with the bars' names, also if they lie on their side."""
    lying = containers[0].orientation == "horizontal"
    elements = []
    for number, container in enumerate(containers):
        for bar in container:
            start, across = (bar.get_y(), bar.get_height()) if lying else (bar.get_x(), bar.get_width())
            label = _tick_label(axes.yaxis if lying else axes.xaxis, float(start + across / 2), 0.5)
            value = float(bar.get_width() if lying else bar.get_height())
            elements.append({"label": label, "value": value, "group": _name(container, f"Group {number}")})
    return _labels(axes, swapped=lying) | {"type": "bar", "elements": elements}


def _wedge(wedge: Any) -> Chart:
    return {"label": wedge.get_label(), "angle": float(abs(wedge.theta2 - wedge.theta1)), "radius": float(wedge.r)}


def _boxes(axes: Any, lines: list[Any]) -> list[Chart]:
    """A box plot leaves only lines: for each box its outline or a patch, two whiskers, two caps, a median, outliers."""
    shapes = [line.get_xydata() for line in lines if line.get_linestyle() != "None"]
    outlines = [shape for shape in shapes if len(shape) == 5 and (shape[0] == shape[-1]).all()]
    outlines += [patch.get_path().vertices for patch in axes.patches if type(patch).__name__ == "PathPatch"]
    strokes = [shape for shape in shapes if len(shape) == 2]
    if not outlines or len(strokes) != 5 * len(outlines):
        return []
    along = int(strokes[0][0][0] == strokes[0][1][0] and strokes[2][0][1] == strokes[2][1][1])  # the values' axis
    marks = [line for line in lines if line.get_linestyle() == "None" and line.get_marker() not in ("^", "None", "")]
    boxes = []
    for at in range(0, len(strokes), 5):
        low, high, _, _, median = strokes[at : at + 5]
        place = float(low[0][1 - along])
        outliers = [float(p[along]) for line in marks for p in line.get_xydata() if abs(p[1 - along] - place) < 1e-9]
        numbers = map(float, (low[1][along], low[0][along], median[0][along], high[0][along], high[1][along]))
        box = dict(zip(("min", "first_quartile", "median", "third_quartile", "max"), numbers, strict=True))
        label = _tick_label(axes.xaxis if along else axes.yaxis, place, 0.5)
        boxes.append({"label": label, **box, "outliers": outliers})
    return boxes
