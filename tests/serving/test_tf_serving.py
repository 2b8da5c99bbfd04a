import base64

import numpy as np
import pytest

from tests.serving.support import ROWS, add_model, add_version
from tests.support.service import checked


def signature(service, name):
    metadata = checked(service.get(f"/v1/models/{name}/metadata"))
    assert metadata["model_spec"]["name"] == name
    return metadata["metadata"]["signature_def"]["signature_def"]["serving_default"]


def test_rows_and_columns_with_or_without_the_name_from_the_metadata(service, softmax):
    ((name, tensor),) = signature(service, softmax.name)["inputs"].items()
    assert tensor["dtype"] == "DT_FLOAT"
    assert [dim["size"] for dim in tensor["tensor_shape"]["dim"]] == ["-1", "4"]
    x = softmax.x.tolist()
    for request, key in (
        ({"instances": x, "signature_name": "serving_default"}, "predictions"),
        ({"instances": [{name: row} for row in x]}, "predictions"),
        ({"inputs": x}, "outputs"),
        ({"inputs": {name: x}}, "outputs"),
    ):
        reply = checked(service.post(f"/v1/models/{softmax.name}:predict", request))
        assert list(reply) == [key]
        np.testing.assert_allclose(reply[key], softmax.expected, atol=1e-6)


def test_versions_and_labels_choose_the_weights(service, name):
    add_model(service, name, [[0.5]], [2])
    add_version(service, name, [[1]], [0])
    checked(service.put(f"models/{name}/aliases/stable", {"version": 1}))
    for suffix, version, answer in (("", 2, 2), ("/versions/1", 1, 3), ("/labels/stable", 1, 3)):
        base = f"/v1/models/{name}{suffix}"
        assert checked(service.post(f"{base}:predict", {"instances": [2]})) == {
            "predictions": [[answer]]
        }
        assert checked(service.post(f"{base}:regress", {"examples": [{"x": 2}]})) == {
            "results": [answer]
        }
        assert checked(service.get(f"{base}/metadata"))["model_spec"]["version"] == str(version)
        states = checked(service.get(base))["model_version_status"]
        assert [state["version"] for state in states] == (["1"] if suffix else ["2", "1"])
        assert {state["state"] for state in states} == {"AVAILABLE"}


def test_a_table_model_answers_as_on_our_own_route(service, classifier):
    own = checked(service.post(f"models/{classifier}/predict", {"instances": ROWS}))
    inputs = signature(service, classifier)["inputs"]
    assert {name: inputs[name]["dtype"] for name in inputs} == {
        "mass": "DT_FLOAT",
        "coat": "DT_STRING",
    }
    in_base64 = {"b64": base64.b64encode(b"long").decode()}
    for request in (
        {"instances": ROWS},
        {"instances": [{column: [cell] for column, cell in row.items()} for row in ROWS]},
        {"instances": [[10.5, "short"], [20.5, in_base64]]},
        {"inputs": {"coat": ["short", in_base64], "mass": [[10.5], [20.5]]}},
    ):
        (answer,) = checked(service.post(f"/v1/models/{classifier}:predict", request)).values()
        assert answer == own["predictions"]
    examples = {"context": {"coat": "short"}, "examples": [{"mass": [10.5]}]}
    (result,) = checked(service.post(f"/v1/models/{classifier}:classify", examples))["results"]
    assert [label for label, _ in result] == own["class_names"]
    np.testing.assert_allclose([score for _, score in result], own["predictions"][0], atol=1e-6)


def test_one_sigmoid_output_classifies_into_two_classes(service, name):
    add_model(service, name, [[np.log(3)]], [0], "sigmoid")
    (result,) = checked(service.post(f"/v1/models/{name}:classify", {"examples": [{"x": 1}]}))[
        "results"
    ]
    assert dict(result) == pytest.approx({"0": 0.25, "1": 0.75})


def test_warnings_are_added_only_when_there_are_some(service, classifier):
    path, request = f"/v1/models/{classifier}:predict", {"instances": [[10, "green"]]}
    assert checked(service.post(path, request))["warnings"][0]["code"] == "unseen_category"
    assert "green" in checked(service.post(f"{path}?strict=true", request), 400)["error"]


@pytest.mark.parametrize(
    ("suffix", "body", "status"),
    [
        (":predict", '{"instances": [[1, 2, 3]]}', 400),
        (":predict", '{"instances": [[1, 2, 3, "4"]]}', 400),
        (":predict", '{"instances": [[1, 2, 3, NaN]]}', 400),
        (":predict", '{"instances": [{"a": [1, 2, 3, 4]}, 5]}', 400),
        (":predict", '{"instances": [[1, 2, 3, 4]], "inputs": [[1, 2, 3, 4]]}', 400),
        (":predict", '{"instances": [[1, 2, 3, 4]], "signature_name": "other"}', 400),
        (":predict", '{"inputs": {"a": [1], "b": [2]}}', 400),
        (":predict", "[]", 400),
        (":regress", '{"examples": [{"x": [1, 2, 3, 4]}]}', 400),
        (":classify", '{"examples": [[1, 2, 3, 4]]}', 400),
        ("/labels/canary:predict", "{}", 400),
        ("/labels/1:predict", '{"instances": [[1, 2, 3, 4]]}', 400),
        ("/versions/9:predict", "{}", 404),
        ("x:predict", "{}", 404),
    ],
)
def test_an_error_is_one_string(service, softmax, suffix, body, status):
    reply = checked(service.post(f"/v1/models/{softmax.name}{suffix}", data=body), status)
    assert list(reply) == ["error"] and isinstance(reply["error"], str)


def test_a_bare_nan_is_a_missing_cell_of_a_table(service, classifier):
    path = f"/v1/models/{classifier}:predict"
    expected = checked(service.post(path, {"instances": [[None, 'a " NaN'], [10, None]]}))
    body = r'{"instances": [[NaN, "a \" NaN"], [10, NaN]]}'
    assert checked(service.post(path, data=body)) == expected
    assert (
        "finite" in checked(service.post(path, data=body.replace("10", "Infinity")), 400)["error"]
    )


@pytest.mark.parametrize("constant", ["NaN", "Infinity", "-Infinity"])
def test_a_bare_constant_in_a_tensor_is_refused_by_its_position(service, softmax, constant):
    body = f'{{"instances": [[1, 2, {constant}, 4]]}}'
    error = checked(service.post(f"/v1/models/{softmax.name}:predict", data=body), 400)["error"]
    assert f"instances[0][2] is '{constant}'" in error
