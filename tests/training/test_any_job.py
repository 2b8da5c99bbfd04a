"""Whatever the data and settings, a job is refused at submission or ends in a working model.

A job that is known to be sound is never refused.
"""

import json
import random

import numpy as np
import pytest

from chainrule.errors import InvalidInput
from chainrule.formats.arrays import ArrayData
from chainrule.holdout.split import TRAINED
from chainrule.model.trained import TrainedModel
from chainrule.training.run import Run
from tests.support.dependent_rows import CASES, taken
from tests.training.runs import dense, evaluated, finished, planned, table_of, uses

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
    "split_by": ["random", {"group": "a"}, {"time": "a"}, {"time": "row", "group": "a"}],
    "threshold": [0.2, {"recall": 0.9}, {"precision": 0.9}],
    "positive_class": [0, "a"],
    "promote": ["live"],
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


def assert_ends_in_a_working_model(plan, data):
    model, metrics, report = finished(Run(plan, data)).result()
    assert set(plan.metric_names) <= set(metrics)
    assert report["summary"]
    model = TrainedModel.from_files(model.to_files().__getitem__)
    json.dumps([metrics, report, model.describe(), evaluated(model, data)], allow_nan=False)
    assert np.count_nonzero(uses(model, data) == TRAINED) >= report["training_rows"]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_an_odd_job_is_refused_with_its_field_or_gives_a_working_model(tmp_path, seed):
    chance, accepted = random.Random(seed), 0
    graphs = [None, None, None, dense(1), dense(1, "sigmoid"), dense(3, "softmax"), dense(3)]
    while accepted < 50:
        data, fields = some_data(chance, tmp_path)
        for name in chance.sample(list(SETTINGS), chance.randint(0, 3)):
            fields[name] = chance.choice(SETTINGS[name])
        try:
            plan = planned(data, chance.choice(graphs), epochs=2, **fields)
        except InvalidInput as refusal:
            assert refusal.details[0]["field"]
            continue
        assert_ends_in_a_working_model(plan, data)
        accepted += 1


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("seed", range(60))
@pytest.mark.slow
def test_a_sound_job_is_never_refused(tmp_path, seed):
    chance = random.Random(seed)
    columns = chance.choice(CASES)(np.random.default_rng(seed)).past
    columns = taken(columns, slice(chance.choice([100, 400, 900])))
    is_binary = len(set(columns["y"])) == 2
    graph = chance.choice([None, dense(1, "sigmoid" if is_binary else "linear")])
    choices = [
        chance.choice([{}, {}, {"validation_split": 0.3}, {"folds": 3}, {"split_seed": 2}]),
        chance.choice([{}, {"shuffle": False}, {"promote": "live"}, {"split_by": "random"}]),
        chance.choice([{}, {"early_stopping": True}, {"reduce_lr_on_plateau": True}]),
        chance.choice([{}, {"class_weight": "balanced"}, {"threshold": {"recall": 0.7}}]),
    ]
    fields = {key: value for some in choices[: 3 + is_binary] for key, value in some.items()}
    table = table_of(tmp_path, **columns)
    assert_ends_in_a_working_model(planned(table, graph, target="y", epochs=2, **fields), table)
