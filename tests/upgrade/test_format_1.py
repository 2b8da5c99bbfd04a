"""What format 1 stored opens, whole, in this release. `write_fixture.py` made the fixture."""

import html
import io
import json
import re
import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path

import h5py
import numpy as np
import psycopg
import pytest
from alembic import command
from sqlalchemy import MetaData, NullPool, create_engine, make_url

from chainrule_migrations import configuration
from tests.support.service import XOR, Process, Service, checked
from tests.upgrade.fixtures import (
    EXPECTED,
    all_rows,
    digest,
    halve_checkpoints,
    predict,
    succeeded,
    unpack,
    weights_digest,
)

FIXTURE = Path(__file__).parent / "format-1"
REVISION = "0001"
RECORDED = json.loads((FIXTURE / EXPECTED).read_bytes())
INSTANCES, PENDING = RECORDED["instances"], RECORDED["pending"]

# A later engine may add in another order, and training lets that difference grow.
SERVED = {"rtol": 1e-5, "atol": 1e-6}
TRAINED = {"rtol": 1e-3, "atol": 5e-4}


def move_to_postgres(database, url):
    """Give an empty database format 1's tables and the rows of the SQLite file, then delete it."""
    engine = create_engine(make_url(url).set(drivername="postgresql+psycopg"), poolclass=NullPool)
    with engine.begin() as connection:
        command.upgrade(configuration(connection), REVISION)
        (schema := MetaData()).reflect(connection)
    with closing(sqlite3.connect(database)) as source, psycopg.connect(url) as target:
        for table in schema.sorted_tables:
            if table.name == "alembic_version":
                continue
            columns = ", ".join(f'"{column.name}"' for column in table.columns)
            # COPY takes JSON as text, so JSON's null stays apart from SQL's.
            with target.cursor().copy(f"COPY {table.name} ({columns}) FROM STDIN") as copy:
                for row in source.execute(f"SELECT {columns} FROM {table.name}"):
                    copy.write_row(row)
        for name, last in source.execute("SELECT name, seq FROM sqlite_sequence"):
            target.execute(
                "SELECT setval(pg_get_serial_sequence(%s, 'position'), %s)", [name, last]
            )
    database.unlink()


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def upgraded(request, tmp_path_factory):
    data_dir, env = tmp_path_factory.mktemp("format-1"), {}
    unpack(FIXTURE, data_dir)
    halve_checkpoints(data_dir)
    if request.param == "postgresql":
        env["CHAINRULE_DATABASE_URL"] = request.getfixturevalue("servers").postgres.new_database()
        move_to_postgres(data_dir / "chainrule.db", env["CHAINRULE_DATABASE_URL"])
    with Service(data_dir=data_dir, env=env) as service:
        yield service


@pytest.fixture(scope="module", autouse=True)
def at_first(upgraded):
    """Replies from before any test has changed something, so that the tests run in any order."""
    return {
        "replies": {path: upgraded.get(path).json() for path in RECORDED["replies"]},
        "defaults": {
            model: upgraded.post(f"models/{model}/predict", {"instances": INSTANCES[model]}).json()
            for model in RECORDED["default_versions"]
        },
    }


def differences(recorded, found, where):
    """A later release may add keys, but may not drop or change one."""
    if isinstance(recorded, dict) and isinstance(found, dict):
        for key, value in recorded.items():
            if key in found:
                yield from differences(value, found[key], f"{where}.{key}")
            else:
                yield f"{where}.{key} is gone"
    elif isinstance(recorded, list) and isinstance(found, list) and len(recorded) == len(found):
        for position, pair in enumerate(zip(recorded, found, strict=True)):
            yield from differences(*pair, f"{where}.{position}")
    elif recorded != found or isinstance(recorded, bool) != isinstance(found, bool):
        yield f"{where} was {recorded!r:.200} and is {found!r:.200}"


def assert_predicts(service, model, recorded, tolerance):
    found = predict(service, model, INSTANCES[model], recorded["version"])
    where = f"{model}/{recorded['version']}"
    np.testing.assert_allclose(
        found["predictions"], recorded["predictions"], **tolerance, err_msg=where
    )
    for key in ("version", "classes", "class_names"):
        assert found.get(key) == recorded.get(key), where


def assert_works(service, model, version):
    found = predict(service, model, INSTANCES[model], version)
    assert found["version"] == version
    assert len(found["classes"]) == len(INSTANCES[model])
    assert np.isfinite(found["predictions"]).all()


def assert_ends_as_recorded(service, model, job_id):
    job, recorded = succeeded(service, f"jobs/{job_id}"), RECORDED["endings"][model]
    assert job["version"] == recorded["version"]
    history = checked(service.get(f"jobs/{job_id}/history"))["history"]
    np.testing.assert_allclose(history["loss"], recorded["loss"], **TRAINED)
    for name, score in recorded["metrics"].items():
        # Accuracy moves in steps, as rows cross the boundary.
        tolerance = {"atol": 0.02} if name.endswith("accuracy") else TRAINED
        np.testing.assert_allclose(job["metrics"][name], score, **tolerance, err_msg=name)
    assert_predicts(service, model, recorded, TRAINED)


def download(service, version, name):
    model, number = version.split("/")
    reply = service.get(f"models/{model}/versions/{number}/{name}")
    assert reply.ok, reply.text
    return reply.content


def arrays_in(content):
    with h5py.File(io.BytesIO(content)) as file:
        file.visit((names := []).append)
        members = [file[name] for name in names]
        return {weights_digest([each[()]]) for each in members if isinstance(each, h5py.Dataset)}


def counts_in(comparison):
    return {str(entry["version"]): entry["trained_rows"] for entry in comparison["versions"]}


def test_every_dataset_has_the_same_rows(upgraded):
    for dataset, rows in RECORDED["rows"].items():
        assert all_rows(upgraded, dataset) == rows, dataset


def test_every_resource_keeps_every_key_and_value(at_first):
    assert not list(differences(RECORDED["replies"], at_first["replies"], "GET"))


@pytest.mark.slow
def test_every_page_of_the_dashboard_opens(upgraded):
    waiting = [
        f"/{kind}{query}"
        for kind in ("datasets", "jobs", "models", "sweeps")
        for query in ("", "?q=A")
    ]
    seen = set(waiting)
    while waiting:
        page = upgraded.get(waiting.pop())
        assert page.ok, page.url
        links = re.findall(r'href="(/(?:datasets|jobs|models|sweeps)[^"]*)"', page.text)
        found = set(map(html.unescape, links)) - seen
        seen |= found
        waiting += found
    assert sum("/versions/" in link for link in seen) > 10


def test_lists_keep_their_order_and_new_items_come_first(upgraded):
    upgraded.upload("new", XOR)
    for kind, ids in RECORDED["lists"].items():
        items = checked(upgraded.get(f"{kind}?limit=1000"))["items"]
        assert [item["id"] for item in items][-len(ids) :] == ids, kind


def test_every_version_predicts_the_same(upgraded):
    for version, recorded in RECORDED["predictions"].items():
        assert_predicts(upgraded, version.split("/")[0], recorded, SERVED)


def test_every_model_has_the_same_default_version(at_first):
    found = {model: reply.get("version", reply) for model, reply in at_first["defaults"].items()}
    assert found == RECORDED["default_versions"]


def test_the_downloads_open_and_hold_the_same_weights(upgraded):
    for version, recorded in RECORDED["weights"].items():
        weights = json.loads(download(upgraded, version, "weights.json"))["weights"]
        assert weights_digest(weights) == recorded, version
        each_weight = {weights_digest([weight]) for weight in weights}
        assert each_weight <= arrays_in(download(upgraded, version, "weights.h5")), version
        with zipfile.ZipFile(io.BytesIO(download(upgraded, version, "model.keras"))) as archive:
            assert json.loads(archive.read("config.json"))["config"]["layers"]
            assert each_weight <= arrays_in(archive.read("model.weights.h5")), version
        assert json.loads(download(upgraded, version, "architecture.json"))["config"]["layers"]
        described = RECORDED["replies"]["models/{}/versions/{}".format(*version.split("/"))]
        if described["features"]:
            preprocessing = json.loads(download(upgraded, version, "preprocessing.json"))
            assert [len(preprocessing["inputs"])] == described["input_shape"], version


def test_keys_keep_their_scopes_and_a_revoked_one_stays_refused(upgraded):
    def statuses(key):
        headers = {"Authorization": f"Bearer {RECORDED['keys'][key]}"}
        body = {"instances": INSTANCES["given"]}
        return (
            upgraded.post("models/given/predict", body, headers=headers).status_code,
            upgraded.post("datasets", XOR, headers=headers).status_code,
        )

    assert statuses("write") == (200, 201)
    assert statuses("predict") == (200, 403)
    assert statuses("revoked") == (401, 401)


def test_an_alias_rolls_back_through_its_history(upgraded):
    for version in (2, 1):
        checked(upgraded.post("models/rolled/aliases/production/rollback"))
        assert predict(upgraded, "rolled", INSTANCES["rolled"])["version"] == version
    checked(upgraded.post("models/rolled/aliases/production/rollback"), 409)


def test_bulk_results_download_byte_for_byte(upgraded):
    for job, recorded in RECORDED["results"].items():
        assert digest(upgraded.get(f"jobs/{job}/result").content) == recorded


def test_a_retry_with_an_old_idempotency_key_gets_the_old_job(upgraded):
    retry = RECORDED["retry"]
    job = checked(upgraded.post("jobs", retry["request"], headers=retry["headers"]), 202)
    assert job["id"] == retry["job"]


@pytest.mark.parametrize("model", ["continued", "weighted"])
def test_a_queued_job_ends_near_where_the_release_ended(upgraded, model):
    assert_ends_as_recorded(upgraded, model, RECORDED["queued"][model])


def test_a_queued_job_with_the_default_design_learns_as_well_as_it_did(upgraded):
    job = succeeded(upgraded, f"jobs/{RECORDED['queued']['queued-designed']}")
    # ReLUs at a high learning rate can magnify rounding, so only the quality is compared.
    recorded = RECORDED["endings"]["queued-designed"]["metrics"]
    assert job["metrics"]["val_loss"] == pytest.approx(recorded["val_loss"], rel=0.1)
    assert_works(upgraded, "queued-designed", job["version"])


def test_a_queued_job_with_promote_makes_a_working_version(upgraded):
    job = succeeded(upgraded, f"jobs/{RECORDED['queued']['contested']}")
    assert_works(upgraded, "contested", job["version"])


def test_a_queued_bulk_prediction_finishes(upgraded):
    succeeded(upgraded, f"jobs/{PENDING['prediction']}")
    lines = upgraded.get(f"jobs/{PENDING['prediction']}/result").text.splitlines()
    rows, version = RECORDED["rows"]["more-parts"], RECORDED["default_versions"]["grade"]
    direct = predict(upgraded, "grade", rows, version)["predictions"]
    np.testing.assert_allclose([json.loads(line)["prediction"] for line in lines], direct, **SERVED)


def test_a_queued_comparison_finishes(upgraded):
    job = succeeded(upgraded, f"jobs/{PENDING['comparison']}")
    assert counts_in(job["result"]) == RECORDED["trained_rows"]["grade"]["counts"]


def test_a_running_sweep_goes_through_its_later_rounds(upgraded):
    sweep = succeeded(upgraded, f"sweeps/{PENDING['sweep']}")
    assert [trial["status"] for trial in sweep["trials"]] == ["succeeded"] * sweep["budget"]
    assert_works(upgraded, "searching", sweep["version"])


@pytest.mark.parametrize("model", RECORDED["cancelled"])
def test_a_cancelled_job_resumes_from_its_checkpoint(upgraded, model):
    """The checkpoint's weights were halved, so a job that started over would end elsewhere."""
    job = RECORDED["cancelled"][model]
    checked(upgraded.post(f"jobs/{job}/resume"), 202)
    assert_ends_as_recorded(upgraded, model, job)


def test_a_job_that_was_queued_with_a_checkpoint_carries_on_from_it(upgraded):
    assert_ends_as_recorded(upgraded, "interrupted", RECORDED["queued"]["interrupted"])


@pytest.mark.parametrize(
    ("model", "dataset"), [("tier", "orders"), ("own-spend", "orders"), ("imported", "images")]
)
def test_a_new_job_starts_from_the_weights_of_an_old_version(upgraded, model, dataset):
    # So low a rate leaves the weights where they began.
    optimizer = {"class_name": "SGD", "config": {"learning_rate": 1e-12}}
    job = upgraded.train(
        model=model, dataset=dataset, from_version=1, optimizer=optimizer, epochs=1
    )
    start = RECORDED["predictions"][f"{model}/1"]
    # Batch normalization's statistics move at any rate.
    tolerance = {"atol": 0.02} if model == "imported" else TRAINED
    assert_predicts(upgraded, model, start | {"version": job["version"]}, tolerance)


def test_comparisons_count_the_same_trained_rows(upgraded):
    for model, recorded in RECORDED["trained_rows"].items():
        request = {**recorded["request"], "versions": list(map(int, recorded["counts"]))}
        comparison = checked(upgraded.post(f"models/{model}/compare", request))
        assert counts_in(comparison) == recorded["counts"], model


def test_the_number_of_a_deleted_version_is_not_used_again(upgraded):
    assert checked(upgraded.post("models/grade/versions", {"seed": 6}), 201)["version"] == 6


def test_every_file_has_a_checksum_and_a_backup_from_before_the_migration_restores(tmp_path):
    old, new = Process(data_dir=tmp_path / "old"), Process(data_dir=tmp_path / "new")
    unpack(FIXTURE, old.data_dir)
    old.cli("backup", tmp_path / "backup")
    old.cli("migrate")
    new.cli("restore", tmp_path / "backup")
    for process in (old, new):
        weights = list(process.data_dir.glob("files/*/versions/*/weights.h5"))
        for path in weights:
            path.write_bytes(path.read_bytes()[::-1])
        found = process.cli("check", "--files", check=False).stderr
        assert found.count("damaged_file") == len(weights) > 10


def test_files_that_were_cut_short_before_the_migration_are_found(tmp_path):
    unpack(FIXTURE, (old := Process(data_dir=tmp_path)).data_dir)
    patterns = "versions/*/*", "datasets/*/*"
    cut = [path for pattern in patterns for path in tmp_path.glob(f"files/*/{pattern}")]
    for path in cut:
        path.write_bytes(path.read_bytes()[:-9])
    old.cli("migrate")
    assert old.cli("check", "--files", check=False).stderr.count("damaged_file") == len(cut)
