import html
import re

import pytest
from sqlalchemy import String, literal, select, true

from chainrule.settings import Settings
from chainrule.store import Store
from chainrule.store.tables import jobs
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


@pytest.mark.parametrize("path", ["/", "/jobs/unknown", "/models/m/versions/1", *LISTS])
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
    assert f'href="/models/{name}/versions/1">v1<' in service.get("/models").text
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
    assert job["error"]["message"] in text
    assert findings[0]["fix"] in text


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
