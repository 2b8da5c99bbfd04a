"""A classifier's report as charts: precision against recall, and calibration."""

from collections.abc import Mapping
from typing import Any

from markupsafe import Markup

from chainrule.charts import svg
from chainrule.errors import InvalidInput
from chainrule.number_text import share

_ACROSS = svg.Scale(0, 1, svg.LEFT, svg.RIGHT)
_UP = svg.Scale(0, 1, svg.BOTTOM, svg.TOP + 18)
_percent = "{:.0%}".format


def precision_recall_chart(report: Mapping[str, Any]) -> Markup:
    curve = _part(report, "pr_curve", "a positive class")
    points = list(zip(curve["recall"], curve["precision"], strict=True))
    parts = [svg.polyline(points, _ACROSS, _UP, svg.colour(0))]
    for (recall, precision), threshold in zip(points, curve["threshold"], strict=True):
        words = f"From {threshold:.1%} on: finds {recall:.0%}, and is right about {precision:.0%}"
        parts.append(_dot(recall, precision, words, 2.5, 0))
    labels = ["at each threshold"]
    if report["threshold"] is not None and "recall" in report["metrics"]:
        labels.append(_threshold_label(report))
        parts.append(
            _dot(report["metrics"]["recall"], report["metrics"]["precision"], labels[1], 6, 1)
        )
    axes = (
        "share of the class that is found (recall)",
        "share of its picks that are right (precision)",
    )
    return _chart("Precision and recall", *axes, parts, labels)


def calibration_chart(report: Mapping[str, Any]) -> Markup:
    bins = _part(report, "calibration", "classes")["bins"]
    points = [(each["predicted"], each["observed"]) for each in bins]
    parts = [
        svg.dashed_line(_ACROSS(0), _UP(0), _ACROSS(1), _UP(1)),
        svg.polyline(points, _ACROSS, _UP, svg.colour(0)),
    ]
    for (said, came_true), each in zip(points, bins, strict=True):
        words = f"{each['rows']:,} rows: it said {said:.0%}, and {came_true:.0%} came true"
        parts.append(_dot(said, came_true, words, 4, 0))
    labels = ["held-out rows, in groups of equal size"]
    if report.get("positive_class") is not None and report.get("threshold") is not None:
        labels.append(_threshold_label(report))
        line = [(report["threshold"], 0), (report["threshold"], 1)]
        parts.append(svg.polyline(line, _ACROSS, _UP, svg.colour(1), 1))
    return _chart("Calibration", "probability that it gave", "share that came true", parts, labels)


def _threshold_label(report: Mapping[str, Any]) -> str:
    return f"this version's threshold, {share(report['threshold'])}"


def _part(report: Mapping[str, Any], key: str, needs: str) -> Any:
    if key not in report:
        message = f"This chart is drawn for a version that has {needs}, and held-out scores."
        raise InvalidInput(message, code="no_chart")
    return report[key]


def _dot(x: float, y: float, words: str, radius: float, colour: int) -> Markup:
    place = {"cx": _ACROSS(x), "cy": _UP(y), "r": radius}
    return svg.element("circle", svg.tooltip(words), fill=svg.colour(colour), **place)


def _chart(title: str, across: str, up: str, drawn: list[Markup], labels: list[str]) -> Markup:
    legend, height = svg.legend(labels, svg.BOTTOM + 46)
    parts = [
        *svg.vertical_axis(_UP, _ACROSS, _percent),
        *svg.horizontal_axis(_ACROSS, svg.BOTTOM, _ACROSS.ticks(), _percent),
        svg.note(12, svg.TOP + 2, up, "start"),
        svg.note((svg.LEFT + svg.RIGHT) / 2, svg.BOTTOM + 34, across),
    ]
    return svg.document(title, height, [*parts, *drawn, *legend])
