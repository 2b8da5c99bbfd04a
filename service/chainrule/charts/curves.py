"""Scores by epoch: one job's history, or all the trials of a sweep."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from markupsafe import Markup

from chainrule.charts import svg
from chainrule.charts.labels import brief, trial_label
from chainrule.errors import NotFound, quoted, suggest

Curve = Sequence[float | None]

_POINTS_PER_CURVE = 600
_POINTS_PER_CHART = 20_000
# Past this ratio, a linear axis would flatten everything after the first epochs.
_LOGARITHMIC_RATIO = 100


def history_metrics(history: Mapping[str, Curve]) -> list[str]:
    """One name for each chart: `loss` stands for `loss` and `val_loss`."""
    names = dict.fromkeys(name.removeprefix("val_") for name in history)
    return sorted(names, key=lambda name: (name != "loss", name == "learning_rate"))


def history_chart(
    history: Mapping[str, Curve], metric: str = "loss", kept_epochs: Sequence[int] = ()
) -> Markup:
    names = [name for name in (metric, f"val_{metric}") if name in history]
    if history and not names:
        raise NotFound(
            f"The history has no metric {quoted(metric)}. {suggest(metric, history)}",
            field="metric",
        )
    labels = {metric: "training rows", f"val_{metric}": "held-out rows"}
    return curves_chart(metric, [(labels[name], history[name]) for name in names], kept_epochs)


def trials_chart(metric: str, curves: Sequence[tuple[Mapping[str, Any], Curve]]) -> Markup:
    return curves_chart(metric, [(trial_label(trial), values) for trial, values in curves])


def curves_chart(
    metric: str, curves: Sequence[tuple[str, Curve]], kept_epochs: Sequence[int] = ()
) -> Markup:
    """Labelled curves, the most important first. Those past the palette are drawn in grey."""
    budget = min(_POINTS_PER_CURVE, _POINTS_PER_CHART // max(len(curves), 1))
    shortened = [(label, thinned(values, budget)) for label, values in curves]
    drawn = [(label, points) for label, points in shortened if len(points)]
    if not drawn:
        return svg.placeholder("Curves appear after the first epoch.")
    everything = np.concatenate([points for _, points in drawn])
    across = svg.Scale(1, everything[:, 0].max(), svg.LEFT, svg.RIGHT)
    up = _value_scale(everything[:, 1].min(), everything[:, 1].max())
    legend, height = svg.legend([label for label, _ in drawn], svg.BOTTOM + 46)
    lines = [_line(index, *curve, across, up) for index, curve in enumerate(drawn)]
    caption = f"epoch ({metric} on a log scale)" if up.logarithmic else "epoch"
    ticks = across.ticks(smallest_step=1)
    parts = [
        *svg.vertical_axis(up, across),
        *svg.horizontal_axis(across, svg.BOTTOM, ticks),
        svg.note((svg.LEFT + svg.RIGHT) / 2, svg.BOTTOM + 34, caption),
        *_kept_marks(sorted(set(kept_epochs)), across),
        *reversed(lines),
        *legend,
    ]
    return svg.document(f"{metric} by epoch", height, parts)


def _kept_marks(epochs: Sequence[int], across: svg.Scale) -> list[Markup]:
    """Where a version averages several networks, each has kept an epoch of its own."""
    places = [across(epoch) for epoch in epochs if across.low <= epoch <= across.high]
    if not places:
        return []
    label = f"┆ kept: epoch {epochs[0]}" + f" to {epochs[-1]}" * (len(epochs) > 1)
    marks = [svg.dashed_line(place, svg.TOP, place, svg.BOTTOM) for place in places]
    return [*marks, svg.note(svg.RIGHT, svg.BOTTOM + 55, label, "end")]


def thinned(values: Curve, budget: int) -> np.ndarray:
    """Rows of (position from 1, value). Each stretch keeps its extremes, so spikes show."""
    scores = np.array(values, dtype=float)
    kept = np.flatnonzero(np.isfinite(scores))
    if len(kept) > budget:
        extremes = [
            stretch[pick(scores[stretch])]
            for stretch in np.array_split(kept, budget // 2)
            for pick in (np.argmin, np.argmax)
        ]
        kept = np.unique([kept[0], *extremes, kept[-1]])
    return np.column_stack([kept + 1, scores[kept]])


def _value_scale(low: float, high: float) -> svg.Scale:
    if low > 0 and high / low > _LOGARITHMIC_RATIO:
        return svg.Scale(low / 1.2, high * 1.2, svg.BOTTOM, svg.TOP, logarithmic=True)
    return svg.Scale(*svg.padded(low, high, 0.06), svg.BOTTOM, svg.TOP)


def _line(index: int, label: str, points: np.ndarray, across: svg.Scale, up: svg.Scale) -> Markup:
    coloured = index < len(svg.PALETTE)
    ink = svg.colour(index) if coloured else "currentColor"
    last_epoch, last_value = points[-1]
    return svg.element(
        "g",
        svg.tooltip(f"{label}: {brief(float(last_value))} at epoch {last_epoch:.0f}"),
        svg.polyline(points.tolist(), across, up, ink, 2 if coloured else 1),
        svg.element("circle", cx=across(last_epoch), cy=up(last_value), r=3, fill=ink),
        opacity=None if coloured else "0.2",
    )
