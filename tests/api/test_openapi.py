import re
import subprocess
import sys
from pathlib import Path

import pytest
from openapi_spec_validator import validate

from chainrule.serving.bulk import MOST_COMPARED
from chainrule.tabular.reading.options import CHOOSABLE_TYPES
from tests.support.api_reference import Reader, in_page_order
from tests.support.service import XOR, Service, checked, dense_architecture

# Our checks go beyond what a schema can say, so a request that fits the schema may be refused.
NOT_PROMISED = "positive_data_acceptance"


@pytest.fixture(scope="module")
def document(service):
    return checked(service.get("/openapi.json"))


def test_the_document_is_valid_openapi_and_describes_every_operation(document):
    validate(document)
    assert "/v1/models/{name}:predict" in document["paths"]
    for path, operations in document["paths"].items():
        assert all(operation["summary"] for operation in operations.values()), path


def undescribed(node, place=""):
    """The place of every field and parameter under `node` that has no description."""
    if isinstance(node, list):
        node = dict(enumerate(node))
    if not isinstance(node, dict):
        return
    named = dict(node.get("properties", {}))
    if isinstance(node.get("parameters"), list):
        named |= {parameter["name"]: parameter for parameter in node["parameters"]}
    yield from (f"{place}/{name}" for name, each in named.items() if not each.get("description"))
    for key, child in node.items():
        if key != "examples":
            yield from undescribed(child, f"{place}/{key}")


def test_every_field_and_parameter_is_described(document):
    assert list(undescribed(document)) == []


def test_the_search_for_undescribed_fields_finds_nested_ones():
    nested = {"anyOf": [{"properties": {"a": {"description": "A.", "properties": {"b": {}}}}}]}
    found = undescribed({"schema": nested, "parameters": [{"name": "c", "description": ""}]})
    assert list(found) == ["/c", "/schema/anyOf/0/properties/a/b"]


def test_descriptions_agree_with_the_constants_that_they_quote(document):
    upload = document["paths"]["/api/v1/datasets"]["post"]
    [types] = [each["description"] for each in upload["parameters"] if each["name"] == "types"]
    assert all(kind in types for kind in CHOOSABLE_TYPES)
    versions = document["components"]["schemas"]["CompareRequest"]["properties"]["versions"]
    assert f"newest {MOST_COMPARED}." in versions["description"]


def test_tags_are_described_and_summaries_are_plain_text(document):
    tags = {tag["name"]: tag["description"] for tag in document["tags"]}
    assert list(tags)[:3] == ["datasets", "jobs", "predictions"]
    for _, _, operation in in_page_order(document):
        assert tags[operation["tags"][0]]
        assert "`" not in operation["summary"]


def test_every_body_and_required_parameter_has_an_example(document):
    for method, path, operation in in_page_order(document):
        for media_type, body in operation.get("requestBody", {}).get("content", {}).items():
            assert body.get("examples"), (method, path, media_type)
        for parameter in operation["parameters"]:
            assert "example" in parameter or not parameter.get("required"), (path, parameter)


@pytest.mark.slow
@pytest.mark.parametrize("every_example", [False, True], ids=["prefilled", "every"])
def test_the_examples_succeed_from_the_top_of_the_page_down(every_example):
    with Service("serve", "--workers", 1) as service:
        Reader(service).go_down_the_page(every_example)


def test_blank_form_fields_count_as_left_out(service, name):
    blank = {"x": (None, ""), "y": ("", b""), "name": (None, "")}
    table = {"file": ("table.csv", "a,b\n1,2\n3,4\n")}
    assert checked(service.post(f"datasets?name={name}", files=blank | table), 201)["name"] == name
    # A blank name with no other, and an empty file that was chosen, are still mistakes.
    refusal = checked(service.post("datasets", files=blank | table), 422)
    assert refusal["error"]["code"] == "invalid_name"
    checked(service.post("datasets", files=table | {"x": ("x.npy", b"")}), 422)


def test_the_docs_page_loads_only_the_services_own_files(service):
    addresses = re.findall(r'(?:src|href)="(.*?)"', service.get("/docs").text)
    assert any(address.endswith(".js") for address in addresses)
    for address in addresses:
        assert address.startswith("/") and not address.startswith("//")
        assert service.get(address).ok


def run_schemathesis(service, folder, parameters, *options):
    settings = "".join(f'"{name}" = "{value}"\n' for name, value in parameters.items())
    if parameters:
        # TF Serving's versions are integers, which Schemathesis must stay free to make invalid.
        settings += '[[operations]]\ninclude-path-regex = "^/(api|v2)/"\n'
        settings += 'parameters = {"path.version" = "1"}\n'
    (folder / "schemathesis.toml").write_text(f'[parameters]\n"query.wait" = 0\n{settings}')
    command = [
        *(Path(sys.executable).with_name("schemathesis"), "run", f"{service.url}/openapi.json"),
        *("--checks=all", f"--exclude-checks={NOT_PROMISED}", "--generation-deterministic"),
        *("--max-examples=10", "--request-timeout=120", "--suppress-health-check=all", *options),
    ]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-20_000:] + done.stderr


@pytest.mark.slow
def test_schemathesis_finds_no_server_error_and_no_mismatch(tmp_path):
    with Service("serve", "--workers", 1) as service:
        service.upload("xor", XOR)
        architecture = dense_architecture(2, (3, "tanh"), (1, "sigmoid"))
        request = {"model": "xor", "dataset": "xor", "architecture": architecture, "epochs": 3}
        job = service.train(**request)
        sweep = {"job": request, "grid": {"optimizer": ["sgd", "adam"]}}
        sweep = checked(service.post("sweeps?wait=120", sweep))
        checked(service.put("models/xor/aliases/live", {"version": 1}))
        # Made-up names would all end at a 404, so the first run is given real ones.
        real = {
            "path.name": "xor",
            "path.dataset": "xor",
            "path.alias": "live",
            "path.label": "live",
            "path.job_id": job["id"],
            "path.sweep_id": sweep["id"],
        }
        run_schemathesis(
            service, tmp_path, real, "--exclude-method=DELETE", "--phases=coverage,fuzzing"
        )
        run_schemathesis(service, tmp_path, {}, "--phases=fuzzing", "--max-examples=5")
