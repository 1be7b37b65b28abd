"""Laying a graph out from top to bottom, for an SVG that needs no script."""

from collections import defaultdict
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from itertools import pairwise
from statistics import fmean
from typing import Any

_HEIGHT, _ROW, _GAP, _MARGIN = 34, 78, 28, 40
_LETTER, _LONGEST_NAME = 8, 40


@dataclass(eq=False)
class Box:
    """A node, or without a name a place that is kept free for a long edge."""

    name: str = ""
    row: int = 0
    x: int = 0
    above: list["Box"] = field(default_factory=list)

    @property
    def label(self) -> str:
        name = self.name.strip("_") if self.is_terminal else self.name
        return name if len(name) <= _LONGEST_NAME else f"…{name[1 - _LONGEST_NAME :]}"

    @property
    def is_terminal(self) -> bool:
        return self.name in ("__start__", "__end__")

    @property
    def width(self) -> int:
        return len(self.label) * _LETTER + 32 if self.name else 0

    @property
    def left(self) -> int:
        return self.x - self.width // 2

    @property
    def top(self) -> int:
        return 8 + self.row * _ROW


def lay_out(graph: dict[str, Any]) -> dict[str, Any]:
    """`graph` is LangGraph's drawing as JSON."""
    boxes = {node["id"]: Box(str(node["id"])) for node in graph["nodes"]}
    links = [(boxes[edge["source"]], boxes[edge["target"]]) for edge in graph["edges"]]
    returning = _returning(list(boxes.values()), links)
    downward = [link[::-1] if link in returning else link for link in links]
    _assign_rows(list(boxes.values()), downward)
    routes = [
        [upper, *(Box(row=row) for row in range(upper.row + 1, lower.row)), lower]
        for upper, lower in downward
    ]
    for upper, lower in (pair for route in routes for pair in pairwise(route)):
        lower.above += [upper] if upper is not lower else []
    everything = list(dict.fromkeys([*boxes.values(), *(box for route in routes for box in route)]))
    width = _assign_columns(everything)
    edges = [
        {"path": _path(route, link in returning), "is_conditional": edge.get("conditional")}
        for edge, link, route in zip(graph["edges"], links, routes, strict=True)
    ]
    height = max((box.top for box in everything), default=0) + _HEIGHT + 8
    return {"boxes": list(boxes.values()), "edges": edges, "width": width, "height": height}


def _returning(boxes: list[Box], links: list[tuple[Box, Box]]) -> set[tuple[Box, Box]]:
    """The edges that close a loop."""
    found, seen = set(), set()

    def visit(box: Box, path: set[Box]) -> None:
        seen.add(box)
        for target in (target for source, target in links if source is box):
            if target in path:
                found.add((box, target))
            elif target not in seen:
                visit(target, path | {target})

    for box in sorted(boxes, key=lambda box: box.name != "__start__"):
        if box not in seen:
            visit(box, {box})
    return found


def _assign_rows(boxes: list[Box], downward: list[tuple[Box, Box]]) -> None:
    uppers = {box: [a for a, b in downward if b is box and a is not box] for box in boxes}
    for box in TopologicalSorter(uppers).static_order():
        box.row = max((upper.row + 1 for upper in uppers[box]), default=0)


def _assign_columns(boxes: list[Box]) -> int:
    """Each row is centred, and ordered by what is above it. Returns the drawing's width."""
    rows = defaultdict(list)
    for box in boxes:
        rows[box.row].append(box)
    widths = {number: sum(box.width + _GAP for box in row) for number, row in rows.items()}
    whole = max(widths.values(), default=0) + 2 * _MARGIN
    for number, row in sorted(rows.items()):
        cursor = (whole - widths[number] + _GAP) // 2
        for box in sorted(row, key=lambda box: fmean([upper.x for upper in box.above] or [0])):
            box.x = cursor + box.width // 2
            cursor += box.width + _GAP
    return whole


def _path(route: list[Box], is_returning: bool) -> str:
    first, last = route[0], route[-1]
    if first is last:
        return f"M{first.left + first.width},{first.top + 8} c34,-14 34,32 0,18"
    # To one side, or it would lie on the edge that runs the other way.
    shift = 18 if is_returning else 0
    points = [(first.x + shift, first.top + _HEIGHT)]
    points += [(box.x, box.top + down) for box in route[1:-1] for down in (0, _HEIGHT)]
    points += [(last.x + shift, last.top)]
    points = points[::-1] if is_returning else points
    curves = [
        f"C{x},{(y + to_y) // 2} {to_x},{(y + to_y) // 2} {to_x},{to_y}"
        for (x, y), (to_x, to_y) in pairwise(points)
    ]
    return f"M{points[0][0]},{points[0][1]} {' '.join(curves)}"
