"""A table model's file takes raw columns, and gives what the service gives."""

import numpy as np
import pytest

from benchmarks.tables import EIGHT, TEN, write_parts
from chainrule.model.as_onnx import onnx_compatibility, write_onnx
from chainrule.tabular.reading import read_table
from chainrule.tabular.table import TEXT_TYPES
from tests.support.onnx_files import outputs_of
from tests.support.samples import messages
from tests.training.runs import birds, dense, layers, table_of, trained


def raw_columns(model, table):
    def cells(column):
        if column.type in TEXT_TYPES:
            return table.arrow[column.name].fill_null("").to_pylist()
        return table.numbers(column.name) / (86_400_000 if column.type in ("date", "time") else 1)

    return {each.name: cells(each.column) for each in model.preprocessing.features}


def assert_reproduced(model, table):
    ours = model.predict(table).predictions
    is_raw = onnx_compatibility(model)["inputs"] == "columns"
    inputs = raw_columns(model, table) if is_raw else [model.encode(table)[0]]
    (theirs,) = outputs_of(write_onnx(model, []), inputs)
    assert (theirs.shape, theirs.dtype) == (ours.shape, ours.dtype)
    np.testing.assert_allclose(theirs, ours, rtol=0, atol=1e-4 * max(1, ours.std()))


def awkward(rows, seed):
    random = np.random.default_rng(seed)
    columns = birds(rows, seed) | {
        "seen": np.datetime_as_string(
            np.datetime64("2020-01-01T00:00") + random.integers(10**6, size=rows)
        ),
        "stamp": 1.7e9 + random.normal(0, 10, rows).round(2),
        "nest": [f"nest {each}" for each in random.integers(150 + 50 * seed, size=rows)],
    }
    for name in ("wing", "shore", "ringed", "nest"):
        columns[name] = np.where(random.random(rows) < 0.1, "", np.array(columns[name], str))
    return columns


@pytest.mark.parametrize("target", ["kind", "mass", "stamp"])
@pytest.mark.parametrize("is_designed", [True, False])
def test_gaps_unseen_categories_and_dates(tmp_path, target, is_designed):
    graph = None if is_designed else dense(3, "softmax") if target == "kind" else dense(1)
    model = (
        trained(table_of(tmp_path, **awkward(900, 0)), graph, target=target, epochs=3)
        .result()
        .model
    )
    new = awkward(300, 1)
    new["shore"][:9] = ["south", "NORTH", "East"] * 3
    new["mass"][:3] = 1e6
    assert onnx_compatibility(model) == {"inputs": "columns", "notes": []}
    assert_reproduced(model, table_of(tmp_path, **new))


def test_categories_as_numbers_for_an_embedding(tmp_path):
    graph = layers(
        ("Embedding", {"input_dim": 9, "output_dim": 2}), ("Flatten", {}), ("Dense", {"units": 1})
    )
    model = (
        trained(table_of(tmp_path, **birds()), graph, target="wing", features=["shore"], epochs=2)
        .result()
        .model
    )
    assert_reproduced(model, table_of(tmp_path, shore=["north", "south", "west"]))


def test_a_text_models_file_starts_after_the_text_is_split(tmp_path):
    table = table_of(tmp_path, **messages())
    model = trained(table, target="topic").result().model
    assert "starts after the text is split" in onnx_compatibility(model)["notes"][0]
    assert_reproduced(model, table)


@pytest.mark.parametrize("name", [*TEN, *EIGHT])
@pytest.mark.slow
def test_a_public_table(test_data, tmp_path, name):
    target, (train, test) = write_parts((TEN | EIGHT)[name], tmp_path)
    model = trained(read_table(train, tmp_path / "a"), target=target, epochs=1).result().model
    assert onnx_compatibility(model)["inputs"] == "columns"
    assert_reproduced(model, read_table(test, tmp_path / "b", known=model.columns))
