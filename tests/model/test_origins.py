"""Values such as 1,700,000,000 ± 10, which float32 takes for one number."""

import io

import numpy as np
import pytest

from chainrule.engine.layers import Rescaling
from chainrule.errors import InvalidInput
from chainrule.model.trained import TrainedModel
from tests.support.service import checked
from tests.support.uploads import csv_of
from tests.training.runs import dense, evaluated, layers, planned, table_of, trained

FAR = 1_700_000_000
X = np.random.default_rng(0).normal(size=200).round(2)
ADAPTED = layers(("Normalization", {}), ("Dense", {"units": 1}))


def stored(run):
    return TrainedModel.from_files(run.result().model.to_files().__getitem__)


@pytest.mark.parametrize("graph", [None, dense(1)])
def test_a_far_target_is_fitted_scored_and_predicted_in_full(tmp_path, graph):
    table = table_of(tmp_path, x=X, y=FAR + 10 * X)
    run = trained(table, graph, target="y")
    assert 0 < run.result().report["metrics"]["rmse"] < 1.5
    model = stored(run)
    errors = model.predict(table).predictions[:, 0] - (FAR + 10 * X)
    assert evaluated(model, table)["metrics"]["mae"] == pytest.approx(np.abs(errors).mean(), 1e-3)
    again = stored(trained(table, start=model, epochs=1))
    assert again.predict([[1]]).predictions.item() == pytest.approx(FAR + 10, abs=1.5)


@pytest.mark.parametrize("graph", [dense(1), dense(1, input_dim=1), ADAPTED])
def test_a_far_feature_reaches_the_users_network(tmp_path, graph):
    table = table_of(tmp_path, x=FAR + 10 * X, y=X)
    model = stored(trained(table, graph, target="y"))
    assert model.predict([[FAR + 10], [FAR - 5]]).predictions[:, 0] == pytest.approx(
        [1, -0.5], abs=0.1
    )


def test_an_export_takes_and_gives_the_raw_values_as_well_as_float32_can(tmp_path):
    raw = (1e5 + X)[:, None]
    model = stored(trained(table_of(tmp_path, x=raw[:, 0], y=2e5 + X), dense(1), target="y"))
    exported = model.exported()
    assert isinstance(exported.graph.nodes[1].layer, Rescaling)
    np.testing.assert_allclose(exported.predict(raw), model.predict(raw).predictions, atol=0.03)


def test_a_percentage_error_is_refused_for_such_targets(tmp_path):
    with pytest.raises(InvalidInput, match="Use mae"):
        planned(table_of(tmp_path, x=X, y=FAR + 10 * X), target="y", metrics=["mape"])


@pytest.mark.parametrize("kind", ["table", "arrays"])
def test_every_reply_keeps_the_digits(service, name, kind):
    y = FAR + 10 * X
    arrays = {"x": X.tolist(), "y": y.tolist()}
    service.upload(name, csv_of(arrays) if kind == "table" else arrays)
    service.train(model=name, dataset=name, seed=0, target="y" if kind == "table" else None)
    path, body = f"models/{name}/predict", {"instances": [[1]]}
    tensor = {"name": "input", "shape": [1, 1], "datatype": "FP32", "data": [1]}
    as_csv, as_npy = (
        service.post(path, body, headers={"Accept": form}).content
        for form in ("text/csv", "application/x-npy")
    )
    answers = [
        checked(service.post(path, body))["predictions"][0][0],
        float(as_csv.splitlines()[1].split(b",")[0]),
        np.load(io.BytesIO(as_npy)).item(),
        checked(service.post(f"/v1/models/{name}:predict", body))["predictions"][0][0],
        checked(service.post(f"/v2/models/{name}/infer", {"inputs": [tensor]}))["outputs"][0][
            "data"
        ][0],
    ]
    assert answers == pytest.approx([FAR + 10] * 5, abs=1)
    trace = checked(service.post(f"models/{name}/trace", {"x": [[1]], "y": [FAR + 10]}))
    assert trace["loss"] < 25
