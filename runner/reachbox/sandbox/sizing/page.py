"""A sizing as one HTML file, with its plots drawn in SVG and nothing loaded from elsewhere."""

from collections.abc import Iterable, Sequence
from html import escape
from itertools import pairwise

from reachbox.sandbox.result import Sample
from reachbox.sandbox.sizing import report
from reachbox.sandbox.sizing.search import Sizing
from reachbox.units import MIB

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; max-width: 60rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse } th, td { padding: .25rem 1.2rem .25rem 0; text-align: left }
tr { border-bottom: 1px solid #e3e7ee } th, figcaption, .note { color: #5b6675; font-weight: 500 }
pre { background: #f3f5f9; padding: 1rem; border-radius: 6px }
.plots { display: grid; grid-template-columns: repeat(auto-fit, minmax(24rem, 1fr)); gap: 1.5rem } figure { margin: 0 }
svg text { font-size: 11px; fill: #5b6675 } svg line { stroke: #e3e7ee } svg line.limit { stroke: #c2410c }
svg polyline { fill: none; stroke: #2563eb; stroke-width: 2; stroke-linejoin: round }
"""
_WIDTH, _HEIGHT, _LEFT, _TOP = 380, 140, 44, 10

Points = Sequence[tuple[float, float]]


def render(title: str, sizing: Sizing) -> str:
    parts = [
        f"<h1>{escape(title)}</h1><p class=note>{escape(report.heading(sizing))}</p>",
        _table(None, report.measurements(sizing)),
        f"<h2>Limits</h2><p>{escape(report.verdict(sizing))}</p>",
        f"<pre>{escape(report.settings_block(sizing))}</pre>" * bool(sizing.recommended),
        "<h2>Use over time</h2><p class=note>The run that took most memory. A red line is the recommended limit.</p>",
        f"<div class=plots>{''.join(_plots(sizing))}</div>",
    ]
    for name, trials in (("Proof", sizing.proofs), ("Sweep", sizing.sweep)):
        if trials:
            parts += [f"<h2>{name}</h2>", _table(report.TRIAL_COLUMNS, map(report.trial_row, trials))]
    head = "<meta charset=utf-8><meta name=viewport content='width=device-width'>"
    return f"<!doctype html><html lang=en>{head}<title>{escape(title)}</title><style>{_STYLE}</style>{''.join(parts)}"


def _table(columns: Sequence[str] | None, rows: Iterable[Sequence[str]]) -> str:
    def row(tag: str, cells: Sequence[str]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"

    return f"<table>{row('th', columns) if columns else ''}{''.join(row('td', cells) for cells in rows)}</table>"


def _plots(sizing: Sizing) -> list[str]:
    samples, limits = sizing.measured.samples, sizing.recommended
    memory = [(sample.at_ms, sample.memory_bytes / MIB) for sample in samples]
    files = [(sample.at_ms, (sample.work_bytes + sample.tmp_bytes) / MIB) for sample in samples]
    return [
        _plot("Memory, MiB", memory, int(limits.memory) / MIB if limits else None),
        _plot("CPUs in use", _cpus(samples), limits.cpus if limits else None),
        _plot("Processes and threads", [(s.at_ms, s.pids) for s in samples], limits.pids if limits else None),
        _plot("Files in /work and /tmp, MiB", files, None),
    ]


def _cpus(samples: Sequence[Sample]) -> Points:
    """Over a few samples at a time, since the kernel counts CPU time in ticks."""
    spaced = [*samples[: -1 : max(len(samples) // 40, 1)], *samples[-1:]]
    rates = [(b.at_ms, (b.cpu_ms - a.cpu_ms) / max(b.at_ms - a.at_ms, 4)) for a, b in pairwise(spaced)]
    return [(0, rates[0][1]), *rates] if rates else []


def _plot(caption: str, points: Points, limit: float | None) -> str:
    span = max((x for x, _ in points), default=0) or 1
    top = max([limit or 0, *(y for _, y in points)]) * 1.1 or 1

    def y_of(value: float) -> float:
        return round(_TOP + _HEIGHT * (1 - value / top), 1)

    def rule(value: float, kind: str = "") -> str:
        return f"<line class='{kind}' x1={_LEFT} x2={_LEFT + _WIDTH} y1={y_of(value)} y2={y_of(value)} />"

    marks = [
        f"{rule(value)}<text x={_LEFT - 6} y={y_of(value) + 4} text-anchor=end>{float(f'{value:.3g}'):g}</text>"
        for value in (0, top / 2.2, top / 1.1)
    ]
    marks.append(f"<text x={_LEFT + _WIDTH} y={_TOP + _HEIGHT + 16} text-anchor=end>{span:,.0f} ms</text>")
    line = " ".join(f"{_LEFT + _WIDTH * x / span:.1f},{y_of(y)}" for x, y in points)
    drawing = f"{''.join(marks)}{rule(limit, 'limit') if limit else ''}<polyline points='{line}' />"
    box = f"0 0 {_LEFT + _WIDTH + 4} {_TOP + _HEIGHT + 22}"
    return f"<figure><figcaption>{caption}</figcaption><svg viewBox='{box}' role=img>{drawing}</svg></figure>"
