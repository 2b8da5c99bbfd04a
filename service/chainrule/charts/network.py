"""A drawing of a network, from its input at the top to its output."""

import math

import numpy as np
from markupsafe import Markup

from chainrule.charts import svg
from chainrule.engine.graph import Node
from chainrule.engine.network import Network

_CENTRE, _SPACING, _ROW = 262, 22, 54
_MOST_UNITS = 10
_MOST_LAYERS = 80


def network_chart(network: Network) -> Markup:
    graph = network.graph
    nodes = graph.nodes[:_MOST_LAYERS]
    heights = {node.layer.name: 24.0 + _ROW * row for row, node in enumerate(nodes)}
    units = {node.layer.name: _unit_positions(network, node) for node in nodes}
    edges, layers = [], []
    for node in nodes:
        y = heights[node.layer.name]
        for source in node.inputs:
            if y - heights[source] > _ROW:
                edges.append(_bypass(heights[source], y))
            else:
                edges += _connections(network, node, units[source], units[node.layer.name], y)
        layers.append(_layer(network, node, units[node.layer.name], y))
    height = _ROW * len(nodes)
    if hidden := len(graph.nodes) - len(nodes):
        layers.append(svg.note(_CENTRE, height + 6, f"and {hidden} more layers"))
        height += 20
    return svg.document("The network", height, [*edges, *layers])


def _unit_positions(network: Network, node: Node) -> list[float]:
    """Where a flat layer's first units go. A layer of any other shape is drawn as a block."""
    shape = network.graph.shapes[node.layer.name]
    count = min(shape[0] or 0, _MOST_UNITS) if len(shape) == 1 else 0
    return [_CENTRE + (index - (count - 1) / 2) * _SPACING for index in range(count)]


def _connections(
    network: Network, node: Node, sources: list[float], targets: list[float], y: float
) -> list[Markup]:
    kernel = network.weights.get(node.layer.name, {}).get("kernel")
    if kernel is not None and sources and targets:
        shown = kernel[: len(sources), : len(targets)]
        largest = float(np.abs(shown).max()) or 1.0
        return [
            _edge(sources[i], targets[j], y, svg.colour(int(weight < 0)), abs(weight) / largest)
            for (i, j), weight in np.ndenumerate(shown)
        ]
    aligned = sources and len(sources) == len(targets)
    return [_edge(x, x, y, "currentColor", 0.15) for x in (targets if aligned else [_CENTRE])]


def _edge(source: float, target: float, y: float, ink: str, strength: float) -> Markup:
    return svg.element(
        "line",
        x1=source,
        y1=y - _ROW + 6,
        x2=target,
        y2=y - 6,
        stroke=ink,
        opacity=f"{0.12 + 0.75 * strength:.2f}",
    )


def _bypass(start: float, end: float) -> Markup:
    """An arc past the layers in between, for a branch or a skip connection."""
    bulge = _CENTRE + 90 + 22 * math.log2((end - start) / _ROW)
    path = f"M{_CENTRE},{start + 8:.0f}C{bulge:.0f},{start + 20:.0f} {bulge:.0f},{end - 20:.0f} "
    return svg.element(
        "path",
        d=f"{path}{_CENTRE},{end - 8:.0f}",
        fill="none",
        stroke="currentColor",
        opacity="0.3",
    )


def _layer(network: Network, node: Node, units: list[float], y: float) -> Markup:
    name, config = node.layer.name, node.layer.config()
    shape = network.graph.shapes[name]
    parameters = sum(math.prod(spec.shape) for spec in network.graph.weight_specs[name])
    ink = svg.colour(0) if parameters else svg.PALETTE[-1]
    marks = [svg.element("circle", cx=x, cy=y, r=6, fill=ink) for x in units] or [
        svg.element("rect", x=_CENTRE - 60, y=y - 8, width=120, height=16, rx=5, fill=ink)
    ]
    if units and len(units) < (shape[0] or 0):
        marks.append(svg.note(units[-1] + 18, y + 1, "…"))
    activation = config.get("activation")
    kind = type(node.layer).__name__
    detail = f"{kind} · {activation}" if activation not in (None, "linear") else kind
    right = svg.WIDTH - 6
    return svg.element(
        "g",
        svg.tooltip(f"{name}: {detail}, {parameters:,} parameters"),
        *marks,
        svg.text(6, y - 2, name, 19, font_weight=600),
        svg.note(6, y + 13, detail, "start", 22),
        svg.text(right, y - 2, "×".join(str(size or "?") for size in shape), text_anchor="end"),
        svg.note(right, y + 13, f"{parameters:,} weights" if parameters else "", "end"),
    )
