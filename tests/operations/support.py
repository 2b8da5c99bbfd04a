from tests.support.servers import wait_until
from tests.support.service import XOR, checked, dense_architecture

ROWS = {"instances": XOR["x"]}


def xor_job(model="xor", **changes):
    architecture = dense_architecture(2, (4, "tanh"), (1, "sigmoid"))
    return {"model": model, "dataset": "xor", "architecture": architecture, "epochs": 5} | changes


def job_when(service, job, condition):
    def look():
        now = checked(service.get(f"jobs/{job['id']}"))
        return now if condition(now) else None

    return wait_until(look, "the job to get there")


def under_way(service, request):
    return job_when(service, checked(service.post("jobs", request)), lambda job: job["epoch"] > 0)


def ended(service, job):
    return checked(service.get(f"jobs/{job['id']}?wait=240"))


def stored(service, pattern):
    """The one file that matches, below the database's folder."""
    (path,) = service.data_dir.glob(f"files/*/{pattern}")
    return path


def error_code(reply, status):
    return checked(reply, status)["error"]["code"]
