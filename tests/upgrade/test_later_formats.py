"""What a later release stored is refused by name, and never misread."""

import io
import json
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from sqlalchemy import text

from chainrule.errors import Conflict
from chainrule.model.trained import TrainedModel
from chainrule.settings import Settings
from chainrule.store import Store, tables
from chainrule.tabular import table as table_module
from chainrule.training.plan import Plan
from tests.support.servers import wait_until
from tests.support.service import XOR, Service, checked, dense_architecture
from tests.training.runs import birds, planned, table_of, trained

LATER = pytest.raises(Conflict, match="A later release of chainrule wrote this")


@pytest.mark.parametrize("file", ["model.json", "preprocessing.json"])
def test_a_version(tmp_path, file):
    files = (
        trained(table_of(tmp_path, **birds(40)), target="kind", epochs=1).result().model.to_files()
    )
    files[file] = json.dumps(json.loads(files[file]) | {"format": 99}).encode()
    with LATER:
        TrainedModel.from_files(files.__getitem__)


def test_a_dataset(tmp_path, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(table_module, "FORMAT", 99)
        table_of(tmp_path, **birds(40))
    with LATER:
        table_module.open_table(next(tmp_path.glob("*.arrow")))


def test_a_plan(tmp_path):
    plan = planned(table_of(tmp_path, **birds(40)), target="kind").model_dump(mode="json")
    with LATER:
        Plan.model_validate(plan | {"format": 99, "a_new_field": 1})


def test_a_database(store):
    assert store.revision() == tables.REVISION
    with store.write() as tx:
        tx.execute(text("UPDATE alembic_version SET version_num = '0099'"))
    with LATER:
        store.migrate()


@pytest.mark.slow
def test_a_checkpoint_a_sweep_and_then_the_whole_folder():
    with Service("serve", "--workers", 1) as service:
        service.upload("xor", XOR)
        job = {
            "model": "m",
            "dataset": "xor",
            "architecture": dense_architecture(2, (1, "sigmoid")),
        }
        request = {"job": job | {"epochs": 1}, "grid": {"seed": [1]}}
        sweep = checked(service.post("sweeps?wait=60", request))
        path = f"jobs/{checked(service.post('jobs', job | {'epochs': 1_000_000}))['id']}"
        wait_until(lambda: checked(service.get(path))["epoch"], "an epoch")
        checked(service.post(f"{path}/cancel"))
        (checkpoint,) = wait_until(lambda: [*service.data_dir.rglob("checkpoints/*.npz")], "a file")
        np.savez(later := io.BytesIO(), format=99)
        with Store(Settings(data_dir=service.data_dir)) as store:
            store.files.put("/".join(checkpoint.parts[-4:]), later.getvalue())
        assert checked(service.post(f"{path}/resume?wait=60"))["error"]["code"] == "newer_format"

        with closing(sqlite3.connect(service.data_dir / "chainrule.db")) as database, database:
            database.execute("UPDATE sweeps SET state = json_set(state, '$.format', 99)")
            database.execute("UPDATE alembic_version SET version_num = '0099'")
        assert checked(service.get(f"sweeps/{sweep['id']}"), 409)["error"]["code"] == "newer_format"
        for command in ("migrate", "worker", "check"):
            assert "A later release" in service.cli(command, check=False).stderr
