"""What scripts and other services rely on: `require_success`, webhooks and a generated client."""

import base64
import csv
import json
import os
import re
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from standardwebhooks import Webhook

from tests.support.servers import free_port, wait_until
from tests.support.service import XOR, Process, Service, checked, dense_architecture
from tests.support.uploads import csv_of
from tests.training.runs import birds

SECRET = "whsec_" + base64.b64encode(b"0123456789abcdef" * 2).decode()
ROOT = Path(__file__).parents[2]
PAGE = "docs/how-to/retrain-on-a-schedule.md"
JOB = {
    "architecture": dense_architecture(2, (4, "tanh"), (1, "linear")),
    "loss": "mse",
    "epochs": 3,
}
FAILING = {"epochs": 500, "optimizer": {"class_name": "SGD", "config": {"learning_rate": 1e6}}}
ENDLESS = {"epochs": 1_000_000, "batch_size": 1}


def xor_job(service, name, **settings):
    service.upload(name, XOR)
    return {"model": name, "dataset": name, **JOB, **settings}


class Receiver(ThreadingHTTPServer):
    """Answers with each of `statuses` in turn, and then with 204. None hangs."""

    def __init__(self, port, statuses=()):
        super().__init__(("127.0.0.1", port), _Handler)
        self.statuses, self.calls, self.events = list(statuses), [], []
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        event, server = Webhook(SECRET).verify(body, dict(self.headers)), self.server
        server.calls.append((self.path, self.headers["webhook-id"], time.monotonic()))
        if (status := server.statuses.pop(0) if server.statuses else 204) is None:
            server.closing.wait()
            return
        if status == 204:
            server.events.append(event)
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    def log_message(self, *_):
        pass


def hooked(port):
    url = f"http://127.0.0.1:{port}/hook?token=hush"
    return Service(env={"CHAINRULE_WEBHOOK_URL": url, "CHAINRULE_WEBHOOK_SECRET": SECRET})


def test_each_end_and_each_move_of_an_alias_is_one_signed_event():
    with Receiver(port := free_port()) as receiver, hooked(port) as service:
        request = xor_job(service, "xor")
        good = service.train(**request)
        bad = checked(service.post("jobs?wait=60", request | FAILING))
        stopped = checked(service.post("jobs", request | ENDLESS))
        wait_until(lambda: checked(service.get(f"jobs/{stopped['id']}"))["epoch"], "an epoch")
        checked(service.post(f"jobs/{stopped['id']}/cancel"))
        sweep = checked(
            service.post("sweeps?wait=60", {"job": request, "grid": {"epochs": [1, 2]}})
        )
        for version in (1, 1, 2):
            checked(service.put("models/xor/aliases/live", {"version": version}))
        checked(service.post("models/xor/aliases/live/rollback"))
        wait_until(lambda: len(receiver.events) == 9, "the events", 30)
        found = [(each["type"], each["data"]) for each in receiver.events]
        assert found[:2] == [("job.succeeded", good), ("job.failed", bad)]
        assert (found[2][0], found[2][1]["id"]) == ("job.cancelled", stopped["id"])
        assert [data["sweep"] for _, data in found[3:5]] == [sweep["id"]] * 2
        assert (found[5][0], found[5][1]["version"]) == ("sweep.ended", 2)
        moves = [(kind, data["previous_version"], data["version"]) for kind, data in found[6:]]
        assert moves == [("alias.moved", None, 1), ("alias.moved", 1, 2), ("alias.moved", 2, 1)]
        assert "hush" not in service.log


@pytest.mark.slow
def test_an_event_outlasts_an_outage_a_restart_refusals_a_redirect_and_a_hang():
    with hooked(port := free_port()) as service:
        request = xor_job(service, "xor")
        first = service.train(**request)
        wait_until(lambda: "ConnectError" in service.log, "a refused connection")
        service.stop()
        with Receiver(port, [500, 307, None]) as receiver:
            service.start()
            wait_until(lambda: len(receiver.calls) == 3, "the call that hangs")
            second = service.train(**request)
            assert not receiver.events
            wait_until(lambda: len(receiver.events) == 2, "both events")
    assert {each["data"]["id"] for each in receiver.events} == {first["id"], second["id"]}
    paths, ids, times = zip(*receiver.calls, strict=True)
    assert set(paths) == {"/hook?token=hush"}
    assert len(set(ids[:3])) == 1
    assert times[1] - times[0] >= 2
    assert times[2] - times[1] >= 4
    assert "hush" not in service.log


@pytest.mark.parametrize(
    "settings",
    [
        {"URL": "http://127.0.0.1/"},
        {"SECRET": SECRET},
        {"URL": "file:///tmp/x", "SECRET": SECRET},
        {"URL": "http://127.0.0.1/", "SECRET": "not base64!"},
    ],
)
def test_half_a_webhook_stops_the_command(settings):
    process = Process(env={f"CHAINRULE_WEBHOOK_{key}": value for key, value in settings.items()})
    done = process.cli("migrate", check=False)
    assert done.returncode == 1
    assert "CHAINRULE_WEBHOOK_" in done.stderr
    assert SECRET not in done.stderr


def test_require_success_answers_409_with_the_cause(service, name):
    request, query = xor_job(service, name), "?wait=60&require_success=true"
    assert checked(service.post(f"jobs{query}", request), 202)["status"] == "succeeded"
    error = checked(service.post(f"jobs{query}", request | FAILING), 409)["error"]
    path = f"jobs/{error['details'][0]['job']}"
    assert error["code"] == "job_failed"
    assert checked(service.get(path))["error"]["message"] in error["message"]
    checked(service.get(path + query), 409)
    error = checked(service.post("jobs?wait=0.1&require_success=true", request | ENDLESS), 409)[
        "error"
    ]
    path = f"jobs/{error['details'][0]['job']}"
    checked(service.post(f"{path}/cancel"))
    assert (error["code"], checked(service.get(path + query), 409)["error"]["code"]) == (
        "not_finished",
        "job_cancelled",
    )
    sweep = {"job": request, "grid": {"batch_size": [2, 4]}}
    checked(service.post(f"sweeps{query}", sweep), 202)
    sweep["job"] = request | FAILING
    assert checked(service.post(f"sweeps{query}", sweep), 409)["error"]["code"] == "sweep_failed"


CLIENT_SCRIPT = """
import sys
from client import Client
from client.api.datasets import datasets_upload_dataset
from client.api.jobs import jobs_get_job, jobs_submit_job
from client.api.predictions import predictions_predict
from client.api.versions import versions_get_version
from client.models import DatasetsUploadDatasetJsonArrays as Arrays, JobRequest, RowsRequest
from client.types import File

url, path, name = sys.argv[1:]
given = {"client": Client(url, httpx_args={"trust_env": False}, raise_on_unexpected_status=True)}
assert datasets_upload_dataset.sync(body=Arrays(x=[[0]], y=[1]), **given).kind == "arrays"
dataset = datasets_upload_dataset.sync(body=File(open(path, "rb").read()), name=name, **given)
job = jobs_submit_job.sync(body=JobRequest(model=name, dataset=dataset.id, target="kind"), **given)
job = jobs_get_job.sync(job.id, wait=120, require_success=True, **given)
version = versions_get_version.sync(name, str(job.version), **given)
row = {"id": 7, "wing": 180, "mass": 3600, "shore": "north", "ringed": True}
rows = RowsRequest(instances=[row])
reply = predictions_predict.sync(name, body=rows, keep=["id"], explain=True, **given)
print(version.version, reply.classes, reply.kept[0]["id"], reply.explanations[0].class_)
print(jobs_get_job.sync("absent", **given).error.code)
"""


def test_a_generated_client_uploads_trains_waits_and_predicts(service, name, tmp_path):
    (tmp_path / "openapi.json").write_bytes(service.get("/openapi.json").content)
    (tmp_path / "birds.csv").write_bytes(csv_of(birds()))
    downloads = ("application/zip", "application/x-hdf5", "image/svg+xml", "image/jpeg")
    as_files = dict.fromkeys(downloads, "application/octet-stream")
    (tmp_path / "config.json").write_text(
        json.dumps({"content_type_overrides": as_files, "post_hooks": []})
    )
    generate = "-m openapi_python_client generate --path openapi.json --config config.json"
    generate += " --meta none --output-path client --fail-on-warning"
    for arguments in (generate.split(), ["-c", CLIENT_SCRIPT, service.url, "birds.csv", name]):
        done = subprocess.run(
            [sys.executable, *arguments], cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.splitlines() == ["1 ['tern'] 7 tern", "job_not_found"]


def test_the_monthly_script_promotes_only_a_better_model_and_stops_at_a_failure(
    service, name, tmp_path
):
    (script,) = re.findall(r"```bash\n(.*?)```", (ROOT / PAGE).read_text(), re.S)
    script = script.replace("models/churn", f"models/{name}").replace('"churn"', f'"{name}"')
    (tmp_path / "monthly.sh").write_text(script)

    def customers(file, first, count):
        random = np.random.default_rng(first)
        calls, months = random.uniform(0, 9, (2, count)).round(2)
        leaves = np.where(np.sin(calls) * 3 + random.normal(size=count) > months - 4, "yes", "no")
        ids = [f"{number:06}" for number in range(first, first + count)]
        columns = {"customer_id": ids, "calls": calls, "months": months, "churned": leaves}
        (tmp_path / file).write_bytes(csv_of(columns))
        return ids

    def month(rows):
        customers("history.csv", 0, rows)
        done = subprocess.run(
            ["bash", "monthly.sh"],
            cwd=tmp_path,
            env=os.environ | {"API": service.api},
            capture_output=True,
            text=True,
        )
        return done, service.get(f"models/{name}/aliases/production").json().get("version")

    customers("recent.csv", 10_000, 1_000)
    ids = customers("current.csv", 20_000, 50)
    for rows, holder in ((60, 1), (3_000, 2), (100, 2)):
        done, version = month(rows)
        assert (done.returncode, version) == (0, holder), done.stdout + done.stderr
    scores = (tmp_path / "scores.csv").read_text()
    assert [row["customer_id"] for row in csv.DictReader(scores.splitlines())] == ids
    (tmp_path / "current.csv").write_text("customer_id,colour\n1,red\n")
    done, _ = month(100)
    assert done.returncode != 0
    assert "calls" in done.stderr
    assert (tmp_path / "scores.csv").read_text() == scores
