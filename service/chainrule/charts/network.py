"""A drawing of a network, from its input at the top to its output. Branches stand side by side."""

import math
from typing import NamedTuple

import numpy as np
from markupsafe import Markup

from chainrule.charts import svg
from chainrule.engine.graph import Graph, Node
from chainrule.engine.graph.network import Network
from chainrule.engine.layers import Dense

_LEFT, _SPAN, _ROW = 138, 240, 58
_MOST_UNITS = 10
_MOST_BRANCHES = 20
_MOST_ROWS = 80


class _Place(NamedTuple):
    x: float
    y: float
    width: float
    # Where a flat layer's first units go. A layer of any other shape is drawn as a block.
    units: list[float]


def network_chart(network: Network) -> Markup:
    graph = network.graph
    rows = _rows(graph)[:_MOST_ROWS]
    places: dict[str, _Place] = {}
    edges, marks = [], []
    for depth, row in enumerate(rows):
        y, shown = 24.0 + _ROW * depth, row[:_MOST_BRANCHES]
        marks += _labels(graph, row, y)
        for column, node in enumerate(shown):
            place = places[node.name] = _place(graph.shapes[node.name], column, len(shown), y)
            marks.append(_layer(graph, node, place))
            weights = network.weights[node.layer.name] if isinstance(node.layer, Dense) else {}
            for source in filter(places.__contains__, (graph.makers[n].name for n in node.inputs)):
                edges += _connections(weights.get("kernel"), places[source], place)
    height = _ROW * len(rows)
    if hidden := len(graph.nodes) - len(places):
        marks.append(svg.note(_LEFT + _SPAN / 2, height + 6, f"and {hidden} more layers"))
        height += 20
    return svg.document("The network", height, [*edges, *marks])


def _rows(graph: Graph) -> list[list[Node]]:
    """Each layer goes one row below the deepest of its inputs."""
    depths: dict[str, int] = {}
    rows: dict[int, list[Node]] = {}
    for node in graph.nodes:
        depth = max((depths[name] + 1 for name in node.inputs), default=0)
        depths |= dict.fromkeys(node.outputs, depth)
        rows.setdefault(depth, []).append(node)
    return list(rows.values())


def _place(shape: tuple[int | None, ...], column: int, columns: int, y: float) -> _Place:
    width = _SPAN / columns
    x = _LEFT + width * (column + 0.5)
    spacing = 22 if columns == 1 else 13
    count = min(shape[0] or 0, _MOST_UNITS, int(width / spacing)) if len(shape) == 1 else 0
    return _Place(x, y, width, [x + (i - (count - 1) / 2) * spacing for i in range(count)])


def _connections(kernel: np.ndarray | None, source: _Place, target: _Place) -> list[Markup]:
    def edge(start: float, end: float, ink: str, strength: float) -> Markup:
        ends = {"x1": start, "y1": source.y + 5, "x2": end, "y2": target.y - 5}
        return svg.element("line", **ends, stroke=ink, opacity=f"{0.12 + 0.75 * strength:.2f}")

    if target.y - source.y > _ROW:
        return [_bypass(source, target)]
    if kernel is not None and source.units and target.units:
        shown = kernel[: len(source.units), : len(target.units)]
        largest = float(np.abs(shown).max()) or 1.0
        return [
            edge(source.units[i], target.units[j], svg.colour(int(w < 0)), abs(w) / largest)
            for (i, j), w in np.ndenumerate(shown)
        ]
    is_aligned = source.units and len(source.units) == len(target.units)
    pairs = zip(source.units, target.units, strict=True) if is_aligned else [(source.x, target.x)]
    return [edge(start, end, "currentColor", 0.15) for start, end in pairs]


def _bypass(source: _Place, target: _Place) -> Markup:
    """An arc past the rows in between, for a skip connection."""
    side, top, bottom = _LEFT + _SPAN + 40, source.y + 6, target.y - 6
    path = f"M{source.x:.0f},{top}C{side},{top + 16} {side},{bottom - 16} {target.x:.0f},{bottom}"
    return svg.element("path", d=path, fill="none", stroke="currentColor", opacity="0.3")


def _layer(graph: Graph, node: Node, place: _Place) -> Markup:
    weights = _weight_count(graph, node)
    ink = svg.colour(0) if weights else svg.PALETTE[-1]
    radius, width = 6 if place.width == _SPAN else 5, min(120.0, 0.8 * place.width)
    marks = [svg.element("circle", cx=x, cy=place.y, r=radius, fill=ink) for x in place.units] or [
        svg.element(
            "rect", x=place.x - width / 2, y=place.y - 8, width=width, height=16, rx=5, fill=ink
        )
    ]
    facts = f"{node.layer.name}: {_kind(node)}, gives {_shape(graph, node)}, {weights:,} weights"
    return svg.element("g", svg.tooltip(facts), *marks)


def _labels(graph: Graph, row: list[Node], y: float) -> list[Markup]:
    names = ", ".join(node.layer.name for node in row)
    kinds = ", ".join(dict.fromkeys(map(_kind, row)))
    shapes = ", ".join(dict.fromkeys(_shape(graph, node) for node in row))
    weights = sum(_weight_count(graph, node) for node in row)
    right = svg.WIDTH - 4
    return [
        svg.text(4, y - 2, names if len(row) < 3 else f"{len(row)} branches", 19, font_weight=600),
        svg.note(4, y + 13, kinds, "start", 22),
        svg.text(right, y - 2, shapes, 14, text_anchor="end"),
        svg.note(right, y + 13, f"{weights:,} weights" if weights else "", "end"),
    ]


def _kind(node: Node) -> str:
    kind, activation = node.layer.kind, getattr(node.layer, "activation", None)
    return kind if activation in (None, "linear") else f"{kind} · {activation}"


def _shape(graph: Graph, node: Node) -> str:
    return "×".join(str(size or "?") for size in graph.shapes[node.name])


def _weight_count(graph: Graph, node: Node) -> int:
    return sum(math.prod(spec.shape) for spec in graph.weight_specs[node.layer.name])
