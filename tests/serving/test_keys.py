"""`keep`, `explain`, Parquet and warnings, in every form of reply."""

import csv
import io
import json

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from tests.serving.support import ROWS, add_model, npy
from tests.support.service import checked
from tests.support.uploads import csv_of

FORMS = {
    "json": "application/json",
    "jsonl": "application/jsonl",
    "csv": "text/csv",
    "parquet": "application/vnd.apache.parquet",
    "npy": "application/x-npy",
}
IDS = ["007", "NA", "12345678901234567890", 'a,"b"', "é", "-5"]
TABLE = {"id": IDS, "mass": ["10.50", "20", "30", "1e1", "20.0", "30"], "coat": ["short"] * 6}


def rows_in(reply, form):
    assert reply.status_code == 200, reply.text
    if form == "json":
        return reply.json()["kept"]
    if form == "jsonl":
        return list(map(json.loads, reply.content.splitlines()))
    if form == "csv":
        return list(csv.DictReader(io.StringIO(reply.text)))
    if form == "parquet":
        return parquet.read_table(pa.BufferReader(reply.content)).to_pylist()
    array = np.load(io.BytesIO(reply.content))
    return [dict(zip(array.dtype.names, row, strict=True)) for row in array.tolist()]


def predicted(service, model, query, body, form):
    reply = service.post(f"models/{model}/predict?{query}", body, headers={"Accept": FORMS[form]})
    if reply.status_code == 202:
        reply = service.get(reply.json()["result"]["download"])
    return rows_in(reply, form)


@pytest.mark.parametrize("form", FORMS)
def test_a_files_cells_come_back_as_they_were_written(service, classifier, form):
    rows = predicted(service, classifier, "keep=id,mass&strict=true", csv_of(TABLE), form)
    assert [(row["id"], row["mass"]) for row in rows] == list(zip(IDS, TABLE["mass"], strict=True))


@pytest.mark.parametrize("form", FORMS)
def test_a_key_in_json_rows_gets_no_warning(service, classifier, form):
    instances = [row | {"id": 2**60 + number} for number, row in enumerate(ROWS)]
    rows = predicted(service, classifier, "keep=id&strict=true", {"instances": instances}, form)
    assert [int(row["id"]) for row in rows] == [2**60, 2**60 + 1]


@pytest.mark.parametrize("form", ["jsonl", "csv", "parquet", "npy"])
def test_a_job_keeps_keys_in_line_over_many_chunks(service, classifier, name, form):
    count = 20_000
    mass = ["" if row % 3 == 1 else "10" for row in range(count)]
    service.upload(
        name,
        csv_of(
            {
                "id": range(count),
                "day": ["2024-01-31"] * count,
                "mass": mass,
                "coat": ["long"] * count,
            }
        ),
    )
    request = {"dataset": name, "background": True}
    rows = predicted(service, classifier, "keep=id&keep=day&wait=120", request, form)
    assert [str(row["id"]) for row in rows] == list(map(str, range(count)))
    assert {str(row["day"]) for row in rows} == {"2024-01-31"}
    (job,) = checked(service.get(f"jobs?dataset={name}"))["items"]
    (kind,) = job["result"]["warnings"]
    assert (kind["code"], kind["column"], kind["row"], kind["count"]) == (
        "imputed",
        "mass",
        1,
        6667,
    )
    if form != "npy":
        assert [bool(row["warnings"]) for row in rows] == [not each for each in mass]


def test_parquet_keys_keep_their_type(service, classifier):
    table = pa.table({"id": [2**62 + 1, None], "mass": [10.0, 20.0], "coat": ["long"] * 2})
    parquet.write_table(table, file := io.BytesIO())
    rows = predicted(service, classifier, "keep=id", file.getvalue(), "parquet")
    assert [(row["id"], row["class"]) for row in rows] == [(2**62 + 1, "cat"), (None, "dög")]


def test_formulas_stay_text_in_csv_and_unchanged_elsewhere(service, classifier):
    instances = [ROWS[0] | {"=id": key, "class": 1} for key in ("=1+1", " @x", "+1", "a")]
    asked = (service, classifier, "keep=%3Did,class", {"instances": instances})
    rows = predicted(*asked, "csv")
    assert [row["'=id"] for row in rows] == ["'=1+1", "' @x", "+1", "a"]
    assert (rows[0]["input_class"], rows[0]["class"]) == ("1", "cat")
    assert predicted(*asked, "parquet")[0]["=id"] == "=1+1"


def test_an_array_model_takes_a_table_with_a_key(service, name):
    add_model(service, name, [[2], [1]], [0])
    rows = predicted(service, name, "keep=id", b"id,a,b\n01,1,2\n02,3,4\n", "csv")
    assert [(row["id"], row["prediction"]) for row in rows] == [("01", "4"), ("02", "10")]
    checked(service.post(f"models/{name}/predict?keep=id", npy(np.ones((1, 2)))), 422)


def test_an_absent_key_is_refused_with_the_nearest_name(service, classifier):
    reply = service.post(f"models/{classifier}/predict?keep=idd", csv_of(TABLE))
    assert "Did you mean 'id'" in checked(reply, 422)["error"]["message"]


def test_an_npy_reply_tells_its_warnings(service, classifier):
    request = {"instances": [{"mass": 10, "coat": "wöolly"}] * 2}
    reply = service.post(f"models/{classifier}/predict", request, headers={"Accept": FORMS["npy"]})
    (kind,) = json.loads(reply.headers["X-Warnings"])
    assert (kind["code"], kind["count"]) == ("unseen_category", 2)
    assert "wöolly" in kind["message"]


@pytest.mark.parametrize(
    ("accept", "status"),
    [
        ("application/xml", 406),
        ("application/json;q=0", 406),
        ("application/json; charset=utf-8", 200),
        ("text/html, image/gif, *; q=.2, */*; q=.2", 200),
    ],
)
def test_a_type_that_cannot_be_given_is_refused(service, classifier, accept, status):
    path = f"models/{classifier}/predict"
    checked(service.post(path, {"instances": ROWS}, headers={"Accept": accept}), status)


@pytest.mark.parametrize("form", ["jsonl", "csv", "parquet"])
def test_explanations_are_the_same_in_a_jobs_file(service, classifier, form):
    request = {"dataset": classifier}
    reply = checked(service.post(f"models/{classifier}/predict?explain=true", request), 200)
    expected = [each["contributions"]["mass"] for each in reply["explanations"]]
    first = reply["explanations"][0]
    assert first["base"] + sum(first["contributions"].values()) == pytest.approx(
        max(reply["probabilities"][0]), abs=1e-5
    )
    rows = predicted(
        service, classifier, "explain=true&wait=120", request | {"background": True}, form
    )
    found = [
        row["explanation"]["contributions"]["mass"]
        if form == "jsonl"
        else float(row["contribution_mass"])
        for row in rows
    ]
    assert found == pytest.approx(expected, abs=1e-5)


def test_long_ids_are_never_rounded(service, classifier, name):
    ids = ["123456789012345678", "123456789012345679"]
    table = pa.table(
        {
            "id": pa.array(ids).cast(pa.decimal128(18)),
            "mass": pa.array([10, 20]).cast(pa.decimal128(19)),
            "coat": ["long"] * 2,
        }
    )
    parquet.write_table(table, file := io.BytesIO())
    service.upload(name, file.getvalue())
    for body in (file.getvalue(), {"dataset": name}):
        rows = predicted(service, classifier, "keep=id", body, "jsonl")
        assert [(row["id"], row["class"]) for row in rows] == [(ids[0], "cat"), (ids[1], "dög")]
    checked(
        service.post(
            f"models/{classifier}/predict?keep=id", {"instances": [ROWS[0] | {"id": 2**70}]}
        ),
        422,
    )


@pytest.mark.parametrize("body", [b"Mass,Coat\n10,long\n", {"instances": ROWS[:1]}])
def test_a_key_is_named_as_it_was_asked_for(service, classifier, body):
    assert [list(row) for row in predicted(service, classifier, "keep=COAT", body, "json")] == [
        ["COAT"]
    ]
