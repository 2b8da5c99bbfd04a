import secrets
from typing import NamedTuple

import numpy as np
import pytest

from tests.serving.support import add_model, animals, dense_without_input


class ArrayModel(NamedTuple):
    name: str
    x: np.ndarray
    expected: np.ndarray


@pytest.fixture(scope="session")
def softmax(service):
    """Four inputs and three classes, with rows and what NumPy makes of them."""
    random = np.random.default_rng(0)
    kernel, bias, x = (random.normal(size=size).astype("f4") for size in ((4, 3), 3, (5, 4)))
    name = f"softmax{secrets.token_hex(4)}"
    add_model(service, name, kernel, bias, "softmax")
    powers = np.exp(x @ kernel + bias)
    return ArrayModel(name, x, powers / powers.sum(axis=1, keepdims=True))


@pytest.fixture(scope="session")
def classifier(service):
    """The name of a table of animals, and of a model that tells their kind."""
    name = f"animals{secrets.token_hex(4)}"
    service.upload(name, animals(120))
    settings = {"architecture": dense_without_input((3, "softmax")), "epochs": 40, "seed": 0}
    optimizer = {"class_name": "Adam", "config": {"learning_rate": 0.1}}
    service.train(model=name, dataset=name, target="kind", optimizer=optimizer, **settings)
    return name
