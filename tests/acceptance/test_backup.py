"""Follows docs/operations.md: its commands are read from the page and run."""

import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.servers import Postgres, missing_servers, postgres_program, wait_until
from tests.support.service import XOR, Service, checked, dense_architecture

PAGE = (Path(__file__).parents[2] / "docs/operations.md").read_text()
ROWS = {"instances": XOR["x"]}
JOB = {"model": "xor", "dataset": "xor", "architecture": dense_architecture(2, (1, "sigmoid"))}


def follow(heading, service, backup, programs):
    commands = re.search(rf"# {heading}\n.*?```sh\n(.*?)```", PAGE, re.DOTALL)[1]
    path = os.pathsep.join([*map(str, programs), os.environ["PATH"]])
    env = {**service.env, "BACKUP": str(backup), "PATH": path}
    subprocess.run(["sh", "-ec", commands], env=env, check=True)


@pytest.mark.parametrize("deployment", ["one machine", "a cluster"])
def test_a_restored_and_upgraded_service_has_its_models_keys_and_queued_jobs(deployment, tmp_path):
    backup, programs = tmp_path / "backup", [Path(sys.executable).parent]
    with ExitStack() as stack:
        environments = [{}, {}]
        if deployment == "a cluster":
            if missing_servers():
                pytest.skip("PostgreSQL is not installed")
            postgres = stack.enter_context(Postgres())
            programs.append(Path(postgres_program("postgres")).parent)
            environments = [{"CHAINRULE_DATABASE_URL": postgres.new_database()} for _ in range(2)]

        with Service(env=environments[0]) as old:
            old.upload("xor", XOR)
            old.train(**JOB, epochs=5)
            checked(old.put("models/xor/aliases/production", {"version": 1}))
            predictions = checked(old.post("models/xor/predict", ROWS))
            key = old.cli("keys", "create", "--scope", "read").stdout.strip()
        # With no worker, the next job is still queued when the backup is taken.
        with Service("api", data_dir=old.data_dir, env=environments[0]) as api:
            queued = checked(api.post("jobs", {**JOB, "epochs": 5}))
            follow(f"Back up {deployment}", api, backup, programs)

        new = Service(env=environments[1])
        follow(f"Restore {deployment}", new, backup, programs)
        follow("Upgrade", new, backup, programs)
        with new:
            job = f"jobs/{queued['id']}?wait=10"
            wait_until(lambda: checked(new.get(job))["version"] == 2, "the queued job to succeed")
            new.key = key
            assert checked(new.post("models/xor/predict", ROWS)) == predictions
