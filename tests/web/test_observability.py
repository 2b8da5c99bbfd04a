from concurrent.futures import ThreadPoolExecutor

from prometheus_client.parser import text_string_to_metric_families

from tests.support.servers import wait_until
from tests.support.service import XOR, Service, checked, dense_architecture


def metric(service, name, **labels):
    families = text_string_to_metric_families(service.get("/metrics").text)
    samples = [sample for family in families for sample in family.samples if sample.name == name]
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def test_metrics_add_up_over_the_processes_of_a_server():
    with Service("serve", "--api-processes", 2, "--workers", 1) as service:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda number: service.get(f"models/m{number}"), range(60)))
        service.logged_request(service.get("models").headers["X-Request-ID"])
        assert len({line["pid"] for line in service.log_lines() if line.get("status") == 404}) == 2
        route = "/api/v1/models/<name>"
        for _ in range(6):
            assert metric(service, "chainrule_http_requests_total", route=route, status="404") == 60
        assert metric(service, "chainrule_http_request_duration_seconds_count", route=route) == 60

        service.upload("xor", XOR)
        architecture = dense_architecture(2, (1, "sigmoid"))
        service.train(model="xor", dataset="xor", architecture=architecture, epochs=1)
        assert metric(service, "chainrule_jobs", status="succeeded") == 1
        assert (
            metric(service, "chainrule_versions") == metric(service, "chainrule_database_up") == 1
        )


def test_a_job_can_be_followed_from_its_request_to_its_worker_in_the_log(service, name):
    service.upload(name, XOR)
    request = {"model": name, "dataset": name, "epochs": 1}
    reply = service.post("jobs?wait=60", request, headers={"X-Request-ID": name})
    job = checked(reply, 202)
    assert reply.headers["X-Request-ID"] == name
    line = service.logged_request(name)
    assert (line["method"], line["status"], line["job_id"]) == ("POST", 202, job["id"])
    wait_until(
        lambda: any(
            other.get("job_id") == job["id"] and other["pid"] != line["pid"]
            for other in service.log_lines()
        ),
        "the worker to log the job",
    )


def test_each_request_gets_its_own_id_unless_it_brings_a_plain_one(service):
    brought = [None, None, 'quote" and space', "x" * 500]
    ids = {
        service.get("/healthz", headers={"X-Request-ID": given}).headers["X-Request-ID"]
        for given in brought
    }
    assert len(ids - set(brought)) == 4
