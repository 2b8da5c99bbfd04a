"""From a spreadsheet to a prediction, on the running service."""

import pytest

from tests.support.service import checked
from tests.support.uploads import csv_of
from tests.training.runs import birds, codes

PENGUIN = {
    "island": "Dream",
    "bill_length_mm": 39.5,
    "bill_depth_mm": 17.8,
    "flipper_length_mm": 188,
    "body_mass_g": 3300,
    "sex": "FEMALE",
}


def predict(service, model, *instances, status=200, **options):
    body = {"instances": instances, **options}
    return checked(service.post(f"models/{model}/predict", body), status)


def test_three_calls_lead_from_a_table_to_a_prediction(service, name):
    service.upload(name, csv_of(birds()))
    job = service.train(model=name, dataset=name, target="kind")
    reply = predict(service, name, {"wing": 178, "mass": 3550, "shore": "north", "ringed": False})
    assert reply["classes"] == ["tern"]
    assert reply["class_names"] == ["auk", "gull", "tern"]
    assert sum(reply["predictions"][0]) == pytest.approx(1, abs=1e-5)
    report = checked(service.get(f"models/{name}/versions/{job['version']}"))["report"]
    assert report["metrics"]["accuracy"] > 2 * report["baseline"]["accuracy"]


def test_penguins_are_classified_and_odd_ones_get_warnings(service, name, test_data):
    service.upload(name, (test_data / "tables/penguins.csv").read_bytes())
    service.train(model=name, dataset=name, target="species")
    reply = predict(service, name, PENGUIN)
    assert (reply["classes"], reply["warnings"]) == (["Adelie"], [])
    odd = PENGUIN | {"body_mass_g": 3.7, "island": "Atlantis"}
    expected = {("out_of_range", "body_mass_g"), ("unseen_category", "island")}
    assert codes(predict(service, name, odd)["warnings"]) == expected
    assert "Atlantis" in predict(service, name, odd, strict=True, status=422)["error"]["message"]


def test_titanics_leak_is_flagged_and_its_target_is_two_classes(service, name, test_data):
    service.upload(name, (test_data / "tables/titanic.csv").read_bytes())
    job = service.train(model=name, dataset=name, target="survived")
    assert job["settings"]["task"] == "classification"
    assert codes(job["warnings"]) == {("leaking_column", "alive")}
    honest = service.train(model=name, dataset=name, target="survived", ignore=["alive"])
    assert honest["warnings"] == []
