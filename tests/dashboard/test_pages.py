import html
import re
import time
from datetime import datetime

import pytest
from sqlalchemy import String, literal, select, true

from chainrule.settings import Settings
from chainrule.store import Store
from chainrule.store.tables import jobs
from tests.support.dashboard import EXAMPLES, endless_job, houses, train_houses
from tests.support.servers import wait_until
from tests.support.service import XOR, Service, checked, dense_architecture

LISTS = ("/datasets", "/jobs", "/models", "/sweeps")
KEY = "a-key-for-the-pages-to-ask-for"


@pytest.fixture(scope="module")
def keyed():
    with Service(env={"CHAINRULE_API_KEY": KEY}) as service:
        yield service


def anonymously(service, method, path, headers=None, **options):
    headers = {"Authorization": None, **(headers or {})}
    return service.request(method, path, headers, allow_redirects=False, **options)


def xor_job(service, name, **more):
    service.upload(name, XOR)
    architecture = dense_architecture(2, (8, "tanh"), (1, "sigmoid"))
    return {"model": name, "dataset": name, "architecture": architecture, "epochs": 30, **more}


@pytest.mark.parametrize("path", LISTS)
def test_an_empty_list_says_what_to_do_and_shows_its_curl_command(keyed, path):
    text = html.unescape(keyed.get(path).text)
    assert f"No {path[1:]} yet" in text
    assert f'curl -H "Authorization: Bearer $API_KEY" {keyed.api}{path}' in text
    assert KEY not in text


@pytest.mark.parametrize("path", ["/", "/docs/", "/jobs/unknown", "/models/m/versions/1", *LISTS])
def test_without_a_key_every_page_is_the_sign_in_form(keyed, path):
    reply = anonymously(keyed, "GET", path)
    assert reply.status_code == 401
    assert 'type="password"' in reply.text


@pytest.mark.parametrize(
    ("wanted", "reached"),
    [
        ("/jobs?status=failed", "/jobs?status=failed"),
        ("//elsewhere.invalid", "/"),
        ("/\\elsewhere.invalid", "/"),
        ("/\t/elsewhere.invalid", "/"),
        ("https://elsewhere.invalid", "/"),
    ],
)
def test_signing_in_sets_a_guarded_cookie_and_stays_on_this_site(keyed, wanted, reached):
    reply = anonymously(keyed, "POST", "/login", params={"next": wanted}, data={"key": KEY})
    assert (reply.status_code, reply.headers["Location"]) == (303, reached)
    assert {"HttpOnly", "SameSite=Strict"} <= set(reply.headers["Set-Cookie"].split("; "))


def test_another_site_cannot_use_the_cookie(keyed):
    cookie = {"Cookie": f"chainrule_key={KEY}"}
    assert anonymously(keyed, "GET", "jobs", cookie).status_code == 200
    foreign = cookie | {"Origin": "http://elsewhere.invalid"}
    for path in ("datasets?name=planted", "/login", "/logout"):
        assert anonymously(keyed, "POST", path, foreign, json=XOR).status_code == 403


def test_pages_load_nothing_from_elsewhere_and_run_no_inline_script(keyed):
    reply = keyed.get("/")
    policy = reply.headers["Content-Security-Policy"]
    assert set(re.findall(r"-\w+ ([^;]+)", policy)) == {"'none'", "'self'"}
    for address in re.findall(r'(?:src|href)="([^"]+)"', reply.text):
        assert keyed.get(address).ok


def test_an_unknown_job_gets_a_page_that_says_so(keyed):
    reply = keyed.get("/jobs/unknown")
    assert (reply.status_code, reply.headers["Content-Type"]) == (404, "text/html; charset=utf-8")
    assert "There is no job" in reply.text


def test_model_pages_point_to_the_version_that_answers_by_default(service, name):
    service.train(**xor_job(service, name))
    checked(service.post(f"models/{name}/versions", {"seed": 1}))
    assert f'href="/models/{name}/versions/1">' in service.get("/models").text
    page = service.get(f"/models/{name}").text
    assert "Try version 1" in page and "trained on" in page and "made without training" in page
    checked(service.put(f"models/{name}/aliases/production", {"version": 2}))
    assert "Try version 2" in service.get(f"/models/{name}").text


def test_a_failed_job_shows_its_error_and_its_findings(service, name):
    request = xor_job(service, name, architecture=dense_architecture(2, (1, "linear")), loss="mse")
    request["optimizer"] = {"class_name": "SGD", "config": {"learning_rate": 1e6}}
    job = checked(service.post("jobs?wait=120", request))
    findings = checked(service.get(f"jobs/{job['id']}/diagnostics"))["findings"]
    text = html.unescape(service.get(f"/jobs/{job['id']}").text)
    assert job["error"]["cause"] in text
    assert findings[0]["fix"] in text


def words(service, path):
    reply = service.get(path)
    assert reply.ok, reply.text
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", reply.text)).split())


def test_links_with_tracking_and_shortened_addresses_lead_to_pages(service, name):
    service.train(**xor_job(service, name))
    for path in ("/", "/models", f"/models/{name}", f"/models/{name}/versions/1"):
        assert service.get(f"{path}?utm_source=x").ok
    assert service.get(f"/models/{name}/versions").url == f"{service.url}/models/{name}"
    page = service.get("/modles", headers={"Accept": "text/html"})
    assert page.status_code == 404 and "There is no page" in page.text
    assert checked(service.get("/modles"), 404)["error"]["code"] == "not_found"


@pytest.mark.slow
def test_a_read_key_is_offered_nothing_that_it_cannot_do():
    with Service(env={"CHAINRULE_API_KEY": KEY}) as service:
        job = train_houses(service, "houses", ignore=[])
        created = service.cli("keys", "create", "--scope", "read").stdout
        headers = {"Authorization": f"Bearer {max(created.split(), key=len)}"}
        details = [f"/jobs/{job['id']}", "/datasets/houses", "/models/houses/versions/1"]
        pages = [service.get(p, headers=headers) for p in ("/", *LISTS, *details, "/models/houses")]
        assert all(page.ok for page in pages)
        text = "".join(page.text for page in pages)
        routes = {url.partition("?")[0] for url in re.findall(r'data-url="([^"]+)"', text)}
        assert routes == {"/api/v1/models/houses/predict", "/api/v1/models/houses/compare"}
        assert "data-fix" not in text


def test_versions_are_ranked_by_one_error_whatever_their_losses(service, name):
    train_houses(service, name)
    same = {"model": name, "dataset": name, "target": "price"}
    service.train(**same, ignore=["tax"], epochs=1, loss="mape")
    service.train(**same)
    model = checked(service.get(f"models/{name}"))
    assert (model["ranking"]["versions"], model["ranking"]["leaking"]) == ([1, 2, 3], [3])
    text = words(service, f"/models/{name}")
    assert "Version 3 answers predictions. Version 1 is the best" in text
    for number in (1, 2, 3):
        report = checked(service.get(f"models/{name}/versions/{number}"))["report"]
        assert f"{report['metrics']['rmse']:,.0f}" in text

    service.upload(name, houses(seed=1))
    service.train(**same, ignore=["tax"])
    assert checked(service.get(f"models/{name}"))["ranking"]["versions"] == [4]
    assert "do not show which is best" in words(service, f"/models/{name}")


def test_a_jobs_page_leads_with_its_report_and_marks_the_kept_epoch(service, name):
    job = train_houses(service, name, validation_split=0.2)
    report = checked(service.get(f"models/{name}/versions/1"))["report"]
    text = words(service, f"/jobs/{job['id']}")
    assert text.index(report["summary"]) < text.index(f"kept: epoch {report['kept_epochs'][0]}")
    assert f"learns price from {name}" in words(service, f"/datasets/{name}")
    assert "1 job " in words(service, f"/jobs?q={name.upper()}")
    assert "No matching jobs" in words(service, f"/jobs?q={name[:4]}%25{name[5:]}")


def test_a_classifiers_page_draws_its_curves_with_the_threshold(service, name):
    lines = (EXAMPLES / "fruit.csv").read_text().replace("apple", "other").replace("pear", "other")
    service.upload(name, lines)
    service.train(model=name, dataset=name, target="fruit", threshold=0.25)
    assert words(service, f"/models/{name}/versions/1").count("this version's threshold, 25%") >= 2
    assert "from a chance of 25% on" in words(service, f"/models/{name}")
    curve = checked(service.get(f"models/{name}/versions/1"))["report"]["pr_curve"]
    assert curve["threshold"] == sorted(curve["threshold"], reverse=True)
    assert (curve["recall"][-1], curve["precision"][-1]) == (1, pytest.approx(61 / 180))
    for chart in ("precision-recall", "calibration"):
        assert "<polyline" in service.get(f"models/{name}/versions/1/{chart}.svg").text


def test_a_target_with_a_class_for_each_row_is_named_as_the_cause(service, name):
    service.upload(name, "size,who\n" + "".join(f"{n % 7},car {n // 2}\n" for n in range(120)))
    job = service.train(model=name, dataset=name, target="who")
    text = words(service, f"/jobs/{job['id']}")
    assert "60 different values in 120 rows" in text
    assert "What to do" not in text and "Train it for longer" not in text


def test_lists_are_searched_in_any_letter_case_and_mark_earlier_uploads(service, name):
    for _ in range(2):
        service.upload(f"{name} März Öl", XOR)
    for wanted in ("MÄRZ", "öl"):
        assert words(service, f"/datasets?q={wanted}").count(f"{name} März Öl") == 2
    assert words(service, f"/datasets?q={name}").count("earlier upload") == 1


def test_no_link_leads_to_what_was_deleted(service, name):
    first = train_houses(service, name)
    second = service.train(model=name, dataset=name, target="price")
    checked(service.delete(f"models/{name}/versions/1"))
    checked(service.delete(f"jobs/{second['id']}"))
    assert "Leave out 'tax' and train again" in words(service, f"/models/{name}/versions/2")
    checked(service.delete(f"datasets/{name}"))
    for path in (f"/jobs?model={name}", f"/jobs/{first['id']}", f"/models/{name}/versions/2"):
        for address in set(
            re.findall(r'href="(/(?:jobs|models|datasets)/[^"]+)"', service.get(path).text)
        ):
            assert service.get(address).ok, address


def test_what_is_damaged_can_be_deleted_from_its_page(service, name):
    job = train_houses(service, name)
    version = checked(service.get(f"models/{name}/versions/1"))
    for key in (f"datasets/{job['dataset']}/table.arrow", f"versions/{version['id']}/weights.h5"):
        next(service.data_dir.glob(f"**/{key}")).unlink()
    for path in (f"/datasets/{name}", f"/models/{name}/versions/1"):
        assert re.search("Delete .*Damaged file", words(service, path))
    checked(service.delete(f"models/{name}"))
    checked(service.delete(f"datasets/{name}"))


def test_a_sweep_counts_its_failed_trials(service, name):
    job = xor_job(service, name, architecture=dense_architecture(2, (1, "linear")), loss="mse")
    service.upload(name, {"x": XOR["x"] * 20, "y": XOR["y"] * 20})
    job |= {
        "optimizer": {"class_name": "SGD", "config": {"learning_rate": 0.1}},
        "split_by": "random",
    }
    grid = {"optimizer.config.learning_rate": [0.1, 1e6]}
    sweep = checked(service.post("sweeps?wait=120", {"job": job, "grid": grid}))
    for path in (f"/sweeps?q={name}", f"/sweeps/{sweep['id']}"):
        assert "1 succeeded, 1 failed" in words(service, path)


@pytest.mark.slow
def test_the_time_worked_leaves_out_the_time_spent_stopped(service, name):
    job = endless_job(service, name)
    address, worked = f"jobs/{job['id']}", []
    for _ in range(2):
        least = sum(worked) + 0.5
        wait_until(lambda n=least: (checked(service.get(address))["seconds"] or 0) > n, "work")
        job = checked(service.post(f"{address}/cancel"))
        assert job["can_resume"]
        worked.append(job["seconds"])
        if len(worked) == 1:
            time.sleep(2)
            checked(service.post(f"{address}/resume"))
    start, end = (datetime.fromisoformat(job[key]) for key in ("created_at", "finished_at"))
    assert worked[0] < worked[1] < (end - start).total_seconds() - 2


@pytest.fixture
def crowded(name):
    """A service that has run 100,000 jobs."""
    with Service() as service:
        service.train(**xor_job(service, name))
        kept = [column for column in jobs.c if column.name not in ("position", "id")]
        numbers = select(literal(2).label("n")).cte(recursive=True)
        numbers = numbers.union_all(select(numbers.c.n + 1).where(numbers.c.n < 100_000))
        copies = select("job" + numbers.c.n.cast(String), *kept).join_from(numbers, jobs, true())
        with Store(Settings(data_dir=service.data_dir)).write() as tx:
            tx.execute(jobs.insert().from_select([jobs.c.id, *kept], copies))
        yield service


def test_the_job_list_pages_through_100_000_jobs(crowded):
    def listed(page):
        return list(map(int, re.findall(r'href="/jobs/job(\d+)', page)))

    assert "100,000" in crowded.get("/").text
    first = crowded.get("/jobs").text
    second = crowded.get(re.search(r'href="([^"]+)">Older', first)[1]).text
    assert listed(first) + listed(second) == list(range(100_000, 99_940, -1))
    assert "No matching jobs" in crowded.get("/jobs?status=failed").text
