"""What a sweep needs between its rounds."""

from chainrule.settings import Settings
from chainrule.store import Store
from chainrule.store.tables import jobs
from tests.operations.support import error_code, xor_job
from tests.support.service import XOR, Service, checked


def test_what_later_rounds_need_cannot_be_deleted():
    with Service("api") as api:
        api.cli("migrate")
        for name in ("xor", "validation"):
            api.upload(name, XOR)
        checked(api.post("models", {"name": "base", "architecture": xor_job()["architecture"]}))
        for seed in range(3):
            checked(api.post("models/base/versions", {"seed": seed}))
        job = {"model": "tuned", "dataset": "xor", "validation_dataset": "validation"}
        job |= {"from_model": "base", "from_version": 1}
        request = {"job": job, "grid": {"from_version": [1, 2]}, "trials_per_round": 1}
        sweep = checked(api.post("sweeps", request))
        with Store(Settings(data_dir=api.data_dir)) as store, store.write() as tx:
            tx.execute(jobs.update().values(status="failed"))
        for path in ("datasets/validation", "models/base/versions/2", "models/base"):
            assert error_code(api.delete(path), 409) == "in_use"
        checked(api.delete("models/base/versions/3"))
        checked(api.post(f"sweeps/{sweep['id']}/cancel"))
        checked(api.delete("datasets/validation"))


def test_a_grid_that_is_larger_than_the_queue_runs_in_rounds():
    with Service(env={"CHAINRULE_MAX_QUEUED_JOBS": 2}) as service:
        service.upload("xor", XOR)
        request = {"job": xor_job(), "grid": {"epochs": [1, 2, 3, 4, 5]}}
        sweep = checked(service.post("sweeps?wait=120&require_success=true", request))
        assert [trial["status"] for trial in sweep["trials"]] == ["succeeded"] * 5
