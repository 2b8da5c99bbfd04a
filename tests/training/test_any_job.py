"""Whatever the data and settings, a job is refused at submission or ends in a working model."""

import json
import random

import numpy as np
import pytest

from chainrule.engine.training import Diverged
from chainrule.errors import InvalidInput
from chainrule.formats.arrays import ArrayData
from chainrule.training.model import TrainedModel
from chainrule.training.run import Run
from tests.training.runs import dense, finished, planned, table_of

CELLS = [
    [0, 1],
    [0, 1, 2],
    [1.5, -2.25, 3e4, 7, 0],
    [1e-30, 2e-30, 5e-30],
    [1e15, 3, -1e15],
    [4],
    [4, ""],
    [""],
    ["a", "b", "c", ""],
    ["a"],
    ["true", "false", ""],
    ["2021-03-04", "2024-11-30 10:15", "1999-01-01", ""],
    ["01", "02", "007"],
]
SETTINGS = {
    "task": ["classification", "regression"],
    "loss": ["mse", "mae", "huber", "mape", "binary_crossentropy", "categorical_crossentropy"],
    "metrics": [["accuracy", "auc"], ["r2", "mape"], []],
    "batch_size": [1, 7, 10**6],
    "shuffle": [False],
    "class_weight": ["balanced", {"1": 2}],
    "validation_split": [0, 0.01, 0.5, 0.99],
    "folds": [2, 7],
    "split_seed": [3],
    "early_stopping": [True, False, {"monitor": "loss", "min_delta": 0.1, "baseline": 5}],
    "reduce_lr_on_plateau": [True, {"patience": 0}],
    "max_seconds": [1e-6],
}


def some_data(chance, folder):
    rows = chance.choice([1, 2, 5, 21, 60])
    if chance.random() < 0.6:
        names = ["a", "b", "c"][: chance.randint(1, 3)]
        columns = {name: chance.choices(chance.choice(CELLS), k=rows) for name in [*names, "y"]}
        return table_of(folder, row=range(rows), **columns), {"target": "y"}
    values = np.random.default_rng(chance.randrange(99))
    x = values.integers(3, size=(rows, *chance.choice([(1,), (4,), (2, 3), (12, 12)])))
    y = values.integers(
        chance.choice([1, 2, 3]), size=(rows, *chance.choice([(), (), (1,), (3,), (2, 2)]))
    )
    y = chance.choice([y.astype(np.int32), y.astype(np.float32) + 0.25])
    x = x.astype(chance.choice([np.uint8, np.float32]))
    return ArrayData(x, y, *chance.choice([(), (x[:1], y[:1])])), {}


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("seed", range(3))
def test_a_job_is_refused_or_gives_a_model_that_scores_its_data(tmp_path, seed):
    chance, succeeded = random.Random(seed), 0
    graphs = [None, None, None, dense(1), dense(1, "sigmoid"), dense(3, "softmax"), dense(3)]
    for _ in range(100):
        data, fields = some_data(chance, tmp_path)
        for name in chance.sample(list(SETTINGS), chance.randint(0, 3)):
            fields[name] = chance.choice(SETTINGS[name])
        try:
            plan = planned(data, chance.choice(graphs), epochs=2, **fields)
        except InvalidInput:
            continue
        try:
            model, metrics, report = finished(Run(plan, data)).result()
        except Diverged:
            continue
        assert set(plan.metric_names) <= set(metrics)
        model = TrainedModel.from_files(model.to_files().__getitem__)
        json.dumps([metrics, report, model.describe(), model.evaluate(data)], allow_nan=False)
        succeeded += 1
    assert succeeded > 20
