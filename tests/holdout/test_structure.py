import numpy as np
import pytest

from chainrule.errors import InvalidInput
from chainrule.formats.arrays import ArrayData
from chainrule.holdout import sample
from tests.support import dependent_rows
from tests.support.dependent_rows import CASES, START, people, taken, visits
from tests.training.runs import blobs, dense, planned, table_of


def split_by(folder, columns, **fields):
    return planned(table_of(folder, **columns), target="y", **fields).split.describe()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("make", CASES)
def test_what_ties_the_rows_together_is_found(tmp_path, make, seed):
    case = make(np.random.default_rng(seed))
    assert split_by(tmp_path, case.past)["method"] == case.method


@pytest.mark.parametrize("make", [dependent_rows.patients, dependent_rows.copies_with_new_ids])
def test_a_sample_of_a_large_table_shows_it_too(tmp_path, monkeypatch, make):
    monkeypatch.setattr(sample, "_MOST_ROWS", 300)
    case = make(np.random.default_rng(0))
    assert split_by(tmp_path, case.past)["method"] == case.method


@pytest.mark.parametrize("seed", range(30))
def test_people_who_are_equal_by_chance_are_not_grouped(tmp_path, seed):
    """Skewed columns that depend on each other, from a few combinations to a few collisions."""
    random = np.random.default_rng(seed)
    rows, width = random.choice([150, 1_000, 5_000]), random.integers(1, 13)
    taste = random.normal(size=rows)
    scores = random.random((width, 1)) * 1.5 * taste + random.normal(size=(width, rows))
    x = [np.digitize(row, np.sort(random.normal(size=random.integers(1, 4)))) for row in scores]
    y = x[0] + x[-1] + (seed % 2) * random.integers(2, size=rows) > 1
    columns = {f"c{i}": np.array(list("wxyz"))[row] for i, row in enumerate(x)}
    columns["y"] = np.append(y[2:], [True, False])
    assert split_by(tmp_path, columns)["method"] == "random"


def test_an_id_shows_the_copies_among_rows_that_are_all_alike(tmp_path):
    columns = dependent_rows.coarse(np.random.default_rng(0)).past
    columns = taken({"ref": np.arange(1_500) * 7} | columns, np.arange(1_500).repeat(2))
    assert split_by(tmp_path, columns)["method"] in ("copies", "group")


def test_copies_are_found_in_arrays_and_a_repeated_truth_table_has_none():
    data, twice = blobs(), np.arange(300).repeat(2)
    assert planned(ArrayData(data.x[twice], data.y[twice])).split.describe()["method"] == "copies"
    x = np.random.default_rng(0).integers(2, size=(900, 6), dtype=np.uint8)
    parity = ArrayData(x, x.sum(axis=1, dtype=np.int32) % 2)
    assert planned(parity).split.describe()["method"] == "random"


@pytest.mark.parametrize("name", ["patient", "PATIENT_ID", "subject#", "Customer Number", "userId"])
def test_a_number_is_known_for_a_person_by_its_name(tmp_path, name):
    columns = visits(np.random.default_rng(0), 12)
    columns[name] = columns.pop("Patient No")
    assert split_by(tmp_path, columns)["group"] == name


def test_kinds_and_counts_are_not_groups(tmp_path):
    random = np.random.default_rng(0)
    kinds = {
        "state": [f"{a}{b}" for a, b in random.choice(list("ABCDEFG"), (2_000, 2))],
        "customer_type": random.choice(list("abcdefgh"), 2_000),
        "cost_per_customer": random.integers(50, size=2_000),
    }
    assert split_by(tmp_path, people(random, 2_000) | kinds)["method"] == "random"


def test_a_calendar_in_several_columns_is_time_and_a_day_of_the_month_is_not(tmp_path):
    columns, day = people(np.random.default_rng(0), 900), np.arange(900)
    calendar = {"Year": 2020 + day // 360, "Month": day // 30 % 12 + 1, "Day": day % 30 + 1}
    assert split_by(tmp_path, columns | calendar)["time"] == ["Year", "Month", "Day"]
    assert split_by(tmp_path, columns | {"Day": calendar["Day"]})["method"] == "random"


@pytest.mark.parametrize(
    ("name", "first", "is_time"),
    [
        ("order_date", 45_292, True),
        ("Created At", 45_292.25, True),
        ("created_at", 1_700_000_000, True),
        ("sale_day", 20_240_101, True),
        ("lap_time", 45_292, False),
        ("steps_per_day", 45_292, False),
        ("birth_date", 30_000, False),
    ],
)
def test_a_date_that_is_saved_as_a_number_is_time(tmp_path, name, first, is_time):
    columns = people(np.random.default_rng(0), 900) | {name: first + np.arange(900) // 15}
    assert split_by(tmp_path, columns).get("time") == (name if is_time else None)


def test_the_time_is_not_left_out_as_an_identifier(tmp_path):
    columns = people(np.random.default_rng(0), 900) | {"date": 45_292 + np.arange(900)}
    assert planned(table_of(tmp_path, **columns), target="y").preprocessing["left_out"] == {}


def test_split_by_overrides_the_choice(tmp_path):
    columns = visits(np.random.default_rng(0), 50) | {"seen": (START + np.arange(300)).astype(str)}
    assert split_by(tmp_path, columns, split_by="random")["method"] == "random"
    for key, name in (("time", "dose"), ("group", "height")):
        described = split_by(tmp_path, columns, split_by={key: name})
        assert (described["method"], described[key]) == (key, name)
        assert described.keys() == {"method", key, "reason"}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"split_by": "time"}, '{"time": COLUMN}'),
        ({"split_by": {}}, '{"time": COLUMN}'),
        ({"split_by": {"groups": "a"}}, "Did you mean 'group'"),
        ({"split_by": {"group": "wad"}}, "Did you mean 'ward'"),
        ({"split_by": {"group": "y"}}, "is the target"),
        ({"split_by": {"time": "ward"}}, "has no order"),
        ({"split_by": {"group": "site"}}, "too few groups"),
        ({"split_by": {"group": "ward"}, "folds": 5}, "too few groups"),
        ({"split_by": {"time": "a"}, "validation_split": 0}, "holds out none"),
    ],
)
def test_a_split_that_cannot_be_made_is_refused(tmp_path, fields, words):
    columns = people(np.random.default_rng(0), 90) | {"ward": list("pqr") * 30, "site": ["s"] * 90}
    with pytest.raises(InvalidInput) as caught:
        split_by(tmp_path, columns, **fields)
    assert words in caught.value.message
    assert caught.value.details[0]["field"].startswith("split_by")


def test_arrays_have_no_column_to_split_by():
    with pytest.raises(InvalidInput, match="set shuffle to false"):
        planned(blobs(), dense(1, "sigmoid"), split_by={"time": "t"})
