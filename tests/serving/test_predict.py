import csv
import gzip
import io
import json

import numpy as np
import pytest

from tests.serving.support import FORMULA, ROWS, add_model, array_of, npy
from tests.support.service import checked

CSV, NPY = {"Accept": "text/csv"}, {"Accept": "application/x-npy"}
TABLE = "coat,mass\nshort,10.5\nlong,20.5\n"


def records(response):
    assert response.headers["Content-Type"] == "text/csv; charset=utf-8", response.text
    return list(csv.DictReader(io.StringIO(response.text)))


def test_a_classifier_gives_its_outputs_and_integer_classes(service, softmax):
    reply = checked(
        service.post(f"models/{softmax.name}/predict", {"instances": softmax.x.tolist()})
    )
    for key in ("predictions", "probabilities"):
        np.testing.assert_allclose(reply.pop(key), softmax.expected, atol=1e-6)
    assert reply == {
        "model": softmax.name,
        "version": 1,
        "classes": softmax.expected.argmax(axis=1).tolist(),
        "class_names": [0, 1, 2],
        "warnings": [],
    }


def test_a_regression_has_no_classes_and_takes_bare_numbers_for_one_input(service, name):
    add_model(service, name, [[0.5]], [2])
    reply = checked(service.post(f"models/{name}/predict", {"instances": [1, 2]}))
    assert reply == {"model": name, "version": 1, "predictions": [[2.5], [3]], "warnings": []}


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, lambda x: x.astype(">f8")])
def test_npy_goes_in_and_comes_out(service, softmax, form):
    reply = service.post(f"models/{softmax.name}/predict", data=npy(form(softmax.x)), headers=NPY)
    np.testing.assert_allclose(array_of(reply), softmax.expected, atol=1e-6)
    assert reply.headers["X-Model-Version"] == "1"


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (b'{"instances": [[1, 2, 3]]}', 422, "[4]"),
        (b'{"instances": [[1, 2, 3, "4"]]}', 422, "instances[0][3]"),
        (b'{"instances": [[1, 2, 3, NaN]]}', 400, "null"),
        (b'{"instances": [{"a": 1}]}', 422, "takes arrays"),
        (b'{"instances": []}', 422, "one or more rows"),
        (b'{"instance": [[1, 2, 3, 4]]}', 422, "Did you mean 'instances'"),
        (b'{"instances": [[1, 2', 400, "not valid JSON"),
        (b"[[1, 2, 3, 4]]", 422, '{"instances"'),
        (b'{"instances": [1, 2, 3, 4]}', 422, "single row"),
        (b"not json", 400, "not valid JSON"),
        (b"null", 422, '{"instances"'),
        (b"{}", 422, "instances"),
        (b"", 400, "empty"),
        (npy(np.full((2, 4), np.inf)), 422, "instances[0][0]"),
        (npy(np.full((2, 4), 1e300)), 422, "instances[0][0]"),
        (npy(np.array([["a"] * 4], object)), 422, "only numbers"),
        (npy(np.zeros((2, 4)))[:-1], 422, "NPY"),
        (gzip.compress(npy(np.zeros((2, 4))), mtime=0), 422, "Content-Encoding: gzip"),
        (npy(np.float32(1)), 422, "one or more rows"),
    ],
    ids=lambda value: value[:30] if isinstance(value, bytes) else "",
)
def test_bad_rows_are_refused_with_the_cause(service, softmax, body, status, words):
    reply = service.post(f"models/{softmax.name}/predict", data=body)
    assert words in checked(reply, status)["error"]["message"]


def test_too_many_rows_are_sent_to_a_dataset(service, softmax):
    reply = service.post(f"models/{softmax.name}/predict", {"instances": [[0] * 4] * 100_001})
    assert "dataset" in checked(reply, 413)["error"]["message"]


@pytest.mark.parametrize(
    "request_",
    [
        {"json": {"instances": [[10.5, "short"], [20.5, "long"]]}},
        {"json": {"instances": [{"kind": "cat", **dict(reversed(row.items()))} for row in ROWS]}},
        {"json": ROWS},
        {"data": TABLE},
        {"data": "\ufeffmass;coat\r\n10,5;short\r\n20,5;long\r\n".encode()},
        {
            "data": "10.5|short\n20.5|long".replace("10.5", "mass|coat\n10.5"),
            "params": {"delimiter": "|"},
        },
        {"data": gzip.compress(TABLE.encode())},
        {"data": "\n".join(map(json.dumps, ROWS))},
        {"data": json.dumps({"instances": ROWS}).encode("utf-16")},
        {"files": {"file": ("rows.csv", TABLE)}},
    ],
)
def test_every_form_of_the_same_rows_gives_the_same_answer(service, classifier, request_):
    path = f"models/{classifier}/predict"
    expected = checked(service.post(path, {"instances": ROWS}))
    assert expected["classes"] == ["cat", "dög"]
    assert checked(service.post(path, **request_)) == expected


def test_one_line_of_json_lines_is_a_table(service, classifier):
    assert checked(service.post(f"models/{classifier}/predict", ROWS[0]))["classes"] == ["cat"]


def test_a_misspelt_column_is_refused_with_the_nearest_name(service, classifier):
    for body in (
        {"json": {"instances": [{"mas": 1, "coat": "long"}]}},
        {"data": "mas,coat\n1,long"},
    ):
        error = checked(service.post(f"models/{classifier}/predict", **body), 422)["error"]
        assert "Did you mean 'mass'" in error["message"]


def test_doubtful_values_warn_and_strict_refuses_them(service, classifier):
    path = f"models/{classifier}/predict"
    rows = {"instances": [ROWS[0], {"mass": None, "coat": "green"}, {"mass": 9e3, "coat": "long"}]}
    warnings = checked(service.post(path, rows))["warnings"]
    assert [(one["row"], one["column"], one["code"]) for one in warnings] == [
        (1, "mass", "imputed"),
        (1, "coat", "unseen_category"),
        (2, "mass", "out_of_range"),
    ]
    checked(service.post(path, rows | {"strict": True}), 422)
    checked(service.post(f"{path}?strict=true", rows), 422)
    checked(service.post(f"{path}?strict=true", data="mass,coat\n10,green"), 422)


def test_an_option_for_table_files_is_refused_with_other_rows(service, classifier):
    reply = service.post(f"models/{classifier}/predict?decimal=,", {"instances": ROWS})
    assert "decimal" in checked(reply, 422)["error"]["message"]


def test_csv_has_a_column_for_each_class_and_no_formula(service, classifier):
    table = "mass,coat\n10,short\n30,green\n"
    cat, other = records(service.post(f"models/{classifier}/predict", data=table, headers=CSV))
    assert (cat["class"], cat["warnings"]) == ("cat", "")
    assert float(cat["probability_cat"]) > 0.5
    assert (other["class"], other["warnings"]) == (f"'{FORMULA}", "unseen_category: coat")
    assert not any(text.startswith(("=", "+", "-", "@")) for text in [*other, *other.values()])


def test_csv_keeps_every_warning_and_json_says_when_it_does_not(service, classifier):
    path, table = f"models/{classifier}/predict", "mass,coat\n" + "10,green\n" * 2500
    reply = service.post(path, data=table, headers=CSV)
    assert [row["warnings"] for row in records(reply)] == ["unseen_category: coat"] * 2500
    assert reply.headers["X-Warning-Count"] == "2500"
    assert checked(service.post(path, data=table))["warnings_truncated"]


def test_the_encoded_matrix_is_what_the_network_takes(service, classifier, name):
    path = f"models/{classifier}"
    reply = checked(service.post(f"{path}/encode", {"instances": ROWS}))
    x = array_of(service.post(f"{path}/encode", data=TABLE, headers=NPY))
    np.testing.assert_array_equal(x, np.float32(reply["encoded"]))
    assert len(reply["columns"]) == x.shape[1]
    exported = service.get(f"{path}/versions/1/model.keras").content
    checked(service.post("models", data={"name": name}, files={"file": exported}))
    bare = checked(service.post(f"models/{name}/predict", data=npy(x)))
    whole = checked(service.post(f"{path}/predict", {"instances": ROWS}))
    assert bare["predictions"] == whole["predictions"]


@pytest.mark.parametrize("depth", [100, 1010, 5000])
def test_deep_nesting_is_refused_on_every_protocol(service, softmax, classifier, depth):
    deep = "[" * depth + "]" * depth
    rows = f'{{"instances": [[1, {deep}]]}}'
    tensor = f'{{"name": "x", "shape": [1, 2], "datatype": "FP32", "data": [1, {deep}]}}'
    for model in (softmax.name, classifier):
        for reply in (
            service.post(f"models/{model}/predict", data=rows),
            service.post(f"models/{model}/predict", files={"file": rows}),
            service.post(f"/v1/models/{model}:predict", data=rows),
            service.post(f"/v2/models/{model}/infer", data=f'{{"inputs": [{tensor}]}}'),
        ):
            assert reply.status_code in (400, 413, 422), reply.text


def test_one_json_line_is_a_record_whatever_the_case_of_its_keys(service, classifier):
    path, record = f"models/{classifier}/predict", {"MASS": 10.5, "Coat": "short"}
    assert checked(service.post(path, record))["classes"] == ["cat"]
