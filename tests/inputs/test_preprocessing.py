import json
from collections import Counter
from datetime import date, timedelta

import numpy as np
import pytest

from chainrule.errors import InvalidInput
from chainrule.inputs import Preprocessing, Target
from chainrule.inputs.fitting import fit_preprocessing
from tests.training.runs import birds, codes, evaluated, planned, table_of, trained

BIRD = {"wing": 190, "mass": 3800.0, "shore": "east", "ringed": True}


def fitted(table, rows=None, target="kind", features=None, scaled=True):
    rows = np.arange(table.rows) if rows is None else rows
    target = Target.fit(table, target, None)
    return fit_preprocessing(table, rows, target, features=features, ignore=None, scaled=scaled)


@pytest.fixture
def preprocessing(tmp_path):
    return fitted(table_of(tmp_path, **birds()))


@pytest.fixture
def untidy(tmp_path):
    columns = birds()
    days = [date(2023, 1, 1) + timedelta(days=3 * row) for row in range(240)]
    columns |= {"seen": days, "area": ["02134", "10001", "00501"] * 80}
    gaps = np.random.default_rng(0).random((len(columns), 240)) < 0.1
    for name, missing in zip(list(columns)[1:], gaps, strict=False):
        columns[name] = [
            "NA" if gap else cell for cell, gap in zip(columns[name], missing, strict=True)
        ]
    return table_of(tmp_path, **columns)


@pytest.mark.parametrize("scaled", [True, False])
def test_tables_objects_and_arrays_encode_alike_and_survive_json(untidy, scaled):
    original = fitted(untidy, scaled=scaled)
    expected, warnings = original.encode(untidy)
    stored = Preprocessing.from_json(json.loads(json.dumps(original.as_json())))
    objects = [dict(reversed(row.items())) for row in untidy.records(0, 240)]
    arrays = [[row[name] for name in stored.names] for row in objects]
    for instances in (untidy, objects, arrays):
        x, found = stored.encode(instances)
        assert np.array_equal(x, expected)
        assert found == warnings
    assert np.array_equal(np.vstack([stored.encode([row])[0] for row in objects]), expected)
    assert np.isfinite(expected).all()


def test_the_stored_json_gives_the_inputs_by_the_documented_formulas(preprocessing):
    wing = preprocessing.as_json()["features"][0]
    inputs = dict(zip(preprocessing.encoder.names, preprocessing.encode([BIRD])[0][0], strict=True))
    z = (190 - wing["center"]) / wing["scale"]
    assert inputs["wing"] == pytest.approx(z / np.sqrt(1 + (z / 3) ** 2))
    for step, mean in enumerate(wing["ramp_means"]):
        share = np.interp(190, wing["edges"][step : step + 2], [0, 1])
        assert inputs[f"wing:ramp {step}"] == pytest.approx((share - mean) / 2)
    assert (inputs["shore=east"], inputs["shore=west"]) == (1, 0)


def test_a_code_that_lost_its_leading_zeros_is_still_known(untidy):
    preprocessing = fitted(untidy, features=["area"])
    x, warnings = preprocessing.encode([["02134"], [2134]])
    assert np.array_equal(x[0], x[1])
    assert warnings == []


def test_only_training_rows_are_learned_from(tmp_path):
    table = table_of(tmp_path, x=[1, 2, 3, 1e6], shore=["a", "b", "a", "c"], kind=[0, 1, 0, 1])
    x, shore = fitted(table, np.arange(3)).features
    assert (x.center, x.high, shore.categories) == (2, 3, ["a", "b"])


def test_useless_columns_and_rows_are_left_out_and_the_job_says_so(tmp_path):
    columns = birds()
    columns["kind"] = ["", "", *columns["kind"][2:]]
    table = table_of(
        tmp_path,
        **columns,
        row=range(1, 241),
        ring_id=np.arange(240) ** 2,
        code=[f"AB-{row}" for row in range(240)],
        note=[f"seen on the rocks on day {row}" for row in range(240)],
        planet=["Earth"] * 240,
    )
    plan = planned(table, target="kind")
    assert plan.settings["features"] == ["wing", "mass", "shore", "ringed", "note"]
    left_out = {("column_left_out", name) for name in ("row", "ring_id", "code", "planet")}
    assert codes(plan.warnings) == {*left_out, ("rows_dropped", None)}
    assert planned(table, target="kind", features=["row"]).settings["features"] == ["row"]


def test_numbers_that_look_issued_are_left_out_unless_they_tell_the_target(tmp_path):
    random, left_out = np.random.default_rng(1), Counter()
    for _ in range(20):
        size = random.uniform(0, 1, 300)
        table = table_of(
            tmp_path,
            kind=np.where(size > 0.5, "large", "small"),
            account=random.integers(10**6, 10**7, 300),
            phone=random.choice([212, 415, 917], 300) * 10**7 + random.integers(0, 10**7, 300),
            invoice=5000 + random.integers(1, 40, 300).cumsum(),
            price=(100_000 + 800_000 * size).astype(int),
            budget=random.normal(500_000, 60_000, 300).astype(int),
            income=random.integers(20_000, 150_000, 300),
        )
        left_out.update(list(fitted(table).left_out))
    assert left_out.keys() == {"account", "phone", "invoice"}
    # About one in twenty seems related to the target by chance.
    assert min(left_out.values()) >= 17


def test_letter_case_and_spacing_of_names_and_categories_change_nothing(tmp_path, preprocessing):
    clean = BIRD | {"mass": 3.7}
    typed = {" Wing ": 190, "MASS": 3.7, "Shore": "EAST", "ringed": True, "Kind": "auk"}
    expected, warnings = preprocessing.encode([clean])
    stored = table_of(tmp_path, **{name: [value] for name, value in typed.items()})
    for instances in ([typed], stored):
        x, found = preprocessing.encode(instances)
        assert np.array_equal(x, expected)
        assert found == warnings and "3.7" in found[0]["message"]


def test_a_table_with_its_names_in_capitals_is_evaluated_and_trained_on(tmp_path):
    table = table_of(tmp_path, **birds())
    loud = table_of(tmp_path, **{name.upper(): cells for name, cells in birds().items()})
    model = trained(table, target="kind", epochs=1).result().model
    assert evaluated(model, loud) == evaluated(model, table)
    assert trained(loud, start=model, epochs=1).result().model.features == model.features


def test_names_and_categories_that_differ_only_in_case_are_not_mixed_up(tmp_path):
    columns = birds() | {"WING": ["same"] * 240, "shore": ["east", "East"] * 120}
    preprocessing = fitted(table_of(tmp_path, **columns))
    assert preprocessing.encode([BIRD | {"shore": "EAST"}])[1][0]["code"] == "unseen_category"
    rest = {name: value for name, value in BIRD.items() if name != "wing"}
    for wings in ({"WING": 190}, {"Wing": 190}, {"WING": "same", "Wing": 190, "wIng": 1}):
        with pytest.raises(InvalidInput, match="'wing'"):
            preprocessing.encode([rest | wings])


@pytest.mark.parametrize(
    ("change", "warning"),
    [
        ({"mass": None}, ("imputed", "mass")),
        ({"shore": "?"}, ("imputed", "shore")),
        ({"mass": 3.7}, ("out_of_range", "mass")),
        ({"shore": "Atlantis"}, ("unseen_category", "shore")),
        ({"weather": "wet"}, ("unknown_column", "weather")),
    ],
)
def test_a_doubtful_value_gets_a_warning_on_its_row(preprocessing, change, warning):
    x, warnings = preprocessing.encode([BIRD | {"kind": "auk"}, BIRD | change])
    assert [(w["row"], w["code"], w["column"]) for w in warnings] == [(1, *warning)]
    assert np.isfinite(x).all()


@pytest.mark.parametrize(
    ("instance", "code", "words"),
    [
        ({"wings": 190, "mass": 1, "shore": "east", "ringed": True}, "unknown_column", "'wing'?"),
        ({"mass": 1, "shore": "east", "ringed": True}, "missing_column", "'wing'"),
        (BIRD | {"mass": "heavy"}, "invalid_value", "'heavy' in the column 'mass'"),
        (BIRD | {"mass": 1e300}, "invalid_value", "'mass'"),
        (BIRD | {"shore": ["east"]}, "invalid_value", "'shore'"),
        ([190, 3800], "shape_mismatch", "in the order"),
    ],
)
def test_a_row_that_cannot_be_read_is_refused(preprocessing, instance, code, words):
    with pytest.raises(InvalidInput) as caught:
        preprocessing.encode([BIRD, instance])
    assert caught.value.code == code
    assert caught.value.message.startswith("Row 1")
    assert words in caught.value.message
