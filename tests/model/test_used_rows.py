import numpy as np
import pytest

from chainrule.formats.arrays import ArrayData
from chainrule.holdout.split import NEW, TRAINED, TUNED
from chainrule.model.trained import TrainedModel
from tests.support.dependent_rows import coarse, people, taken
from tests.training.runs import blobs, dense, table_of, trained, uses


def fitted(data, **fields):
    model = trained(data, dense(1, "sigmoid"), epochs=1, **fields).result().model
    return TrainedModel.from_files(model.to_files().__getitem__)


def joined(first, second):
    return {name: np.append(first[name], second[name]) for name in first}


@pytest.mark.parametrize("rows", [150, 1_500])
@pytest.mark.parametrize("features", ["a", "ab", "abcde"])
@pytest.mark.parametrize("seed", range(3))
def test_people_who_look_like_training_rows_by_chance_are_new(tmp_path, rows, features, seed):
    past, new, _ = coarse(np.random.default_rng(seed))
    model = fitted(table_of(tmp_path, **taken(past, slice(rows))), target="y", features=[*features])
    assert (uses(model, table_of(tmp_path, **new)) == NEW).all()


def test_so_are_they_where_the_target_follows_from_the_inputs():
    random = np.random.default_rng(0)
    x = random.integers(2, size=(2_000, 7), dtype=np.uint8)
    y = x.sum(axis=1, dtype=np.int32) % 2
    model = fitted(ArrayData(x[:1_000], y[:1_000]))
    assert (uses(model, ArrayData(x[1_000:], y[1_000:])) == NEW).all()


def test_the_same_file_with_rows_added_is_known_however_alike_its_rows(tmp_path):
    past, new, _ = coarse(np.random.default_rng(0))
    model = fitted(table_of(tmp_path, **past), target="y", validation_split=0.2)
    found = uses(model, table_of(tmp_path, **joined(past, new)))
    assert np.count_nonzero(found[:1_500] == TRAINED) == 1_200
    assert (found[1_500:] == NEW).all()


def test_an_id_picks_out_the_true_copies_among_alike_rows(tmp_path):
    past, new, _ = coarse(np.random.default_rng(0))
    every = {"id": [f"P{n}" for n in range(4_000)]} | joined(past, new)
    model = fitted(table_of(tmp_path, **taken(every, slice(1_500))), target="y")
    mixed = np.random.default_rng(0).permutation(np.arange(1_400, 4_000))
    found = uses(model, table_of(tmp_path, **taken(every, mixed)))
    assert np.array_equal(found == TRAINED, mixed < 1_500)


def test_a_single_copy_is_found_under_a_new_id_and_without_the_unused_columns(tmp_path):
    every = people(np.random.default_rng(0), 900)
    model = fitted(table_of(tmp_path, id=np.arange(400), **taken(every, slice(400))), target="y")
    later = taken(every, slice(899, 398, -1))
    for columns in (later, {"id": np.arange(501)} | later):
        assert np.flatnonzero(uses(model, table_of(tmp_path, **columns))).tolist() == [500]


def test_rows_that_chose_the_epoch_are_used_and_those_that_only_watched_are_not():
    data, other = blobs(), blobs(seed=1)
    watched = uses(fitted(data, validation_split=0.2), data)
    assert np.bincount(watched).tolist() == [60, 0, 240]
    chose = uses(fitted(data, validation_split=0.2, early_stopping=True), data)
    assert np.bincount(chose).tolist() == [0, 60, 240]
    assert (uses(fitted(data, validation=other, early_stopping=True), other) == TUNED).all()


def test_training_again_on_the_same_rows_stores_them_once():
    first = fitted(blobs())
    second = trained(blobs(), start=first, epochs=1).result().model
    assert len(second.to_files()["used_rows.npz"]) == len(first.to_files()["used_rows.npz"])
