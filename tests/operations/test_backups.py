"""Backups, with the commands as the how-to pages give them."""

import os
import re
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from chainrule.datasets import delete_dataset
from chainrule.maintenance import audit, backups
from chainrule.store import insert_row
from chainrule.store.tables import datasets
from tests.operations.support import ROWS, ended, job_when, under_way, xor_job
from tests.support.servers import wait_until
from tests.support.service import XOR, Process, Service, checked

pytestmark = pytest.mark.slow

HOW_TO = Path(__file__).parents[2] / "docs/how-to"
PAGES = "".join((HOW_TO / name).read_text() for name in ("back-up-and-restore.md", "upgrade.md"))


def follow(heading, service, backup):
    commands = re.search(rf"# {heading}\n.*?```sh\n(.*?)```", PAGES, re.DOTALL)[1]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    env = {**service.env, "BACKUP": str(backup), "PATH": path}
    subprocess.run(["sh", "-ec", commands], env=env, check=True)


def churn(service, done):
    """Datasets and versions that live for a moment."""
    rounds = 0
    while not done.is_set():
        dataset = service.upload("brief", XOR)
        version = checked(service.post("models/brief/versions", {"seed": 1}))
        checked(service.delete(f"datasets/{dataset['id']}"))
        checked(service.delete(f"models/brief/versions/{version['version']}"))
        rounds += 1
    return rounds


@pytest.mark.parametrize(
    ("source", "target"),
    [("embedded", "embedded"), ("cluster", "embedded"), ("embedded", "cluster")],
)
def test_a_backup_under_deletes_and_running_jobs_restores_whole(source, target, tmp_path, request):
    def env(kind):
        own = request.getfixturevalue("servers").new_environment() if kind == "cluster" else {}
        return own | {"CHAINRULE_CHECKPOINT_SECONDS": 0.05}

    backup, done = tmp_path / "a backup?", threading.Event()
    with Service("serve", "--workers", 1, env=env(source)) as old, ThreadPoolExecutor(1) as pool:
        old.upload("xor", XOR)
        first = old.train(**xor_job())
        checked(old.put("models/xor/aliases/production", {"version": 1}))
        checked(old.post("models", {"name": "brief", "architecture": xor_job()["architecture"]}))
        predictions = checked(old.post("models/xor/predict", ROWS))
        history = checked(old.get(f"jobs/{first['id']}/history"))
        key = old.cli("keys", "create", "--scope", "read").stdout.strip()
        running = under_way(old, xor_job("endless", epochs=1_000_000, batch_size=1))
        churning = pool.submit(churn, old, done)
        try:
            follow("Back up", old, backup)
        finally:
            done.set()
        assert churning.result() > 0
    assert sorted(path.name for path in backup.iterdir()) == ["chainrule.db", "files"]

    new = Service("serve", "--workers", 1, env=env(target))
    follow("Restore", new, backup)
    follow("Upgrade", new, tmp_path / "before the upgrade")
    assert "replaces nothing" in new.cli("restore", backup, check=False).stderr
    with new:
        job_when(new, running, lambda now: now["status"] == "running" and now["attempt"] > 1)
        checked(new.post(f"jobs/{running['id']}/cancel"))
        assert checked(new.get(f"jobs/{first['id']}")) == first
        assert checked(new.get(f"jobs/{first['id']}/history")) == history
        assert ended(new, checked(new.post("jobs", xor_job())))["version"] == 2
        new.key = key
        assert checked(new.post("models/xor/predict", ROWS)) == predictions


def add_dataset(store, name):
    store.files.put(f"datasets/{name}/x", name.encode())
    with store.write() as tx:
        insert_row(tx, datasets, id=name, name=name, kind="arrays", rows=1, details={})


def test_what_is_deleted_in_mid_backup_is_in_it_and_goes_afterwards(store, tmp_path, monkeypatch):
    add_dataset(store, "doomed")
    snapshot = backups.snapshot

    def snapshot_then_delete(*stores):
        snapshot(*stores)
        delete_dataset(store, "doomed")

    monkeypatch.setattr(backups, "snapshot", snapshot_then_delete)
    assert backups.back_up(store, tmp_path / "backup") == []
    assert [path.read_bytes() for path in tmp_path.glob("backup/files/*/*/*/x")] == [b"doomed"]
    assert store.files.names("datasets") == []


def test_unknown_files_are_set_aside_once_they_are_old(store, monkeypatch):
    add_dataset(store, "owned")
    store.files.put("datasets/unknown/x", b"precious")
    audit.set_aside_unknown(store)
    assert sorted(store.files.names("datasets")) == ["owned/x", "unknown/x"]
    monkeypatch.setattr(audit, "_GRACE_SECONDS", -60)
    audit.set_aside_unknown(store)
    assert store.files.names("datasets") == ["owned/x"]
    assert store.files.storage.read("set-aside/datasets/unknown/x") == b"precious"
    (line,) = audit.describe_unknown(store)
    assert line.endswith("set-aside/datasets/unknown")


def test_an_older_database_costs_no_newer_file_and_the_newer_one_finds_them_again(tmp_path):
    service = Service("serve", "--workers", 1)
    service.cli("migrate")
    database = service.data_dir / "chainrule.db"
    shutil.copy(database, tmp_path / "older")
    with service:
        service.upload("xor", XOR)
        service.train(**xor_job())
        predictions = checked(service.post("models/xor/predict", ROWS))
    shutil.copy(database, tmp_path / "newer")
    shutil.copy(tmp_path / "older", database)
    for path in service.data_dir.glob("files/**/*"):
        os.utime(path, (0, 0))
    with service:
        wait_until(lambda: service.log.count("It was set aside") == 2, "the worker to report them")
        assert service.cli("check").stdout.count("set aside") == 2
    shutil.copy(tmp_path / "newer", database)
    with service:
        assert checked(service.post("models/xor/predict", ROWS)) == predictions
    assert "set aside" not in service.cli("check", "--files").stdout


def test_mistakes_are_refused_by_name(tmp_path):
    process = Process()
    (tmp_path / "other").write_text("kept")
    assert "no database" in process.cli("backup", tmp_path / "new", check=False).stderr
    assert not process.data_dir.exists()
    process.cli("migrate")
    assert "not empty" in process.cli("backup", tmp_path, check=False).stderr
    assert "not a URL" in process.cli("backup", "s3://bucket/backup", check=False).stderr
    assert "not a finished backup" in process.cli("restore", tmp_path, check=False).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["other"]
