import gzip
import json
import socket

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chainrule import limits
from chainrule.errors import TooLarge
from chainrule.web import parse_json
from tests.support.service import XOR, checked, dense_architecture

CSV = b"a,b\n" + b"1,2\n3,4\n" * 50
JSON_LINES = b'{"a": 1, "b": 2}\n' * 50
FORM_START = b'--B\r\nContent-Disposition: form-data; name="file"; filename="t.csv"\r\n\r\n'


def send(service, path, headers, body=b"", hang_up=False):
    """A request as no client library would send it. Gives the status, if one comes."""
    with socket.create_connection(("127.0.0.1", service.port), timeout=60) as connection:
        head = "\r\n".join([f"POST /api/v1/{path} HTTP/1.1", "Host: localhost", *headers, "", ""])
        connection.sendall(head.encode() + body)
        if hang_up:
            connection.shutdown(socket.SHUT_WR)
        return connection.recv(12)[9:].decode()


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


@pytest.mark.parametrize(
    ("headers", "body"),
    [
        ([f"Content-Length: {2 * len(CSV)}"], CSV),
        (["Transfer-Encoding: chunked"], chunk(CSV)),
        (["Transfer-Encoding: chunked"], chunk(JSON_LINES)),
        (["Transfer-Encoding: chunked"], chunk(b'{"a": 1, "b": 2}\n')),
        (["Transfer-Encoding: chunked"], chunk(json.dumps(XOR).encode()[:-3])),
        (
            ["Transfer-Encoding: chunked", "Content-Type: multipart/form-data; boundary=B"],
            chunk(FORM_START + CSV),
        ),
    ],
    ids=["sized", "chunked", "json-lines", "one-json-line", "json", "multipart"],
)
def test_a_cut_off_upload_never_becomes_a_dataset(service, name, headers, body):
    send(service, f"datasets?name={name}", [*headers, f"X-Request-ID: {name}"], body, hang_up=True)
    assert service.logged_request(name)["status"] in (400, 411)
    checked(service.get(f"datasets/{name}"), 404)


def test_without_a_length_only_bodies_that_show_their_own_end_are_taken(service, name):
    path = f"datasets?name={name}"
    assert "-F file=@-" in checked(service.post(path, data=iter([CSV])), 411)["error"]["message"]
    assert checked(service.post(path, data=iter([json.dumps(XOR).encode()])), 201)["rows"] == 4
    form = {"Content-Type": "multipart/form-data; boundary=B"}
    parts = iter([FORM_START, CSV, b"\r\n--B--\r\n"])
    assert checked(service.post(path, data=parts, headers=form), 201)["rows"] == 100


@pytest.mark.parametrize(
    ("path", "limit"),
    [("datasets?name=big", limits.UPLOAD_BYTES), ("models", limits.JSON_BYTES)],
)
def test_a_body_past_the_limit_is_refused_before_it_is_sent(service, path, limit):
    assert send(service, path, [f"Content-Length: {limit + 1}"]) == "413"


def test_a_compressed_body_is_limited_by_its_plain_size(service):
    body = gzip.compress(b" " * (3 * limits.ARCHITECTURE_BYTES))
    checked(service.post("models", data=body, headers={"Content-Encoding": "gzip"}), 413)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("content_type", ["application/x-www-form-urlencoded", "text/plain", None])
def test_json_is_read_however_it_was_saved_and_labelled(service, name, encoding, content_type):
    model = {"name": f"{name} é", "architecture": dense_architecture(2, (1, "relu"))}
    body = json.dumps(model, ensure_ascii=False).encode(encoding)
    reply = service.post("models", data=body, headers={"Content-Type": content_type})
    assert checked(service.get(reply.headers["Location"]))["name"] == f"{name} é"


@pytest.mark.parametrize("body", [b"", b"{name: 1}", b'{"name": NaN}', b"\xff\xfe\x00", b"[1] [2]"])
def test_broken_json_gets_a_400(service, body):
    assert checked(service.post("models", data=body), 400)["error"]["code"] == "invalid_json"


def test_unknown_parts_and_query_parameters_are_refused_with_the_nearest_name(service):
    reply = service.post("models", files={"weight": b"1"})
    assert "'weights'" in checked(reply, 422)["error"]["message"]
    assert "'limit'" in checked(service.get("models?limt=1"), 422)["error"]["message"]
    assert "twice" in checked(service.get("models?limit=1&limit=2"), 422)["error"]["message"]
    checked(service.get("models/m?force=1"), 422)


def test_wrong_paths_and_methods_get_json_errors(service):
    assert checked(service.get("nothing"), 404)["error"]["code"] == "not_found"
    assert checked(service.get("models/a%00b"), 404)["error"]["code"] == "not_found"
    reply = service.put("models")
    assert "GET or POST" in checked(reply, 405)["error"]["message"]
    assert "POST" in reply.headers["Allow"]


@settings(derandomize=True, database=None, deadline=None)
@given(st.integers(1, 2 * limits.JSON_DEPTH), st.text('[]{}"\\a'), st.booleans())
def test_the_depth_limit_counts_nesting_and_not_brackets_in_text(depth, text, as_object):
    value = text
    for _ in range(depth):
        value = {text: value} if as_object else [text, value]
    body = json.dumps(value).encode()
    if depth <= limits.JSON_DEPTH:
        assert parse_json(body) == value
    else:
        with pytest.raises(TooLarge):
            parse_json(body)
