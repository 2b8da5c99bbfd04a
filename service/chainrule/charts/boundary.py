"""What a model with two inputs answers at every point of the plane."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from markupsafe import Markup

from chainrule.charts import svg
from chainrule.charts.labels import brief

_LEFT, _TOP = 56, 10
_COLUMNS, _ROWS, _CELL = 204, 160, 2
_RIGHT, _BOTTOM = _LEFT + _COLUMNS * _CELL, _TOP + _ROWS * _CELL
_SHADES = 5


class Plane:
    """A window on two inputs, with a margin around the ranges given."""

    def __init__(self, names: Sequence[str], low: Sequence[float], high: Sequence[float]) -> None:
        self.names = names
        self.across = svg.Scale(*svg.padded(low[0], high[0], 0.15), _LEFT, _RIGHT)
        self.up = svg.Scale(*svg.padded(low[1], high[1], 0.15), _BOTTOM, _TOP)

    def cells(self, function: Callable[[np.ndarray], np.ndarray], block: int = 1) -> np.ndarray:
        """What `function` gives in each cell, from the top row. Blocks of 2 or 4 share a point."""
        rows, columns = _ROWS // block, _COLUMNS // block
        first = np.linspace(self.across.low, self.across.high, 2 * columns + 1)[1::2]
        second = np.linspace(self.up.high, self.up.low, 2 * rows + 1)[1::2]
        centres = np.stack(np.meshgrid(first, second), axis=-1).reshape(-1, 2)
        values = function(centres).reshape(rows, columns, -1)
        return values.repeat(block, axis=0).repeat(block, axis=1).reshape(_ROWS * _COLUMNS, -1)


def class_chart(
    plane: Plane,
    scores: np.ndarray,
    chosen: np.ndarray,
    class_names: Sequence[Any],
    examples: Sequence[tuple[float, float, int]],
) -> Markup:
    """Each class in its colour, deeper where it is surer. `scores` has a column per class."""
    chance = 1 / scores.shape[1]
    sureness = (scores.max(axis=1) - chance) / (1 - chance)
    return _chart(plane, chosen, sureness, class_names, examples)


def value_chart(plane: Plane, values: np.ndarray) -> Markup:
    """One colour for values below the middle of their range, and another for those above."""
    low, high = float(values.min()), float(values.max())
    position = (values - low) / (high - low or 1) * 2 - 1
    labels = [f"down to {brief(low)}", f"up to {brief(high)}"]
    return _chart(plane, (position > 0).astype(int), np.abs(position), labels, [])


def _chart(
    plane: Plane,
    groups: np.ndarray,
    depth: np.ndarray,
    labels: Sequence[Any],
    examples: Sequence[tuple[float, float, int]],
) -> Markup:
    across, up = plane.across, plane.up
    shades = np.clip(depth * _SHADES, 0, _SHADES - 1).astype(int)
    dots = [
        svg.element("circle", cx=across(x), cy=up(y), r=3.5, fill=svg.colour(group), stroke="#fff")
        for x, y, group in examples
    ]
    legend, height = svg.legend(labels, _BOTTOM + 46)
    upright = svg.note(-(_TOP + _BOTTOM) / 2, 11, plane.names[1], longest=44)
    parts = [
        *_regions((groups * _SHADES + shades).reshape(_ROWS, _COLUMNS)),
        *svg.vertical_axis(up, across),
        *svg.horizontal_axis(across, _BOTTOM, across.ticks()),
        svg.note((_LEFT + _RIGHT) / 2, _BOTTOM + 34, plane.names[0]),
        svg.element("g", upright, transform="rotate(-90)"),
        *dots,
        *legend,
    ]
    return svg.document("Decision boundary", height, parts)


def _regions(cells: np.ndarray) -> list[Markup]:
    """One path for each shade, made of horizontal runs of cells."""
    runs: dict[int, list[str]] = {}
    for number, row in enumerate(cells):
        starts = np.flatnonzero(np.diff(row, prepend=-1)).tolist()
        for start, end in zip(starts, [*starts[1:], _COLUMNS], strict=True):
            run = f"M{start},{number}H{end}v1H{start}z"
            runs.setdefault(int(row[start]), []).append(run)
    return [
        svg.element(
            "path",
            d="".join(path),
            fill=svg.colour(shade // _SHADES),
            opacity=f"{0.16 + 0.07 * (shade % _SHADES):.2f}",
            transform=f"translate({_LEFT} {_TOP}) scale({_CELL})",
            shape_rendering="crispEdges",
        )
        for shade, path in runs.items()
    ]
