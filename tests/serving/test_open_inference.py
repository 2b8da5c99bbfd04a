import json

import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from tests.serving.support import ROWS, add_model, add_version
from tests.support.service import checked


@pytest.fixture
def client(service):
    with triton.InferenceServerClient(f"127.0.0.1:{service.port}") as connected:
        yield connected


def tensor(array, name="input", **options):
    given = triton.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype))
    return given.set_data_from_numpy(array, **options)


def test_health_and_metadata(client, softmax):
    assert client.is_server_live() and client.is_server_ready()
    assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
    assert client.is_model_ready(softmax.name) and client.is_model_ready(softmax.name, "1")
    assert not client.is_model_ready(softmax.name, "2") and not client.is_model_ready("absent")
    metadata = client.get_model_metadata(softmax.name)
    assert metadata["versions"] == ["1"]
    assert [(one["datatype"], one["shape"]) for one in metadata["inputs"]] == [("FP32", [-1, 4])]
    assert metadata["outputs"] == [
        {"name": "predictions", "datatype": "FP32", "shape": [-1, 3]},
        {"name": "classes", "datatype": "INT64", "shape": [-1]},
    ]


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
def test_the_client_works_on_its_defaults_and_compressed(client, softmax, compression):
    options = {"request_id": "7", "request_compression_algorithm": compression}
    result = client.infer(softmax.name, [tensor(softmax.x)], **options)
    np.testing.assert_allclose(result.as_numpy("predictions"), softmax.expected, atol=1e-6)
    np.testing.assert_array_equal(result.as_numpy("classes"), softmax.expected.argmax(axis=1))
    reply = result.get_response()
    assert (reply["id"], reply["model_name"], reply["model_version"]) == ("7", softmax.name, "1")
    assert "data" not in reply["outputs"][0]


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("dtype", ["?", "u1", "u8", "i2", "i8", "f4", "f8"])
def test_any_numeric_type_will_do_and_an_alias_names_a_version(
    client, service, name, dtype, binary
):
    add_model(service, name, [[1], [2]], [0])
    checked(service.put(f"models/{name}/aliases/stable", {"version": 1}))
    add_version(service, name, [[0], [0]], [0])
    x = tensor(np.array([[1, 0], [1, 1]], dtype), binary_data=binary)
    outputs = [triton.InferRequestedOutput("predictions", binary_data=binary)]
    result = client.infer(name, [x], model_version="stable", outputs=outputs)
    assert result.as_numpy("predictions").tolist() == [[1], [3]]


@pytest.mark.parametrize("binary", [True, False])
def test_a_table_model_takes_columns_or_whole_rows(client, service, classifier, binary):
    own = checked(service.post(f"models/{classifier}/predict", {"instances": ROWS}))
    assert client.get_model_metadata(classifier)["inputs"] == [
        {"name": "mass", "datatype": "FP32", "shape": [-1]},
        {"name": "coat", "datatype": "BYTES", "shape": [-1]},
    ]
    for inputs in (
        {"coat": np.array(["short", "long"], object), "mass": np.float32([[10.5], [20.5]])},
        {"mass": np.array([["10.5", "short"], ["20.5", "long"]], object)},
    ):
        tensors = [tensor(array, name, binary_data=binary) for name, array in inputs.items()]
        result = client.infer(classifier, tensors)
        np.testing.assert_array_equal(
            result.as_numpy("predictions"), np.float32(own["predictions"])
        )
        assert [label.decode() for label in result.as_numpy("classes")] == own["classes"]


def test_warnings_and_strict_are_parameters(service, classifier):
    inputs = [
        {"name": "mass", "shape": [1], "datatype": "FP64", "data": [None]},
        {"name": "coat", "shape": [1], "datatype": "BYTES", "data": ["long"]},
    ]
    path = f"/v2/models/{classifier}/infer"
    reply = checked(service.post(path, {"inputs": inputs}))
    assert json.loads(reply["parameters"]["warnings"])[0]["code"] == "imputed"
    checked(service.post(path, {"inputs": inputs, "parameters": {"strict": True}}), 400)


def test_nested_json_gives_flat_json(service, softmax):
    given = {"name": "x", "shape": [5, 4], "datatype": "FP32", "data": softmax.x.tolist()}
    reply = checked(service.post(f"/v2/models/{softmax.name}/infer", {"inputs": [given]}))
    np.testing.assert_allclose(reply["outputs"][0]["data"], softmax.expected.ravel(), atol=1e-6)


@pytest.mark.parametrize(
    ("array", "words"),
    [
        (np.zeros((1, 3), "f4"), "shaped"),
        (np.zeros(4, "f4"), "single row"),
        (np.full((1, 4), np.nan, "f2"), "finite"),
        (np.full((1, 4), 1e300), "finite"),
        (np.full((1, 4), "1", object), "text"),
    ],
)
def test_the_client_understands_a_refusal(client, softmax, array, words):
    with pytest.raises(InferenceServerException, match=words) as refusal:
        client.infer(softmax.name, [tensor(array)])
    assert refusal.value.status() == "400"


@pytest.mark.parametrize(
    ("change", "binary", "words"),
    [
        ({"data": [1, 2, 3]}, b"", "declares the shape"),
        ({"data": [[1, 2], [3, 4]]}, b"", "declares the shape"),
        ({"data": [1, 2, 3, "4"]}, b"", "not a number"),
        ({"data": [1, 2, 3, 4.5], "datatype": "INT32"}, b"", "not INT32"),
        ({"data": [1, 2, 3, 400], "datatype": "UINT8"}, b"", "wider"),
        ({"data": [1, 2, 3, 4], "datatype": "FP33"}, b"", "unknown datatype"),
        ({"data": [1, 2, 3, 4], "shape": [-1, 4]}, b"", "shape"),
        ({"data": [1, 2, 3, 4]}, b"\0", "belong to no input"),
        ({"parameters": {"binary_data_size": 16}}, bytes(15), "binary_data_size"),
        ({"parameters": {"binary_data_size": 15}}, bytes(15), "takes 16"),
        ({"parameters": {"shared_memory_region": "a"}}, b"", "not supported"),
        ({}, b"", "list"),
    ],
)
def test_a_tensor_that_belies_its_description_is_refused(service, softmax, change, binary, words):
    given = {"name": "x", "shape": [1, 4], "datatype": "FP32", **change}
    header = json.dumps({"inputs": [given]}).encode()
    length = {"Inference-Header-Content-Length": str(len(header))}
    reply = service.post(f"/v2/models/{softmax.name}/infer", data=header + binary, headers=length)
    assert words in checked(reply, 400)["error"]
