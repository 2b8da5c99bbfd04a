"""The compose file, without a Docker engine: validated, and its commands run as local processes."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from tests.support.servers import Postgres, Redis, free_port, missing_servers
from tests.support.service import XOR, Process, Service, checked

ROOT = Path(__file__).parents[2]
COMPOSE = (ROOT / "docker-compose.yml").read_text()
SERVICES = yaml.safe_load(COMPOSE)["services"]


def test_docker_compose_accepts_the_file():
    if not shutil.which("docker-compose"):
        pytest.skip("docker-compose is not installed")
    subprocess.run(["docker-compose", "config", "--quiet"], cwd=ROOT, check=True)


def test_services_restart_are_checked_can_be_scaled_and_publish_only_on_loopback():
    assert set(SERVICES) == {"migrate", "api", "worker", "redis", "postgres"}
    for name, service in SERVICES.items():
        assert service["restart"]
        assert "healthcheck" in service or name == "migrate"
        assert "container_name" not in service
        assert service.get("ports", []) == (["127.0.0.1:8000:8000"] if name == "api" else [])


def test_the_image_copies_files_that_exist_and_does_not_run_as_root():
    dockerfile = (ROOT / "Dockerfile").read_text()
    for sources in re.findall(r"^COPY (.+) \S+$", dockerfile, re.MULTILINE):
        assert all((ROOT / source).exists() for source in sources.split())
    assert re.findall(r"^USER (.+)$", dockerfile, re.MULTILINE) == ["10001"]


@pytest.mark.skipif(bool(missing_servers()), reason="Redis or PostgreSQL is not installed")
@pytest.mark.slow
def test_its_commands_and_environment_train_and_serve_a_model(tmp_path):
    with Postgres() as postgres, Redis() as redis, ExitStack() as running:
        port = free_port()
        # Only the addresses and the volume differ from what the containers get.
        local = {
            "${CHAINRULE_API_KEY:-}": "compose-key",
            "postgres:5432/chainrule": postgres.new_database().partition("@")[2],
            "redis:6379": f"127.0.0.1:{redis.port}",
            "/data": str(tmp_path),
            "8000": str(port),
        }
        text = re.sub("|".join(map(re.escape, local)), lambda found: local[found[0]], COMPOSE)
        services = yaml.safe_load(re.sub(r"\$\{\w+:-(\w*)\}", r"\1", text))["services"]
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

        def options(name):
            given = {key: value or "" for key, value in services[name]["environment"].items()}
            return {"env": {**given, "PATH": path}, "program": services[name]["command"][:1]}

        def arguments(name):
            return services[name]["command"][1:]

        Process(**options("migrate")).cli(*arguments("migrate"))
        api = running.enter_context(Service(*arguments("api"), port=port, **options("api")))
        for _ in range(2):
            worker = running.enter_context(Process(*arguments("worker"), **options("worker")))

        checked(api.get("models", headers={"Authorization": None}), 401)
        api.upload("xor", XOR)
        api.train(model="xor", dataset="xor", epochs=3)
        assert checked(api.post("models/xor/predict", {"instances": [[0, 1]]}))["version"] == 1
        assert not (tmp_path / "chainrule.db").exists()

        def healthy(name, process):
            command = services[name]["healthcheck"]["test"][1:]
            return subprocess.run(command, env=process.env, capture_output=True).returncode == 0

        assert healthy("api", api)
        assert healthy("worker", worker)
        postgres.stop()
        assert not healthy("api", api)
        assert not healthy("worker", worker)
        assert api.get("/healthz").ok
