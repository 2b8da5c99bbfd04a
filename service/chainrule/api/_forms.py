"""The form that a request's Accept header asks for, and replies that are files."""

import io
import json
from functools import lru_cache

from werkzeug.datastructures import MIMEAccept
from werkzeug.http import parse_accept_header

from chainrule.errors import NotAcceptable, quoted
from chainrule.serving.cache import Served
from chainrule.serving.results import MEDIA_TYPES, WarningTally
from chainrule.web import Reply, current_call

_FORMS = {
    "application/json": "json",
    "text/csv": "csv",
    "application/vnd.apache.parquet": "parquet",
    "application/x-npy": "npy",
    "application/npy": "npy",
    "application/octet-stream": "npy",
    "application/jsonl": "jsonl",
    "application/x-ndjson": "jsonl",
}
# Proxies refuse replies whose headers take more than 4 KB in all.
_HEADER_BYTES = 2_500


def wanted_form(offered: tuple[str, ...] = ("json", *MEDIA_TYPES)) -> str:
    return _best_form(current_call().environ.get("HTTP_ACCEPT") or "*/*", offered)


@lru_cache(maxsize=64)
def _best_form(accept: str, offered: tuple[str, ...]) -> str:
    # Java's own client writes q=.2, and others name a charset. Werkzeug would match neither.
    parsed = parse_accept_header(accept.replace("q=.", "q=0."))
    wishes = MIMEAccept((media.partition(";")[0], quality) for media, quality in parsed)
    choices = [media for media, form in _FORMS.items() if form in offered]
    if best := wishes.best_match(choices):
        return _FORMS[best]
    message = (
        f"This reply cannot be {quoted(accept)}. In Accept, choose from: {', '.join(choices)}."
    )
    raise NotAcceptable(message, field="Accept")


def file_reply(version: Served, file: io.BytesIO, form: str, warnings: WarningTally) -> Reply:
    headers = [
        ("Content-Type", MEDIA_TYPES[form]),
        ("X-Model-Version", str(version.number)),
        ("X-Warning-Count", str(warnings.count)),
    ]
    if kinds := warnings.as_json():
        # This `json` escapes all but ASCII, as a header needs.
        while len(listed := json.dumps(kinds)) > _HEADER_BYTES:
            kinds.pop()
        headers.append(("X-Warnings", listed))
    return file.getvalue(), 200, headers
