"""Real chainrule processes on a free loopback port, with a small client. Needs no pytest."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import requests

from tests.support.servers import free_port, wait_until

CHAINRULE = (sys.executable, "-m", "chainrule")
# The first start on a machine compiles the engine.
START_SECONDS = 600

XOR = {"x": [[0, 0], [0, 1], [1, 0], [1, 1]], "y": [0, 1, 1, 0]}


def dense_architecture(inputs, *layers):
    """dense_architecture(2, (10, "tanh"), (1, "sigmoid"))"""
    configs = [{"units": units, "activation": activation} for units, activation in layers]
    configs[0]["input_dim"] = inputs
    described = [{"class_name": "Dense", "config": config} for config in configs]
    return {"class_name": "Sequential", "config": {"layers": described}}


def checked(response, status=None):
    """The JSON of a reply that must have this status, or else any successful one."""
    fits = response.status_code == status if status else response.ok
    assert fits, f"{response.url} gave {response.status_code}: {response.text[:2000]}"
    return response.json() if response.content else None


class Process:
    """One chainrule command, such as Process("worker", data_dir=…). A `with` block runs it.

    `env` adds settings, `prefix` goes before the command (taskset, say), and without a `data_dir`
    a temporary one lasts as long as this object.
    """

    def __init__(self, *arguments, data_dir=None, env=None, prefix=(), program=CHAINRULE):
        self._scratch = tempfile.TemporaryDirectory(prefix="chainrule-", ignore_cleanup_errors=True)
        self.data_dir = Path(data_dir or Path(self._scratch.name, "data"))
        self.log_path = Path(self._scratch.name, "log")
        inherited = {
            name: value for name, value in os.environ.items() if not name.startswith("CHAINRULE_")
        }
        settings = {name: str(value) for name, value in (env or {}).items()}
        self.env = {**inherited, "CHAINRULE_DATA_DIR": str(self.data_dir), **settings}
        self.program = program
        self.command = [str(word) for word in (*prefix, *program, *arguments)]
        self.process = None

    def start(self):
        with self.log_path.open("ab") as log:
            self.process = subprocess.Popen(
                self.command, env=self.env, stdout=log, stderr=log, cwd=self._scratch.name
            )
        return self

    def cli(self, *arguments, check=True, timeout=120):
        """Run another command to its end with the same settings, such as cli("keys", "list")."""
        command = [*self.program, *map(str, arguments)]
        done = subprocess.run(
            command, env=self.env, capture_output=True, text=True, timeout=timeout
        )
        assert not check or done.returncode == 0, done.stderr
        return done

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    def log_lines(self):
        whole_lines = self.log.split("\n")[:-1]
        return [json.loads(line) for line in whole_lines if line.startswith("{")]

    def logged_request(self, request_id):
        """The log's line for the request with this X-Request-ID, once it has been answered."""

        def find():
            lines = (line for line in self.log_lines() if line["message"] == "request")
            return next((line for line in lines if line["request_id"] == request_id), None)

        return wait_until(find, f"the request {request_id} in the log")

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def kill(self):
        """kill -9 of the top process alone."""
        self.process.kill()
        self.process.wait()

    def stop(self):
        if self.process is None or self.process.poll() is not None:
            return
        descendants = self.descendants()
        self.process.send_signal(signal.SIGCONT)
        self.process.terminate()
        try:
            self.process.wait(30)
        finally:
            self.kill()
            for descendant in descendants:
                with suppress(psutil.NoSuchProcess):
                    descendant.kill()

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.stop()
            raise

    def __exit__(self, *_):
        self.stop()


class Service(Process):
    """Service() is `chainrule serve`; also Service("serve", "--workers", 1) or Service("api").

    `start` returns once it is ready, and may be called again after `stop` or `kill`. Paths that
    start with a slash are taken from the root, and others from /api/v1/.
    """

    def __init__(self, command="serve", *arguments, port=None, **options):
        self.port = port or free_port()
        super().__init__(command, "--port", self.port, *arguments, **options)
        self.url = f"http://127.0.0.1:{self.port}"
        self.api = f"{self.url}/api/v1"
        self.key = self.env.get("CHAINRULE_API_KEY")

    def start(self):
        super().start()
        wait_until(self._is_ready, "chainrule to be ready", START_SECONDS)
        return self

    def _is_ready(self):
        assert self.process.poll() is None, f"chainrule ended:\n{self.log[-5000:]}"
        try:
            return self.get("/healthz").ok
        except requests.ConnectionError:
            return False

    def request(self, method, path, headers=None, timeout=300, **options):
        url = self.url + path if path.startswith("/") else f"{self.api}/{path}"
        key = {"Authorization": f"Bearer {self.key}"} if self.key else {}
        with requests.Session() as session:
            session.trust_env = False
            headers = {**key, **(headers or {})}
            return session.request(method, url, headers=headers, timeout=timeout, **options)

    def get(self, path, **options):
        return self.request("GET", path, **options)

    def post(self, path, json=None, **options):
        return self.request(
            "POST", path, **{"data" if type(json) is bytes else "json": json} | options
        )

    def put(self, path, json=None, **options):
        return self.request("PUT", path, json=json, **options)

    def delete(self, path, **options):
        return self.request("DELETE", path, **options)

    def upload(self, name, content, **query):
        """A new dataset from JSON data, text or bytes."""
        body = {"json" if isinstance(content, dict | list) else "data": content}
        return checked(self.post("datasets", params={"name": name, **query}, **body), 201)

    def train(self, **request):
        """A job that has succeeded."""
        job = checked(self.post("jobs?wait=60", request), 202)
        while job["status"] in ("queued", "running"):
            job = checked(self.get(f"jobs/{job['id']}?wait=60"))
        assert job["status"] == "succeeded", job
        return job
