"""Heavy work happens in helper processes, limits hold, and a stalled body holds nothing."""

import gzip
import io
import json
import socket
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np
import openpyxl
import psutil
import pytest

from chainrule import limits, load
from chainrule.errors import Overloaded, Unavailable
from chainrule.serving import tensors
from tests.operations.support import error_code
from tests.serving.support import add_model
from tests.support import uploads
from tests.support.servers import signal_all, wait_until
from tests.support.service import Service, checked, dense_architecture

ONE = {"instances": [[1]]}
PADDED = json.dumps(ONE).encode().ljust(load.LARGE_BODY_BYTES + 1)


@pytest.fixture(scope="module")
def api(service):
    """The shared service's data, behind a short time-out."""
    env = {"CHAINRULE_BODY_TIMEOUT_SECONDS": 2}
    with Service("api", data_dir=service.data_dir, env=env) as running:
        add_model(running, "heavy", [[1]], [0])
        running.upload("heavy", "a,y\n" + "".join(f"{n},{2 * n}\n" for n in range(50)))
        service.train(model="heavy-table", dataset="heavy", target="y", epochs=1)
        yield running


@contextmanager
def stalled(api, path, declared, sent=b"{", headers=""):
    with socket.create_connection(("127.0.0.1", api.port), timeout=60) as client:
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\n{headers}Content-Length: {declared}"
        client.sendall(f"{head}\r\n\r\n".encode() + sent)
        yield client


def test_stalled_bodies_hold_up_nobody_and_are_cut_off_with_408(api):
    predict = "/api/v1/models/heavy/predict"
    with ExitStack() as stack:
        clients = [
            stack.enter_context(stalled(api, *request))
            for request in (
                *[(predict, 2 * limits.MB, PADDED)] * 40,
                (predict, 100),
                ("/api/v1/datasets", limits.GB),
                ("/login", 100, b"k", "Content-Type: application/x-www-form-urlencoded\r\n"),
            )
        ]
        checked(api.post("models/heavy-table/predict", b"a\n1\n"))
        checked(api.post(predict, data=iter([json.dumps(ONE).encode()])))
        checked(api.post(predict, PADDED))
        for client in clients:
            reply = client.makefile("rb").read()
            assert reply.startswith(b"HTTP/1.1 408") and b"request_timeout" in reply
    wait_until(lambda: not list(api.data_dir.glob("scratch/*/body")), "their files to go")


def helpers(api):
    def is_helper(process):
        with suppress(psutil.NoSuchProcess, OSError):
            is_first_to_go = Path(f"/proc/{process.pid}/oom_score_adj").read_text() == "500\n"
            return is_first_to_go and process.status() != psutil.STATUS_ZOMBIE

    return list(filter(is_helper, api.descendants()))


def test_with_its_helpers_stuck_or_killed_the_api_answers_small_requests(api):
    checked(api.post("models/heavy/predict", PADDED))
    signal_all(stuck := [*helpers(api), helpers(api)[0].parent()], "suspend")
    paths = "models/heavy/predict", "/v1/models/heavy:predict"
    with ThreadPoolExecutor(40) as pool:
        try:
            count = load.LARGE.most_admitted + 1
            replies = [pool.submit(api.post, paths[n % 2], PADDED) for n in range(count)]
            refusal = next(as_completed(replies)).result()
            assert (refusal.status_code, refusal.headers["Retry-After"]) == (429, "1")
            assert checked(api.post(paths[0], ONE))["predictions"] == [[1]]
            checked(api.post("models/heavy-table/predict", b"a\n1\n"))
        finally:
            signal_all(stuck, "kill")
        statuses = [reply.result().status_code for reply in replies]
    assert set(statuses) == {200, 429, 503} and statuses.count(200) >= count - 3


def test_a_lane_refuses_past_its_places_and_its_wait_and_gives_them_back():
    lane = load.Lane(most_running=1, most_admitted=2, longest_wait_seconds=0.01)
    with lane.turn():
        for _ in range(3):
            with pytest.raises(Unavailable), lane.turn():
                pass
    with (single := load.Lane(1, 1)).turn(), pytest.raises(Overloaded), single.turn():
        pass


def far_cell():
    workbook, file = openpyxl.Workbook(), io.BytesIO()
    workbook.active["A1"] = workbook.active["T1048576"] = "a"
    workbook.save(file)
    return file.getvalue()


def orthogonal(side):
    architecture = dense_architecture(side, (side, "relu"))
    architecture["config"]["layers"][0]["config"]["kernel_initializer"] = "orthogonal"
    return json.dumps({"seed": 1, "architecture": architecture}).encode()


ROWS = limits.PREDICTION_FILE_ROWS + 1
PAST_A_LIMIT = {
    "Parquet rows": ("models/heavy-table/predict", lambda: uploads.parquet({"a": np.zeros(ROWS)})),
    "CSV rows": ("models/heavy-table/predict", lambda: b"a\n" + b"1\n" * ROWS),
    "JSON values": (
        "models/heavy/predict",
        lambda: b'{"instances": [' + b"[]," * 9_000_000 + b"]}",
    ),
    "JSON values in a dataset": ("datasets", lambda: b"[" + b"{}," * 6_000_000 + b"{}]"),
    "a job's size": ("jobs", lambda: b"[" + b"0," * 30_000_000 + b"0]"),
    "a sheet's span": ("datasets", far_cell),
    "orthogonal weights": ("models/heavy/versions", lambda: orthogonal(9000)),
}


@pytest.mark.parametrize("case", PAST_A_LIMIT)
def test_a_small_request_that_stands_for_too_much_gets_413(api, case):
    path, body = PAST_A_LIMIT[case]
    reply = api.post(path, gzip.compress(body(), 1), headers={"Content-Encoding": "gzip"})
    assert error_code(reply, 413) == "limit_exceeded"


def test_a_long_reply_from_a_helper_arrives_whole(api):
    x = np.arange(2_000_000, dtype=np.float32).reshape(-1, 1)
    reply = api.post(
        "models/heavy/predict", uploads.npy(x), headers={"Accept": "application/x-npy"}
    )
    np.testing.assert_array_equal(np.load(io.BytesIO(reply.content)), x)


@pytest.mark.slow
def test_exactly_as_many_layers_as_the_limit_are_accepted(api, name):
    def define(layers):
        architecture = dense_architecture(1, *[(1, "relu")] * layers)
        return api.post("models", {"name": name, "architecture": architecture})

    assert error_code(define(limits.LAYERS + 1), 413) == "limit_exceeded"
    checked(define(limits.LAYERS), 201)
    checked(api.post(f"models/{name}/versions", {"seed": 1}), 201)
    checked(api.post(f"models/{name}/predict", ONE))


@pytest.mark.parametrize("piece", [1, 5, 12, 1000])
def test_weights_in_pieces_are_the_same_json(monkeypatch, piece):
    monkeypatch.setattr(tensors, "_PIECE_VALUES", piece)
    arrays = [np.arange(np.prod(shape), dtype="f4").reshape(shape) for shape in [(3, 2, 5), (7,)]]
    arrays.append(np.array(2, "f4"))
    assert json.loads(b"".join(tensors.json_pieces(arrays))) == [each.tolist() for each in arrays]
