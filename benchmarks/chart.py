"""Draws the medians as bars, one panel a measure, on a logarithmic scale."""

import math
from html import escape

_PANELS = {
    "chain_ms_per_hop": "ms a hop (less is better)",
    "fan_tasks_per_s": "fan-out, tasks/s (more is better)",
    "react_ms": "ms to first task (less is better)",
    "stream_runs_per_s": "stream, runs/s (more is better)",
}
_LABELS, _PANEL, _BAR, _ROW, _TOP = 210, 240, 170, 24, 44


def draw(rows):
    """`rows` maps each contender's name to its medians."""
    width, height = _LABELS + _PANEL * len(_PANELS), _TOP + _ROW * len(rows) + 30
    parts = [f'<rect width="{width}" height="{height}" fill="#fff"/>']
    for row, name in enumerate(rows):
        parts.append(_text(_LABELS - 12, _TOP + _ROW * row + 13, name, 'text-anchor="end"'))
    for panel, (field, title) in enumerate(_PANELS.items()):
        left = _LABELS + _PANEL * panel
        parts.append(_text(left, _TOP - 16, title, 'font-weight="600"'))
        longest = max(math.log1p(each[field]) for each in rows.values() if field in each)
        for row, (name, each) in enumerate(rows.items()):
            if field not in each:
                continue
            top, value = _TOP + _ROW * row, each[field]
            length = _BAR * math.log1p(value) / longest
            fill = "#0b6bcb" if name.startswith("Headrace") else "#a7b0ba"
            parts += [
                f'<rect x="{left}" y="{top}" width="{length:.0f}" height="17" fill="{fill}"/>',
                _text(left + length + 6, top + 13, f"{value:,.{int(value < 100)}f}"),
            ]
    parts.append(_text(_LABELS, height - 10, "The scale is logarithmic.", 'opacity=".7"'))
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}"'
    style = 'font-family="sans-serif" font-size="13" fill="#1c2430"'
    return "\n".join([f"{opening} {style}>", *parts, "</svg>\n"])


def _text(x, y, words, attributes=""):
    return f'<text x="{x:.0f}" y="{y}" {attributes}>{escape(words)}</text>'
