"""A value means the same in every format and on every route, and every row gets an answer."""

import itertools
import random
from datetime import date, timedelta

import numpy as np
import orjson
import pytest

from tests.support.service import checked
from tests.support.uploads import csv_of, formatted_xlsx, parquet, xlsx

_NUMBERS = itertools.count()
# For each kind of column: how a value is made, and odd ones that a later file may hold.
KINDS = {
    "plain": (lambda r: round(r.uniform(-9, 9), 2), [None, "n/a", "3 kg", "many", "5%", "2.5"]),
    "share": (lambda r: f"{r.uniform(1, 99):.1f}%", [None, 50, "0.5", "7 kg"]),
    "mass": (lambda r: f"{r.uniform(1, 99):.1f} kg", ["44 lb", 44.5, "44kg"]),
    "price": (lambda r: f"${r.uniform(1, 99):.2f}", ["€5", 5, "$1,200.50"]),
    "code": (lambda r: r.choice(["1", "2", "3", "x", "y"]), [2.0, "2.0", "X", 7, None, True]),
    "region": (lambda r: r.choice(["EU", "NA", "APAC"]), ["na", "N/A", None, "LATAM"]),
    "flag": (lambda r: r.random() < 0.5, ["TRUE", 0, "maybe", None]),
    "day": (
        lambda r: str(date(2020, 1, 1) + timedelta(r.randrange(900))),
        ["31 Jan 2021", "2021-01-31T10:00:00+02:00", "soon", None, "2021-01"],
    ),
    "moment": (
        lambda r: f"2021-03-{r.randint(10, 28)}T{r.randint(10, 23)}:00:00+02:00",
        ["2021-03-11T10:00:00", "2021-03-11T10:00:00Z", None],
    ),
    "clock": (lambda r: f"{r.randint(0, 23):02}:{r.randint(0, 59):02}", ["8:15 PM", "noon", None]),
}


def records(columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def files(columns):
    """Parquet has one type for a column, so one that mixes them is written as text."""
    texts = {
        name: cells
        if len({type(cell) for cell in cells if cell is not None}) < 2
        else [None if cell is None else str(cell) for cell in cells]
        for name, cells in columns.items()
    }
    return {
        "csv": csv_of(columns),
        "xlsx": xlsx(Data=[list(columns), *zip(*columns.values(), strict=True)]),
        "parquet": parquet(texts),
        "json": orjson.dumps(records(columns)),
        "jsonl": b"".join(orjson.dumps(row) + b"\n" for row in records(columns)),
    }


def train(service, name, content, **settings):
    service.upload(name, content)
    service.train(model=name, dataset=name, target="y", seed=1, split_by="random", **settings)


def answer(service, name, body):
    """The predictions, or None for a refusal."""
    reply = service.post(f"models/{name}/predict", body)
    return None if reply.status_code == 422 else np.ravel(checked(reply)["predictions"]).tolist()


def stored_answers(service, name, content):
    """For a dataset made from the file, unless the file is refused by itself."""
    stored = service.post(f"datasets?name=rows-{next(_NUMBERS)}", content)
    return [answer(service, name, {"dataset": stored.json()["id"]})] if stored.ok else []


def answers(service, name, content):
    return [answer(service, name, content), *stored_answers(service, name, content)]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_any_table_gives_the_same_predictions_or_refusal_in_every_form(service, name, kind):
    chance, (make, odd_values) = random.Random(kind), KINDS[kind]
    noise = [round(chance.random(), 3) for _ in range(160)]
    training = {kind: [make(chance) for _ in range(80)], "other": noise[:80], "y": noise[80:]}
    train(service, name, chance.choice(list(files(training).values())), epochs=2)
    for odd in [make(chance), *odd_values]:
        cells = chance.sample([odd, *(make(chance) for _ in range(chance.randint(1, 5)))], 2)
        cells = cells if odd in cells else [*cells, odd]
        columns = {kind: cells, "other": noise[: len(cells)]}
        expected = answer(service, name, {"instances": records(columns)})
        assert expected is None or len(expected) == len(cells)
        forms = files(columns)
        # Each of these two takes a process of its own to read.
        del forms[chance.choice(["xlsx", "parquet"])]
        for form, content in forms.items():
            assert answer(service, name, content) == expected, (form, cells)
        # By itself, this file does not show that NA is a label.
        is_lost = "NA" in cells and not {"EU", "APAC", "LATAM"} & set(cells) and len(set(cells)) > 1
        for found in stored_answers(service, name, chance.choice(list(forms.values()))):
            assert found == expected or (is_lost and found is None), cells


@pytest.mark.parametrize("columns", [["a"], ["a", "b"]])
@pytest.mark.parametrize("gap", [0, 2])
@pytest.mark.slow
def test_a_row_of_missing_values_keeps_its_place(service, name, columns, gap):
    train(service, name, csv_of(dict.fromkeys([*columns, "y"], np.arange(40) / 3)), epochs=2)
    given = {name: [None if row == gap else row + 0.5 for row in range(3)] for name in columns}
    expected = answer(service, name, {"instances": records(given)})
    assert len(set(expected)) == 3
    for form, content in files(given).items():
        # A sheet stores nothing of an empty last row.
        wanted = expected[:2] if (form, gap) == ("xlsx", 2) else expected
        assert answers(service, name, content) == [wanted, wanted], form


def test_percentages_are_the_same_in_a_sheet_and_in_text(service, name):
    shares = np.arange(1, 61)
    as_text = csv_of({"share": [f"{share}%" for share in shares], "y": shares / 2})
    as_sheet = formatted_xlsx({"share": shares / 100, "y": shares / 2}, {"share": "0%"})
    for model, content in ((name, as_text), (f"{name}-sheet", as_sheet)):
        train(service, model, content)
        for rows in (b"share\n50%\n", formatted_xlsx({"share": [0.5]}, {"share": "0%"})):
            assert answers(service, model, rows) == [pytest.approx([25], abs=1)] * 2


def test_another_unit_is_refused_with_the_cause(service, name):
    train(service, name, csv_of({"mass": [f"{n / 2} kg" for n in range(40)], "y": range(40)}))
    for body in (b"mass\n44 lb\n", {"instances": [{"mass": "44 lb"}]}):
        error = checked(service.post(f"models/{name}/predict", body), 422)["error"]
        assert "are in kg" in error["message"]


def test_a_wrongly_typed_column_is_corrected_without_another_upload(service, name):
    content = b"zip,doors,n\n10115,2,1\n80331,4,2\n10115,5more,3\n80331,5more,7\n"
    first = service.upload(name, content)
    options = "types=zip:category, doors:number&missing=5more"
    second = checked(service.post(f"datasets?from_dataset={name}&{options}", b""), 201)
    direct = checked(service.post(f"datasets?{options}", content), 201)

    assert [column["type"] for column in second["columns"]] == ["category", "number", "number"]
    assert second["columns"] == direct["columns"]
    rows = checked(service.get(f"datasets/{name}/rows"))["items"]
    assert rows[2] == {"zip": "10115", "doors": None, "n": 3}
    assert checked(service.get(f"datasets/{first['id']}")) == first


@pytest.mark.parametrize(
    ("options", "body", "field"),
    [
        ("", b"", "types"),
        ("types=city:number", b"", "city"),
        ("types=town:number", b"", "types"),
        ("types=n:number&decimal=,", b"", "decimal"),
        ("types=n:category&delimiter=;", b"", "delimiter"),
        ("types=n:category", b"n\n1\n", None),
    ],
)
def test_a_correction_that_cannot_be_made_is_refused(service, name, options, body, field):
    service.upload(name, b"city,n\nRome,1\nOslo,2\n")
    reply = service.post(f"datasets?from_dataset={name}&{options}", body)
    assert [each["field"] for each in checked(reply, 422)["error"]["details"]] == [field] * bool(
        field
    )


def test_an_empty_row_is_never_taken_for_a_label_that_was_stored_as_missing(service, name):
    columns = {"region": ["NA", "EU", "APAC"] * 20, "n": range(60), "y": np.arange(60) % 3 + 0.5}
    train(service, name, csv_of(columns), epochs=2)
    direct, stored = answers(service, name, b"region,n\nNA,1\n,\nNA,2\n")
    assert len(direct) == 3
    assert stored is None


def test_a_last_row_with_one_long_label_is_answered(service, name):
    banks = ["Chase", "Citi", "Bank of New York Mellon"]
    train(
        service,
        name,
        csv_of({"bank": banks * 20, "n": range(60), "y": np.arange(60) / 2}),
        epochs=2,
    )
    for content in files({"bank": banks, "n": [1, 3, None]}).values():
        assert len(answer(service, name, content)) == 3


def test_one_columns_decimal_comma_does_not_change_anothers_thousands(service, name):
    halves = np.arange(40) / 2
    train(service, name, csv_of({"a": halves, "b": 99 * halves[::-1], "y": halves}), epochs=2)
    row = {"a": "1,5", "b": "1,200"}
    assert answer(service, name, {"instances": [row]}) is None
    assert answer(service, name, b"a;b\n1,5;1,200\n") == answer(service, name, b"a,b\n1.5,1.2\n")
