"""Places linked boxes of any size from left to right.

fast-sugiyama chooses each box's column and its order there, but treats the boxes as points. This
module makes room for their sizes, and draws the links.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

from fast_sugiyama import from_edges

Link = tuple[str, str]
Point = tuple[float, float]

_COLUMN_GAP = 48
_ROW_GAP = 18
_ROW = 72
_MOST_STRETCH = 1.5
# The best ranking takes seconds for a thousand boxes, and a link costs a point in every column
# that it crosses. So past this size the ranking is the quick one, and long links go straight.
_LARGE = 150
_LONGEST_ROUTED = 8


class Size(NamedTuple):
    width: float
    height: float


@dataclass
class Layout:
    width: float = 0
    height: float = 0
    corners: dict[str, Point] = field(default_factory=dict)
    paths: dict[Link, str] = field(default_factory=dict)


def arrange(sizes: Mapping[str, Size], links: Sequence[Link]) -> Layout:
    layout, bends, columns = Layout(), dict[Link, list[Point]](), dict[str, list[Point]]()
    is_large = len(sizes) > _LARGE
    routed = _short_links(links) if is_large else links
    names = list(dict.fromkeys(end for link in routed for end in link))
    numbers = {name: number for number, name in enumerate(names)}
    parts: Sequence[Any] = routed and from_edges(
        [(numbers[source], numbers[target]) for source, target in routed],
        vertex_spacing=_ROW,
        dummy_vertices=True,
        dummy_size=0.3,
        ranking_type="up" if is_large else "minimize",
        transpose=not is_large,
    )
    for points, _, _, steps in sorted(parts, key=lambda part: min(part[0])[0]):
        crossings = _place(layout, points, names, sizes)
        bends.update(_bends(steps, names, crossings))
        columns |= {names[n]: across for n, across in crossings.items() if n < len(names)}
    _place_unlinked(layout, {name: size for name, size in sizes.items() if name not in numbers})
    for source, target in links:
        (x, y), (width, height) = layout.corners[source], sizes[source]
        end = layout.corners[target][0], layout.corners[target][1] + sizes[target].height / 2
        # A link bends only between columns, so that it never passes behind a wider box.
        out = columns.get(source, [])[1:]
        points = [(x + width, y + height / 2), *out, *bends.get((source, target), ()), end]
        layout.paths[source, target] = _path(points)
    return layout


def _short_links(links: Sequence[Link]) -> list[Link]:
    after, unmet = defaultdict(list), Counter(target for _, target in links)
    for source, target in links:
        after[source].append(target)
    depth = Counter[str]()
    ready = [source for source in after if not unmet[source]]
    for source in ready:
        for target in after[source]:
            depth[target] = max(depth[target], depth[source] + 1)
            unmet[target] -= 1
            ready += [] if unmet[target] else [target]
    return [(a, b) for a, b in links if depth[b] - depth[a] <= _LONGEST_ROUTED]


def _place(
    layout: Layout, points: Sequence[tuple[int, Point]], names: list[str], sizes: Mapping[str, Size]
) -> dict[int, list[Point]]:
    """Add a connected part below the others. Gives where each point meets its column's sides."""

    def size_of(number: int) -> Size:
        return sizes[names[number]] if number < len(names) else Size(0, 0)

    columns = defaultdict(list)
    for number, (across, rank) in points:
        columns[-rank].append((across, number))
    # Straight links can spread a dense graph over many times the room that its boxes need.
    needed = max(sum(size_of(n).height + _ROW_GAP for _, n in each) for each in columns.values())
    offsets = [across for _, (across, _) in points]
    squeeze = min(1, _MOST_STRETCH * needed / (max(offsets) - min(offsets) or 1))
    placed, left = [], 0.0
    for _, column in sorted(columns.items()):
        wanted, members = zip(*sorted(column), strict=True)
        width = max(size_of(number).width for number in members)
        heights = [size_of(number).height + _ROW_GAP for number in members]
        middles = _spread([squeeze * each for each in wanted], heights)
        placed += [(n, left, width, y) for n, y in zip(members, middles, strict=True)]
        left += width + _COLUMN_GAP
    shift = _next_top(layout) - min(y - size_of(n).height / 2 for n, _, _, y in placed)
    crossings = {}
    for number, x, width, middle in placed:
        y, size = middle + shift, size_of(number)
        if number < len(names):
            layout.corners[names[number]] = x, y - size.height / 2
        crossings[number] = [(x, y), (x + width, y)]
        layout.height = max(layout.height, y + size.height / 2)
    layout.width = max(layout.width, left - _COLUMN_GAP)
    return crossings


def _spread(wanted: Sequence[float], heights: Sequence[float]) -> list[float]:
    """The nearest middles at which nothing overlaps. Boxes that touch move together."""
    offsets, top = [], 0.0
    for height in heights:
        offsets.append(top + height / 2)
        top += height
    clusters: list[tuple[float, int]] = []
    for middle, offset in zip(wanted, offsets, strict=True):
        total, count = middle - offset, 1
        while clusters and clusters[-1][0] / clusters[-1][1] > total / count:
            more, others = clusters.pop()
            total, count = total + more, count + others
        clusters.append((total, count))
    shifts = [total / count for total, count in clusters for _ in range(count)]
    return [shift + offset for shift, offset in zip(shifts, offsets, strict=True)]


def _bends(
    steps: Sequence[tuple[int, int]], names: list[str], crossings: Mapping[int, list[Point]]
) -> Iterator[tuple[Link, list[Point]]]:
    onward = {source: target for source, target in steps if source >= len(names)}
    for source, target in steps:
        if source < len(names):
            bends = []
            while target >= len(names):
                bends += crossings[target]
                target = onward[target]
            yield (names[source], names[target]), bends


def _place_unlinked(layout: Layout, sizes: Mapping[str, Size]) -> None:
    """Boxes with no links go in rows below the rest."""
    area = sum((width + _ROW_GAP) * (height + _ROW_GAP) for width, height in sizes.values())
    room, x, y = max(layout.width, math.sqrt(2 * area)), 0.0, _next_top(layout)
    for name, (width, height) in sizes.items():
        if x and x + width > room:
            x, y = 0, layout.height + _ROW_GAP
        layout.corners[name] = x, y
        layout.width, layout.height = max(layout.width, x + width), max(layout.height, y + height)
        x += width + _ROW_GAP


def _next_top(layout: Layout) -> float:
    return layout.height and layout.height + 2 * _ROW_GAP


def _path(points: Sequence[Point]) -> str:
    path = "M{:.0f} {:.0f}".format(*points[0])
    for (x, y), (to_x, to_y) in pairwise(points):
        pull = (to_x - x) / 2 if to_x >= x else 2 * _COLUMN_GAP
        if to_y != y:
            path += f"C{x + pull:.0f} {y:.0f} {to_x - pull:.0f} {to_y:.0f} {to_x:.0f} {to_y:.0f}"
        elif to_x != x:
            path += f"H{to_x:.0f}"
    return path
