import io

import numpy as np

from tests.support.service import checked, dense_architecture

FORMULA = "=HYPERLINK(1)"
KINDS = ["cat", "dög", FORMULA]
ROWS = [{"mass": 10.5, "coat": "short"}, {"mass": 20.5, "coat": "long"}]


def animals(count):
    """An animal's mass gives its kind."""
    random = np.random.default_rng(0)
    return [
        {
            "mass": round(10 * (row % 3 + 1) + random.normal(), 4),
            "coat": ("short", "long")[row % 2],
            "kind": KINDS[row % 3],
        }
        for row in range(count)
    ]


def dense_without_input(*layers):
    architecture = dense_architecture(1, *layers)
    del architecture["config"]["layers"][0]["config"]["input_dim"]
    return architecture


def add_model(service, name, kernel, bias, activation="linear"):
    """One Dense layer with these weights, as version 1."""
    architecture = dense_architecture(len(kernel), (len(bias), activation))
    checked(service.post("models", {"name": name, "architecture": architecture}))
    add_version(service, name, kernel, bias)


def add_version(service, name, kernel, bias):
    weights = [np.asarray(kernel).tolist(), np.asarray(bias).tolist()]
    return checked(service.post(f"models/{name}/versions", {"weights": weights}))["version"]


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def npz(**arrays):
    np.savez(file := io.BytesIO(), **arrays)
    return file.getvalue()


def array_of(response):
    assert response.status_code == 200, response.text
    return np.load(io.BytesIO(response.content))
