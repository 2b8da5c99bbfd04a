"""Versions whose ONNX file starts after a step that standard operators cannot express."""

import numpy as np
import pytest

from tests.support.onnx_files import outputs_of
from tests.support.samples import drawing, drawings, messages, saved, shops, zipped
from tests.support.service import Service, checked
from tests.support.uploads import csv_of


@pytest.fixture(scope="module")
def service(pretrained):
    with Service(env={"CHAINRULE_PRETRAINED_DIR": pretrained}) as running:
        yield running


def run_on_encoded(service, name, content, body, **settings):
    service.upload(name, content)
    service.train(model=name, dataset=name, **settings)
    path = f"models/{name}/versions/1"
    about = checked(service.get(path))["compatibility"]["onnx"]
    assert about["inputs"] == "encoded"
    assert "starts after" in about["notes"][0]
    x = checked(service.post(f"models/{name}/encode", body))["encoded"]
    return outputs_of(service.get(f"{path}/model.onnx").content, [x])[0]


@pytest.mark.parametrize("kind", ["text", "photo"])
def test_the_file_takes_what_encode_gives(service, name, kind):
    if kind == "text":
        given = csv_of(messages()), {"instances": ["where is my parcel", "my invoice"]}
    else:
        given = zipped(drawings()), saved(drawing("circle", 99))
    found = run_on_encoded(service, name, *given, **({"target": "topic"} if kind == "text" else {}))
    expected = checked(service.post(f"models/{name}/predict", given[1]))["predictions"]
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_forecasts_file_gives_a_row_for_each_series(service, name):
    found = run_on_encoded(service, name, csv_of(shops()), {}, forecast={"horizon": 12})
    rows = checked(service.post(f"models/{name}/forecast", {}))["forecast"]
    assert found.shape[:2] == (len(rows) // 12, 12)
    assert np.isfinite(found).all()
