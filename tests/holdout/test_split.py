import numpy as np
import pytest

from chainrule.holdout.fingerprints import hash_cells, hash_columns, sum_cells
from chainrule.holdout.split import Split
from chainrule.holdout.structure import Structure
from tests.training.runs import table_of


@pytest.mark.parametrize("seed", range(60))
def test_no_group_is_divided_and_no_network_sees_the_future(tmp_path, seed):
    random = np.random.default_rng(seed)
    count = random.integers(300, 600)
    who, when = random.zipf(1.3, count) % 60, random.integers(random.choice([12, 500]), size=count)
    table, y = table_of(tmp_path, who=who, when=when), random.integers(2, size=count)
    by_group, by_time = [(True, False), (False, True), (True, True)][seed % 3]
    folds = int(random.choice([0, 2, 3]))
    split = Split(
        seed=seed,
        shuffle=seed % 5 > 0,
        fraction=0 if folds else 0.3,
        folds=folds,
        used_folds=tuple(range(folds)),
        test_fraction=random.choice([0, 0.2]),
        structure=Structure(
            group=("who",) * by_group,
            time=("when",) * by_time,
            known_groups="reported" if by_group else "ignored",
        ),
    )
    rows = np.flatnonzero(random.random(count) < 0.9)
    parts, test = split.divide(table, y, rows)
    assert bool(len(test)) == bool(split.test_fraction)
    for training, validation, known in parts:
        every = np.concatenate([training, validation, known, test])
        assert len(training) and len(validation)
        assert len(set(every)) == len(every) and set(every) <= set(rows)
        if by_group:
            assert not set(who[training]) & {*who[validation], *who[test]}
            assert not set(who[validation]) & set(who[test])
            assert set(who[known]) <= set(who[training])
        if by_time:
            assert when[training].max() < when[np.append(validation, known)].min()
        if by_time and not by_group and len(test):
            assert when[validation].max() < when[test].min()


def test_rows_that_name_no_group_are_not_one_group(tmp_path):
    table = table_of(tmp_path, who=["a", "b", "", ""] * 25, x=np.arange(100))
    assert len(set(Structure(group=("who",)).group_keys(table).tolist())) == 52


def test_a_rows_hash_follows_its_cells_and_not_their_layout(tmp_path):
    texts, numbers = ["ab", "ba", "", "ab", "åb", "a"] * 4000, [0.0, "", 0, -0.0, 1, 0] * 4000
    table = table_of(tmp_path, text=texts, number=numbers)
    hashes = hash_columns(table, ["text", "number"])
    assert len(set(hashes.tolist())) == 5
    assert np.array_equal(hashes.reshape(-1, 6), np.tile(hashes[:6], (4000, 1)))
    assert np.array_equal(sum_cells(hash_cells(table, table.names)), hashes)
    match_spelling = table_of(tmp_path, NUMBER=numbers[:6], Text=texts[:6])
    assert np.array_equal(hash_columns(match_spelling, match_spelling.names), hashes[:6])
