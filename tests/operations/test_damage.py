"""Damage to a stored file is named, and harms only what needs that file."""

import os
import shutil
from contextlib import contextmanager

import pytest

from tests.operations.support import ROWS, error_code, job_when, stored, under_way, xor_job
from tests.support.servers import wait_until
from tests.support.service import XOR, Service, checked

TABLE = "a,b,y\n" + "".join(f"{n % 7},{n % 5},{n % 7 + n % 5}\n" for n in range(200))


def flip_bits(path):
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 2)
        file.write(bytes(byte ^ 1 for byte in path.read_bytes()[file.tell() :][:8]))


def truncate(path):
    os.truncate(path, path.stat().st_size // 2)


DAMAGE = pytest.mark.parametrize("damage", [flip_bits, truncate, os.remove])


@pytest.fixture(scope="module")
def service():
    with Service("serve", "--workers", 1) as running:
        running.upload("xor", XOR)
        yield running


@contextmanager
def damaged(path, damage):
    content = path.read_bytes()
    damage(path)
    try:
        yield
    finally:
        path.write_bytes(content)


def version_id(service, name, number=1):
    return checked(service.get(f"models/{name}/versions/{number}"))["id"]


@DAMAGE
@pytest.mark.parametrize("file", ["weights.h5", "architecture.json"])
def test_a_damaged_version_gives_no_numbers_and_its_siblings_do(service, name, damage, file):
    for _ in range(2):
        service.train(**xor_job(name))
    first = f"models/{name}/versions/1"
    with damaged(stored(service, f"versions/{version_id(service, name)}/{file}"), damage):
        for reply in (
            service.post(f"models/{name}/predict?version=1", ROWS),
            service.get(f"{first}/{file}"),
            service.get(f"{first}/model.keras"),
            service.post("jobs", {"model": name, "dataset": "xor", "from_version": 1}),
        ):
            assert error_code(reply, 500) == "damaged_file"
            assert f"{file} of version 1 of '{name}'" in reply.json()["error"]["message"]
        checked(service.post(f"models/{name}/predict?version=2", ROWS))
        assert len(checked(service.get(f"models/{name}/versions"))["items"]) == 2
    checked(service.post(f"models/{name}/predict?version=1", ROWS))


@DAMAGE
@pytest.mark.parametrize(
    ("content", "file"), [(TABLE, "table.arrow"), (XOR, "x.npy")], ids=["table", "arrays"]
)
def test_a_dataset_that_is_damaged_after_its_first_use_is_not_used(
    service, name, damage, content, file
):
    dataset = service.upload(name, content)
    request = {"model": name, "dataset": name, "epochs": 1}
    request |= {"target": "y"} if content is TABLE else {}
    service.train(**request)
    checked(service.get(f"datasets/{name}/rows"))
    damage(stored(service, f"datasets/{dataset['id']}/{file}"))
    for reply in (
        service.get(f"datasets/{name}/rows"),
        service.post("jobs", request),
        service.post(f"models/{name}/evaluate", {"dataset": name}),
    ):
        assert error_code(reply, 500) == "damaged_file"
    assert service.get(f"/models/{name}/versions/1").status_code == 200
    checked(service.delete(f"datasets/{name}"), 204)


def test_half_a_result_is_not_downloaded(service, name):
    service.train(**xor_job(name))
    request = {"dataset": "xor", "background": True}
    job = checked(service.post(f"models/{name}/predict?wait=60", request))
    with damaged(stored(service, f"jobs/{job['id']}/*"), truncate):
        assert error_code(service.get(f"jobs/{job['id']}/result"), 500) == "damaged_file"


def test_a_challenger_is_kept_when_the_holder_is_damaged(service, name):
    service.train(**xor_job(name))
    checked(service.put(f"models/{name}/aliases/production", {"version": 1}))
    with damaged(stored(service, f"versions/{version_id(service, name)}/weights.h5"), truncate):
        job = service.train(**xor_job(name, promote={"alias": "production", "dataset": "xor"}))
    assert job["version"] == 2 and not job["promotion"]["promoted"]
    assert "weights.h5" in job["promotion"]["reason"]


@DAMAGE
def test_a_job_with_a_damaged_checkpoint_starts_again(service, name, damage):
    job = under_way(service, xor_job(name, epochs=1_000_000, batch_size=1))
    checked(service.post(f"jobs/{job['id']}/cancel"))
    damage(stored(service, f"jobs/{job['id']}/checkpoints/*.npz"))
    checked(service.post(f"jobs/{job['id']}/resume"))
    wait_until(
        lambda: any(
            line.get("job_id") == job["id"] and "starts again" in line["message"]
            for line in service.log_lines()
        ),
        "the job to start again",
    )
    job_when(service, job, lambda now: now["status"] == "running" and now["epoch"] > 0)
    checked(service.post(f"jobs/{job['id']}/cancel"))
    checked(service.delete(f"jobs/{job['id']}"))


def test_check_names_each_damaged_file_and_restore_puts_it_back(service, name, tmp_path):
    service.train(**xor_job(name))
    assert "matches its checksum" in service.cli("check", "--files").stdout
    service.cli("backup", tmp_path / "backup")
    flip_bits(stored(service, f"versions/{version_id(service, name)}/weights.h5"))
    service.cli("check")
    found = service.cli("check", "--files", check=False)
    assert found.returncode == 1 and found.stderr.count("damaged_file") == 1
    assert f"versions/{version_id(service, name)}/weights.h5" in found.stderr
    assert "weights.h5" in service.cli("backup", tmp_path / "later", check=False).stderr
    assert service.cli("restore", "--damaged", tmp_path / "later", check=False).returncode == 1

    shutil.rmtree(service.data_dir / "files")
    assert "is missing" in service.cli("check", check=False).stderr
    service.cli("check", "--worker")
    assert "weights.h5" in service.cli("restore", "--damaged", tmp_path / "backup").stdout
    checked(service.post(f"models/{name}/predict", ROWS))
