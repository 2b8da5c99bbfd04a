"""Each layer's outputs before training and at the latest snapshot."""

import math
from collections.abc import Sequence
from typing import Any

from markupsafe import Markup

from chainrule.charts import svg

_WIDTH, _HEIGHT = 240, 160
_TOP, _BOTTOM = 26, 112
_COLUMNS = 4
_MOST_LAYERS = 60


def layer_histograms(snapshots: Sequence[dict[str, Any]]) -> list[Markup]:
    """One small chart for each layer: bars for the last snapshot, an outline for the first."""
    if not snapshots:
        return []
    pairs = zip(snapshots[0]["layers"][:_MOST_LAYERS], snapshots[-1]["layers"], strict=False)
    return [_panel(first, last) for first, last in pairs]


def histograms_chart(snapshots: Sequence[dict[str, Any]]) -> Markup:
    panels = layer_histograms(snapshots)
    if not panels:
        return svg.placeholder("Histograms appear when training starts.")
    placed = [
        svg.element("svg", panel, x=index % _COLUMNS * _WIDTH, y=index // _COLUMNS * _HEIGHT)
        for index, panel in enumerate(panels)
    ]
    height = math.ceil(len(panels) / _COLUMNS) * _HEIGHT
    return svg.document("Layer outputs", height, placed, min(len(panels), _COLUMNS) * _WIDTH)


def _panel(first: dict[str, Any], last: dict[str, Any]) -> Markup:
    before, after = first["histogram"], last["histogram"]
    low, high = min(before["low"], after["low"]), max(before["high"], after["high"])
    across = svg.Scale(*svg.padded(low, high, 0.02), 14, _WIDTH - 14)
    ink = svg.colour(0)
    parts = [
        svg.text(14, 15, last["name"], 28, font_weight=600),
        svg.element("path", d=_steps(after, across), fill=ink, stroke=ink, opacity="0.8"),
        svg.element(
            "path", d=_steps(before, across), fill="none", stroke="currentColor", opacity="0.45"
        ),
        *svg.horizontal_axis(across, _BOTTOM, across.ticks(5)),
        svg.note(14, _HEIGHT - 12, _health(last), "start"),
    ]
    return svg.document(f"Outputs of {last['name']}", _HEIGHT, parts, _WIDTH)


def _steps(histogram: dict[str, Any], across: svg.Scale) -> str:
    # Square roots keep the rest visible beside the spike that a ReLU has at 0.
    counts = [math.sqrt(count) for count in histogram["counts"]]
    edge = svg.Scale(0, len(counts), across(histogram["low"]), across(histogram["high"]))
    up = svg.Scale(0, max(*counts, 1), _BOTTOM, _TOP)
    tops = "".join(f"V{up(count):.1f}H{edge(index + 1):.1f}" for index, count in enumerate(counts))
    return f"M{edge(0):.1f},{_BOTTOM}{tops}V{_BOTTOM}"


def _health(layer: dict[str, Any]) -> str:
    shares = {name: layer.get(name) or 0 for name in ("dead", "saturated")}
    facts = [f"{share:.0%} {name}" for name, share in shares.items() if share >= 0.01]
    if layer.get("gradient_norm") is not None:
        facts.insert(0, f"gradient {layer['gradient_norm']:.2g}")
    return " · ".join(facts)
