import numpy as np
import pytest

from tests.support.service import checked, dense_architecture

WEIGHTS = [[[1.0], [2.0]], [0.5]]


@pytest.fixture
def trace(service, name):
    """Traces y = a + 2b + 0.5."""
    architecture = dense_architecture(2, (1, "linear"))
    checked(service.post("models", {"name": name, "architecture": architecture}))
    checked(service.post(f"models/{name}/versions", {"weights": WEIGHTS}))
    return lambda status=200, **body: checked(service.post(f"models/{name}/trace", body), status)


@pytest.mark.parametrize(("x", "y"), [([[1, 1]], [[1.5]]), ([1, 1], [1.5]), ([1, 1], 1.5)])
def test_one_row_may_come_with_or_without_its_batch_axis(trace, x, y):
    step = trace(x=x, y=y, loss="mse", optimizer={"class_name": "SGD", "config": {"lr": 0.125}})
    assert (step["loss"], step["loss_after"]) == (4, 0.25)
    assert step["updated_weights"] == [[[0.5], [1.5]], [0]]
    assert step["input_gradient"] == [[4, 8]]


def test_a_trace_stores_nothing(trace, service, name):
    trace(x=[[1, 1], [0, 2]], y=[0, 1])
    assert checked(service.get(f"models/{name}/versions/1/weights.json"))["weights"] == WEIGHTS
    assert checked(service.get(f"models/{name}"))["version_count"] == 1


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({}, "x: This field is required"),
        ({"x": []}, "x must be"),
        ({"x": None}, "x"),
        ({"x": [[1, 2, 3]]}, "3"),
        ({"x": [[1, "2"]]}, "'2'"),
        ({"x": [[1, 2]], "loss": "mse"}, "needs targets"),
        ({"x": [[1, 2], [3, 4]], "y": [1]}, "2 rows"),
        ({"x": [[1, 2]], "y": [1], "optimiser": "sgd"}, "Did you mean 'optimizer'"),
        ({"x": [[1, 2]], "y": [1], "loss": "msee"}, "Did you mean"),
    ],
)
def test_bad_input_is_refused_with_its_cause(trace, body, words):
    assert words in trace(422, **body)["error"]["message"]


def test_a_table_model_is_traced_from_raw_rows_and_labels(service, name):
    rows = [f"{n},{'ab'[n % 2]},{('low', 'mid', 'high')[n // 20]}" for n in range(60)]
    service.upload(name, "\n".join(["size,kind,band", *rows]))
    layer = {"class_name": "Dense", "config": {"units": 3, "activation": "softmax"}}
    architecture = {"class_name": "Sequential", "config": {"layers": [layer]}}
    service.train(model=name, dataset=name, target="band", epochs=3, architecture=architecture)
    row = {"size": 5, "kind": "b"}
    predicted = checked(service.post(f"models/{name}/predict", {"instances": [row]}))
    chance = predicted["predictions"][0][predicted["class_names"].index("low")]
    step = checked(service.post(f"models/{name}/trace", {"x": row, "y": "low"}))
    assert step["loss"] == pytest.approx(-np.log(chance), rel=1e-4)
    assert step["gradient_check"]["max_relative_error"] < 1e-4
    refusal = checked(service.post(f"models/{name}/trace", {"x": row, "y": "loww"}), 422)
    assert "Did you mean 'low'" in refusal["error"]["message"]
