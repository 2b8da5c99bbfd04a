import gzip
import json
import socket
import subprocess
from contextlib import suppress

import numpy as np
import pytest

from tests.support.servers import wait_until
from tests.support.service import XOR, checked, dense_architecture
from tests.support.uploads import idx

TABLE = "city;price\nOslo;1,5\nRome;NA\nLima;3\n"


def curl(*arguments, stdin=None):
    command = ["curl", "--silent", "--noproxy", "*", *arguments]
    return json.loads(subprocess.run(command, input=stdin, capture_output=True, check=True).stdout)


@pytest.fixture
def table_file(tmp_path):
    path = tmp_path / "prices.csv"
    path.write_text(TABLE)
    return path


def test_a_table_is_uploaded_with_curl_and_its_rows_come_back(service, name, table_file):
    dataset = curl("--data-binary", f"@{table_file}", f"{service.api}/datasets?name={name}")

    assert (dataset["name"], dataset["rows"], dataset["reading"]["decimal"]) == (name, 3, ",")
    assert [
        (column["name"], column["type"], column["missing"]) for column in dataset["columns"]
    ] == [
        ("city", "category", 0),
        ("price", "number", 1),
    ]
    assert checked(service.get(f"datasets/{dataset['id']}")) == dataset
    first = checked(service.get(f"datasets/{name}/rows?limit=2"))
    assert first["items"] == [{"city": "Oslo", "price": 1.5}, {"city": "Rome", "price": None}]
    rest = checked(service.get(f"datasets/{name}/rows", params={"cursor": first["next"]}))
    assert rest == {"items": [{"city": "Lima", "price": 3}], "next": None}


def test_curl_d_is_refused_with_the_right_flag(service, name, table_file):
    reply = curl("-d", f"@{table_file}", f"{service.api}/datasets?name={name}")
    assert "--data-binary" in reply["error"]["message"]
    checked(service.get(f"datasets/{name}"), 404)


def test_a_gzipped_table_can_be_piped_as_a_part(service, name):
    arguments = ("-F", "file=@-", "-F", f"name={name}", f"{service.api}/datasets")
    dataset = curl(*arguments, stdin=gzip.compress(TABLE.encode()))
    assert (dataset["name"], dataset["rows"]) == (name, 3)


def test_options_travel_in_the_query(service, name):
    dataset = service.upload(name, "1\t2\n3\t-1\n", header="true", types="1:category", missing="-1")
    assert [(column["type"], column["missing"]) for column in dataset["columns"]] == [
        ("category", 0),
        ("number", 1),
    ]
    error = checked(service.post("datasets?delimeter=;", data=TABLE), 422)["error"]
    assert "Did you mean 'delimiter'" in error["message"]


def test_gzipped_idx_parts_become_byte_images(service, name):
    images, labels = np.arange(8, dtype=np.uint8).reshape(2, 2, 2), np.array([7, 9], np.uint8)
    files = {"x": gzip.compress(idx(images)), "y": gzip.compress(idx(labels))}

    dataset = checked(service.post(f"datasets?name={name}", files=files), 201)

    assert dataset["arrays"]["x"] == {"shape": [2, 2, 2], "dtype": "uint8", "min": 0, "max": 7}
    rows = checked(service.get(f"datasets/{name}/rows"))["items"]
    assert rows[1] == {"x": [[4, 5], [6, 7]], "y": 9}


def test_a_name_means_its_newest_upload_and_cannot_be_deleted_while_shared(service, name):
    older, newer = service.upload(name, XOR), service.upload(name, TABLE)

    assert checked(service.get(f"datasets/{name}")) == newer
    first = checked(service.get("datasets", params={"name": name, "limit": 1}))
    second = checked(service.get("datasets", params={"name": name, "cursor": first["next"]}))
    assert (first["items"], second["items"], second["next"]) == ([newer], [older], None)
    assert older["id"] in checked(service.delete(f"datasets/{name}"), 409)["error"]["message"]

    checked(service.delete(f"datasets/{newer['id']}"), 204)
    assert checked(service.get(f"datasets/{name}")) == older
    checked(service.delete(f"datasets/{name}"), 204)
    checked(service.get(f"datasets/{name}"), 404)
    assert not list(service.data_dir.glob(f"files/*/datasets/{older['id']}"))


def test_a_dataset_cannot_be_deleted_while_a_job_needs_it(service, name):
    service.upload(name, XOR)
    architecture = dense_architecture(2, (64, "tanh"), (1, "sigmoid"))
    request = {"model": name, "dataset": name, "architecture": architecture, "epochs": 1_000_000}
    job = checked(service.post("jobs", request | {"batch_size": 1}), 202)
    try:
        assert job["id"] in checked(service.delete(f"datasets/{name}"), 409)["error"]["message"]
    finally:
        service.post(f"jobs/{job['id']}/cancel")
    assert checked(service.get(f"jobs/{job['id']}?wait=60"))["status"] == "cancelled"
    checked(service.delete(f"datasets/{name}"), 204)


ROWS = b"a,b\n" + b"1,2\n" * 1000
PART = b'--B\r\nContent-Disposition: form-data; name="file"; filename="t"\r\n\r\n' + ROWS
LINES = b'{"a": 1}\n' * 1000
CHUNKED = "Transfer-Encoding: chunked"
MULTIPART = "Content-Type: multipart/form-data; boundary=B"
# Each ends at the end of a row, so what arrived would be a valid table.
CUT_OFF = {
    "sized": ([f"Content-Length: {2 * len(ROWS)}"], ROWS),
    "sized multipart": ([MULTIPART, f"Content-Length: {2 * len(PART)}"], PART),
    "chunked": ([CHUNKED], b"%x\r\n%b\r\n" % (len(ROWS), ROWS)),
    "chunked JSON Lines": ([CHUNKED], b"%x\r\n%b\r\n" % (len(LINES), LINES)),
    "chunked multipart": ([CHUNKED, MULTIPART], b"%x\r\n%b\r\n" % (len(PART), PART)),
}


@pytest.mark.parametrize(("headers", "body"), CUT_OFF.values(), ids=CUT_OFF)
def test_a_cut_off_upload_never_becomes_a_dataset(service, name, headers, body):
    def uploads_under_way():
        return set(service.data_dir.glob("scratch/*"))

    before = uploads_under_way()
    start = [f"POST /api/v1/datasets?name={name} HTTP/1.1", f"Host: 127.0.0.1:{service.port}"]
    with socket.create_connection(("127.0.0.1", service.port), timeout=60) as connection:
        connection.sendall("\r\n".join([*start, *headers, "", ""]).encode() + body)
        wait_until(lambda: uploads_under_way() - before, "the upload to start")
        connection.shutdown(socket.SHUT_WR)
        with suppress(ConnectionResetError):
            assert not connection.recv(100).startswith(b"HTTP/1.1 2")
    wait_until(lambda: not uploads_under_way() - before, "the upload to be dropped")

    checked(service.get(f"datasets/{name}"), 404)
