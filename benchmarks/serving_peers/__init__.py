"""Starting the peers of the serving benchmark, each from its own environment."""

import json
import os
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import requests

from tests.support.servers import free_port, wait_until

HERE = Path(__file__).parent
USUAL = ("MLServer", "LitServe", "BentoML")
# These two are also run stripped for speed: no metrics, no validation, no trip to a thread.
TUNED = ("MLServer", "BentoML")
_QUIET = {"BENTOML_DO_NOT_TRACK": "true", "DO_NOT_TRACK": "1", "OTEL_SDK_DISABLED": "true"}


def _command(peer, tuned, port, folder):
    programs = HERE.parents[1] / f".venv-serving-{peer.lower()}" / "bin"
    if peer == "LitServe":
        return [programs / "python", HERE / "litserve_app.py", port]
    if peer == "BentoML":
        service = "bentoml_app:Tuned" if tuned else "bentoml_app:Usual"
        return [programs / "bentoml", "serve", service, "--host", "127.0.0.1", "--port", port]
    ports = {"http_port": port, "grpc_port": free_port(), "metrics_port": free_port()}
    settings = {"host": "127.0.0.1", **ports, "parallel_workers": 0, "debug": False}
    if tuned:
        settings |= {"gzip_enabled": False, "metrics_endpoint": None}
        model = {"implementation": "mlserver_app.Tuned"}
    else:
        subprocess.run([programs / "python", HERE / "mlserver_app.py"], cwd=folder, check=True)
        model = {
            "implementation": "mlserver_sklearn.SKLearnModel",
            "parameters": {"uri": "model.joblib"},
        }
    (folder / "settings.json").write_text(json.dumps(settings))
    (folder / "model-settings.json").write_text(json.dumps({"name": "network", **model}))
    return [programs / "mlserver", "start", folder]


@contextmanager
def running(peer, tuned, folder, prefix):
    """The URL that predicts. `folder` holds weights.npz."""
    port = free_port()
    base = f"http://127.0.0.1:{port}"
    ready, predict = {
        "MLServer": ("/v2/models/network/ready", "/v2/models/network/infer"),
        "LitServe": ("/health", "/predict"),
        "BentoML": ("/readyz", "/predict"),
    }[peer]
    env = os.environ | _QUIET
    env |= {"PYTHONPATH": str(HERE), "BENTOML_HOME": str(folder), "OPENBLAS_NUM_THREADS": "1"}
    command = [str(word) for word in (*prefix, *_command(peer, tuned, port, folder))]
    log = folder / f"{peer}.log"
    with log.open("wb") as output:
        process = subprocess.Popen(
            command, cwd=folder, env=env, stdout=output, stderr=output, start_new_session=True
        )

    def is_ready():
        assert process.poll() is None, f"{peer} ended:\n{log.read_text()[-3000:]}"
        with suppress(requests.ConnectionError):
            return requests.get(base + ready, timeout=30).ok

    try:
        wait_until(is_ready, f"{peer} to be ready", 180)
        yield base + predict
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(10)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
