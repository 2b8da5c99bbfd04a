from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chainrule.charts import boundary, svg
from chainrule.charts.curves import curves_chart, history_chart, history_metrics
from chainrule.charts.histograms import histograms_chart
from chainrule.errors import NotFound


def elements(chart, tag):
    return ElementTree.fromstring(chart).findall(f".//{{*}}{tag}")


def texts(chart):
    return [element.text for element in elements(chart, "text")]


def points(line):
    return np.array([pair.split(",") for pair in line.get("points").split()], dtype=float)


def test_a_falling_loss_is_drawn_falling_beside_its_validation_curve():
    chart = history_chart({"loss": [3, 2, 1], "val_loss": [3, 2.5, 2], "accuracy": [0, 0, 1]})
    validation, training = map(points, elements(chart, "polyline"))
    assert (np.diff(training, axis=0) > 0).all()
    assert training[-1, 1] > validation[-1, 1]
    assert {"training rows", "held-out rows", "1", "2", "3"} <= set(texts(chart))


def test_each_metric_gets_one_chart_and_the_loss_comes_first():
    history = dict.fromkeys(["learning_rate", "accuracy", "val_accuracy", "loss", "val_loss"], ())
    assert history_metrics(history) == ["loss", "accuracy", "learning_rate"]


def test_an_unknown_metric_is_refused_with_the_nearest_name():
    with pytest.raises(NotFound, match="Did you mean 'accuracy'"):
        history_chart({"accuracy": [1.0]}, "acuracy")


def test_a_long_history_stays_small_and_keeps_its_spike():
    losses = np.ones(200_000)
    losses[123_456] = 50
    chart = history_chart({"loss": losses.tolist()})
    (line,) = map(points, elements(chart, "polyline"))
    assert len(chart) < 20_000
    assert np.ptp(line[:, 1]) > 150


def test_a_loss_that_spans_orders_of_magnitude_gets_a_log_scale():
    assert {"0.001", "0.01", "0.1", "1"} <= set(texts(history_chart({"loss": [1, 0.1, 0.001]})))


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.tuples(st.text(), st.lists(st.none() | st.floats(width=32))), max_size=12))
def test_any_labels_and_scores_give_well_formed_svg_with_finite_points(curves):
    for line in elements(curves_chart("loss", curves), "polyline"):
        assert (np.abs(points(line)) <= svg.WIDTH).all()


def test_a_label_that_looks_like_markup_stays_text():
    label = '"><script>alert(1)</script>'
    chart = curves_chart(label, [(label, [1.0, 2.0])])
    assert label in texts(chart)
    assert not elements(chart, "script")


def test_every_layer_gets_a_histogram_with_its_health():
    def layer(name, dead):
        histogram = {"low": 0.0, "high": 1.0, "counts": list(range(30))}
        return {"name": name, "histogram": histogram, "gradient_norm": 0.25, "dead": dead}

    snapshots = [
        {"epoch": 0, "layers": [layer("first", 0), layer("second", 0)]},
        {"epoch": 9, "layers": [layer("first", 0.5), layer("second", 0)]},
    ]
    expected = {"first", "second", "gradient 0.25 · 50% dead", "gradient 0.25"}
    assert expected <= set(texts(histograms_chart(snapshots)))


def test_a_boundary_colours_each_side_for_its_class():
    plane = boundary.Plane(["across", "up"], [0, 0], [1, 1])
    upper = plane.cells(lambda points: points[:, 1] > 0.5, block=2).astype(float)
    chart = boundary.class_chart(
        plane, np.column_stack([1 - upper, upper]), upper.astype(int).ravel(), ["low", "high"], []
    )
    first_cell = {path.get("fill"): path.get("d").split("H")[0] for path in elements(chart, "path")}
    assert first_cell == {svg.colour(1): "M0,0", svg.colour(0): "M0,80"}
