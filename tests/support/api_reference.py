"""Sends the examples of /openapi.json as a reader of /docs would, knowing only what it says."""

import io
import re
import zipfile

from PIL import Image

from tests.support.service import checked

_COPY_FROM = re.compile(r'Copy `id` from the reply to `POST (\S+)`, example "(.*)"')


def in_page_order(document):
    """Each operation as (method, path, operation), in the order in which /docs lists them."""
    tags = [tag["name"] for tag in document["tags"]]
    operations = [
        (method.upper(), path, operation)
        for path, methods in document["paths"].items()
        for method, operation in methods.items()
    ]
    return sorted(
        operations, key=lambda each: (tags.index(each[2]["tags"][0]), each[2].get("x-order", 0))
    )


def _examples(operation):
    content = operation.get("requestBody", {}).get("content", {})
    return [(media, each) for media, body in content.items() for each in body["examples"].values()]


def _is_long(example):
    return "Set `wait` to 0" in example.get("description", "")


def _zip_of_photos():
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for colour in ("red", "blue"):
            with archive.open(f"{colour}/1.png", "w") as photo:
                Image.new("RGB", (32, 32), colour).save(photo, "PNG")
    return file.getvalue()


class Reader:
    def __init__(self, service):
        self.service = service
        self.document = checked(service.get("/openapi.json"))
        self.replies = {}
        self.sent = []

    def go_down_the_page(self, every_example):
        """Send each operation's first example, or all of them. Every one must succeed."""
        self.service.upload("photos", _zip_of_photos())
        expected = set()
        for method, path, operation in in_page_order(self.document):
            bodies = _examples(operation) or [(None, {})]
            for media, example in bodies if every_example else bodies[:1]:
                expected.add((method, path, media, example.get("summary")))
                # A long example is sent when its id is needed, so that it is still running.
                if not _is_long(example):
                    self._send(method, path, media, example)
        assert expected <= set(self.sent)

    def _send(self, method, path, media, example):
        operation = self.document["paths"][path][method.lower()]
        values = {"path": {}, "query": {}}
        for parameter in operation["parameters"]:
            value = parameter.get("example", parameter["schema"].get("default"))
            if source := _COPY_FROM.search(parameter["description"]):
                value = self._id_from(*source.groups())
            if value not in (None, "", []):
                values[parameter["in"]][parameter["name"]] = value
        if _is_long(example):
            values["query"]["wait"] = 0
        url = path.format(**values["path"])
        body = self._body(operation, media, example.get("value"))
        reply = self.service.request(method, url, params=values["query"], **body)
        assert reply.ok, f"{method} {url} {example.get('summary')}: {reply.text}"
        self.sent.append((method, path, media, example.get("summary")))
        self.replies[path, example.get("summary")] = reply
        if "again afterwards" in operation["description"]:
            checked(self.service.post(url.replace("/resume", "/cancel")))
        elif reply.status_code == 202 and not _is_long(example):
            checked(self.service.get(f"{reply.headers['Location']}?wait=120&require_success=true"))

    def _id_from(self, path, summary):
        if (path, summary) not in self.replies:
            examples = _examples(self.document["paths"][path]["post"])
            [found] = [each for each in examples if each[1]["summary"] == summary]
            self._send("POST", path, *found)
        return self.replies[path, summary].json()["id"]

    def _body(self, operation, media, value):
        if media is None:
            return {}
        if media == "application/json":
            return {"json": value}
        if media != "multipart/form-data":
            return {"data": value.encode(), "headers": {"Content-Type": media}}
        # Like Swagger UI, send every field of the form, and those left alone as they are prefilled.
        parts = {}
        for name, part in operation["requestBody"]["content"][media]["schema"][
            "properties"
        ].items():
            content = value.get(name, part.get("examples", [""])[0])
            if content == "model.keras":
                content = self.service.get("models/busy/versions/1/model.keras").content
            parts[name] = (name if content and part.get("format") == "binary" else None, content)
        return {"files": parts}
