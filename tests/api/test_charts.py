from xml.etree import ElementTree

import pytest

from tests.support.service import XOR, checked, dense_architecture


def drawn(service, path, tag):
    reply = service.get(path)
    assert (reply.status_code, reply.headers["Content-Type"]) == (200, "image/svg+xml"), reply.text
    return ElementTree.fromstring(reply.content).findall(f".//{{*}}{tag}")


def words(service, path):
    return {element.text for element in drawn(service, path, "text")}


@pytest.fixture
def job(service, name):
    service.upload(name, XOR)
    architecture = dense_architecture(2, (3, "tanh"), (1, "sigmoid"))
    request = {"architecture": architecture, "epochs": 7, "metrics": ["accuracy"]}
    return service.train(model=name, dataset=name, **request)


def test_a_job_has_curves_and_histograms(service, job):
    (curve,) = drawn(service, f"jobs/{job['id']}/history.svg?metric=accuracy", "polyline")
    assert len(curve.get("points").split()) == 7
    assert {"dense", "dense_1"} <= words(service, f"jobs/{job['id']}/histograms.svg")
    checked(service.get(f"jobs/{job['id']}/history.svg?metric=mae"), 404)


def test_a_network_is_drawn_with_every_unit_and_weight(service, job, name):
    path = f"models/{name}/versions/1/network.svg"
    assert len(drawn(service, path, "circle")) == 2 + 3 + 1
    assert len(drawn(service, path, "line")) == 2 * 3 + 3 * 1
    assert {"Dense · tanh", "Dense · sigmoid"} <= words(service, path)


def test_a_boundary_shows_the_training_rows_while_they_exist(service, job, name):
    path = f"models/{name}/versions/1/boundary.svg"
    fills = [dot.get("fill") for dot in drawn(service, path, "circle")]
    assert fills[0] == fills[3] != fills[1] == fills[2]
    checked(service.delete(f"datasets/{name}"), 204)
    assert not drawn(service, path, "circle")
    assert service.get(f"/models/{name}/versions/1").ok


def test_another_dataset_sets_the_window_of_a_boundary(service, job, name):
    far = service.upload(f"{name}-far", {"x": [[100, 100], [500, 500]], "y": [0, 1]})["id"]
    assert "400" in words(service, f"models/{name}/versions/1/boundary.svg?dataset={far}")


def test_a_regression_on_a_table_is_drawn_in_the_tables_units(service, name):
    rows = [f"{1000 + 10 * n},{n * 7 % 13},{n + n * 7 % 13 + 0.5}" for n in range(60)]
    service.upload(name, "\n".join(["grams,days,price", *rows]))
    service.train(model=name, dataset=name, target="price", epochs=2)
    assert {"grams", "days", "1,400"} <= words(service, f"models/{name}/versions/1/boundary.svg")


def test_a_model_with_three_inputs_has_no_boundary(service, name):
    architecture = dense_architecture(3, (1, "sigmoid"))
    checked(service.post("models", {"name": name, "architecture": architecture}))
    checked(service.post(f"models/{name}/versions", {"seed": 1}))
    reply = checked(service.get(f"models/{name}/versions/1/boundary.svg"), 422)
    assert reply["error"]["code"] == "no_boundary"
    assert "Decision boundary" not in service.get(f"/models/{name}/versions/1").text
