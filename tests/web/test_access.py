import re

import pytest

from tests.support.service import XOR, Service, checked, dense_architecture

OPEN_ROUTES = {"/healthz", "/readyz", "/v2/health/live", "/v2/health/ready"}
ROW = {"instances": [[0, 1]]}


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


NO_KEY = {"Authorization": None}


@pytest.fixture(scope="module")
def exposed():
    """Listens on every address, so it needs keys. The tests reach it through 127.0.0.1."""
    with Service("serve", "--host", "0.0.0.0", "--workers", 1) as service:
        [service.key] = re.findall(r"cr_\w+", service.log)
        model = {"name": "m", "architecture": dense_architecture(2, (1, "sigmoid"))}
        checked(service.post("models", model))
        checked(service.post("models/m/versions", {"seed": 1}))
        yield service


def new_key(service, scope):
    return service.cli("keys", "create", "--scope", scope, "--name", scope).stdout.strip()


def test_keys_guard_every_route_but_the_health_checks(exposed):
    paths = checked(exposed.get("/openapi.json"))["paths"]
    for path, operations in {**paths, "/": ["get"], "/docs": ["get"], "/nothing": ["get"]}.items():
        for method in operations:
            reply = exposed.request(method, re.sub(r"\{\w+\}", "1", path), headers=NO_KEY)
            assert reply.status_code == (200 if path in OPEN_ROUTES else 401), (method, path)


def test_a_wrong_key_is_refused_in_each_protocols_own_form(exposed):
    ours = exposed.get("models", headers=bearer("cr_wrong"))
    assert checked(ours, 401)["error"]["code"] == "unauthorized"
    assert ours.headers["WWW-Authenticate"] == "Bearer"
    for path in ("/v1/models/m", "/v2/models/m"):
        assert "wrong" in checked(exposed.get(path, headers=bearer("cr_wrong")), 401)["error"]


@pytest.mark.parametrize(
    ("scope", "statuses"),
    [("predict", [200, 403, 403]), ("read", [200, 200, 403]), ("write", [200, 200, 201])],
)
def test_each_scope_allows_its_own_calls_and_the_narrower_ones(exposed, scope, statuses):
    key = bearer(new_key(exposed, scope))
    replies = [
        exposed.post("models/m/predict", ROW, headers=key),
        exposed.get("models/m/versions/1/weights.h5", headers=key),
        exposed.post("datasets?name=xor", XOR, headers=key),
    ]
    assert [reply.status_code for reply in replies] == statuses


def test_a_key_is_refused_as_soon_as_it_has_been_revoked(exposed):
    key = exposed.cli("keys", "create", "--name", "leaked").stdout.strip()
    checked(exposed.get("models", headers=bearer(key)))
    [listed] = [
        line for line in exposed.cli("keys", "list").stdout.splitlines() if "leaked" in line
    ]
    exposed.cli("keys", "revoke", listed.split()[0])
    checked(exposed.get("models", headers=bearer(key)), 401)
    assert re.search("revoked .* leaked", exposed.cli("keys", "list").stdout)
    assert "matches 0 keys" in exposed.cli("keys", "revoke", "nothing", check=False).stderr


def test_the_first_key_is_shown_once_and_stored_only_as_a_digest(exposed):
    exposed.stop()
    exposed.start()
    checked(exposed.get("models"))
    assert re.findall(r"cr_\w{48}", exposed.log) == [exposed.key]
    stored = b"".join(path.read_bytes() for path in exposed.data_dir.rglob("*") if path.is_file())
    assert exposed.key.encode() not in stored


def test_a_browsers_cookie_works_only_from_the_services_own_pages(exposed):
    cookie = {**NO_KEY, "Cookie": f"chainrule_key={exposed.key}"}
    checked(exposed.post("models/m/predict", ROW, headers={**cookie, "Origin": exposed.url}))
    other_port = {**cookie, "Origin": "http://127.0.0.1:1"}
    checked(exposed.post("models/m/predict", ROW, headers=other_port), 403)


def test_with_keys_the_service_answers_to_any_name(exposed):
    checked(exposed.get("models", headers={"Host": "api:8000"}))


@pytest.mark.slow
def test_a_configured_key_is_required_on_loopback_and_replaces_the_one_before(tmp_path):
    with Service(data_dir=tmp_path, env={"CHAINRULE_API_KEY": "old"}) as service:
        checked(service.get("models"))
        checked(service.get("models", headers=NO_KEY), 401)
    env = {"CHAINRULE_API_KEY": "new", "CHAINRULE_ALLOWED_HOSTS": "ml.example.org, other.test:443"}
    with Service("api", data_dir=tmp_path, env=env) as service:
        checked(service.get("models", headers=bearer("old")), 401)
        checked(service.get("models", headers={"Host": "ML.example.org"}))
        checked(service.get("models", headers={"Origin": "https://other.test"}))
        checked(service.get("models", headers={"Host": "example.org"}), 403)
        checked(service.get("/readyz", headers={"Host": "pod-7:8000"}))


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "other.example"},
        {"Host": "localhost.other.example:8000"},
        {"Host": "127.0.0.1.other.example"},
        {"Origin": "https://other.example"},
        {"Origin": "http://localhost:3000"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "iframe"},
    ],
)
def test_other_sites_cannot_drive_a_keyless_service(service, name, headers):
    checked(service.post(f"datasets?name={name}", XOR, headers=headers), 403)
    checked(service.get(f"datasets/{name}"), 404)
    checked(service.get("models", headers=headers), 403)
    checked(service.post("models/m/predict", ROW, headers=headers), 403)


def test_a_link_from_another_site_may_be_followed_but_its_form_may_not_be_sent(service, name):
    navigation = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    assert service.get("/docs", headers=navigation).ok
    checked(service.post(f"datasets?name={name}", XOR, headers=navigation), 403)


@pytest.mark.parametrize("host", ["localhost:8000", "127.0.0.1", "[::1]:8000"])
def test_loopback_needs_no_key_under_any_of_its_names(service, host):
    checked(service.get("models", headers={"Host": host, "Origin": f"http://{host}"}))


@pytest.mark.parametrize("header", ["Forwarded", "X-Forwarded-For", "X-Real-IP", "Via"])
def test_a_request_that_came_through_a_proxy_needs_a_key(service, header):
    forwarded = {header: "192.0.2.1"}
    checked(service.get("models", headers=forwarded), 401)
    checked(service.get("/healthz", headers=forwarded), 200)
    assert "Sign in" in service.get("/", headers=forwarded).text
    checked(service.get("models"), 200)
