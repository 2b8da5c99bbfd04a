import re
import subprocess
import sys
from pathlib import Path

import pytest
from openapi_spec_validator import validate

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
