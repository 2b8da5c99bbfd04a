"""Uploads, streamed to scratch files. One that was cut off never reaches a handler."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from werkzeug.exceptions import RequestEntityTooLarge
from werkzeug.http import parse_options_header
from werkzeug.sansio import multipart

from chainrule import limits, load
from chainrule.errors import BadRequest, InvalidInput, LengthRequired, TooLarge, quoted, suggest
from chainrule.limits import check_limit
from chainrule.web.bodies import body_chunks, parse_json
from chainrule.web.call import current_call

_LONGEST_PART_HEADER = 4 * limits.MB


@dataclass
class Upload:
    """Either `body`, or the `parts` of a multipart request by name."""

    body: Path | None = None
    parts: dict[str, Path] = field(default_factory=dict)
    filenames: dict[str, str] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return sum(path.stat().st_size for path in filter(None, [self.body, *self.parts.values()]))

    def text(self, name: str, limit: int = 4096) -> str | None:
        if name not in self.parts:
            return None
        size = self.parts[name].stat().st_size
        check_limit(size, limit, f"The size in bytes of the part {name!r}", "Send less.")
        try:
            return self.parts[name].read_text("utf-8-sig")
        except UnicodeDecodeError:
            raise InvalidInput(f"The part {name!r} must be UTF-8 text.", field=name) from None


def is_multipart() -> bool:
    return current_call().environ.get("CONTENT_TYPE", "").lower().startswith("multipart/")


def receive_upload(
    part_names: Collection[str], limit: int = limits.UPLOAD_BYTES, families: Collection[str] = ()
) -> Upload:
    """The files last until the handler returns. Parts with other names are refused.

    A part's name may also start with one of `families` and a dot, such as `x.user` for `x`.
    """
    call = current_call()
    if call.received is None and is_multipart():
        call.received = _receive_parts(body_chunks(limit), call.scratch(), part_names, families)
    elif call.received is None:
        call.received = Upload(body=_receive_body(limit, call.scratch() / "body"))
    if call.received.body and _lacks_content_length():
        load.hand_off_upload(call.received.size)
        _require_whole_document(call.received.body.read_bytes())
    return call.received


def _lacks_content_length() -> bool:
    environ = current_call().environ
    return "HTTP_TRANSFER_ENCODING" in environ and not environ.get("CONTENT_LENGTH")


def _receive_body(limit: int, path: Path) -> Path:
    with path.open("wb") as file:
        file.writelines(_json_chunks(limit) if _lacks_content_length() else body_chunks(limit))
    if not path.stat().st_size:
        raise BadRequest(
            "The file is empty.",
            code="empty_body",
            advice="Send one as the body, as in curl --data-binary @FILE.",
        )
    return path


def _length_required() -> LengthRequired:
    return LengthRequired(
        "Without a Content-Length, a cut-off upload would look whole. Send a file with "
        "--data-binary @FILE, or pipe it with -F file=@-."
    )


def _json_chunks(limit: int) -> Iterator[bytes]:
    chunks = body_chunks(min(limit, limits.JSON_BYTES))
    first = next(chunks, b"")
    if not first.lstrip(b"\xef\xbb\xbf \t\r\n").startswith((b"[", b"{")):
        raise _length_required()
    return chain([first], chunks)


def _require_whole_document(body: bytes) -> None:
    """Without a length, only a whole JSON document shows that all of it arrived."""
    try:
        document = parse_json(body)
    except BadRequest:
        raise _length_required() from None
    # One flat record could be the first line of a longer JSON Lines file.
    members = document.values() if isinstance(document, dict) else document
    if not members or not all(isinstance(member, list | dict) for member in members):
        raise _length_required()


def _receive_parts(
    chunks: Iterator[bytes], folder: Path, names: Collection[str], families: Collection[str]
) -> Upload:
    upload = Upload()
    with ExitStack() as files:
        for event in _multipart_events(chunks):
            if isinstance(event, multipart.Field | multipart.File):
                is_in_family = event.name.partition(".")[0] in families
                _check_part_name(event.name, [*names, *[event.name] * is_in_family], upload)
                upload.parts[event.name] = folder / f"part-{len(upload.parts)}"
                if isinstance(event, multipart.File):
                    upload.filenames[event.name] = event.filename
                file = files.enter_context(upload.parts[event.name].open("wb"))
            elif isinstance(event, multipart.Data):
                file.write(event.data)
    _drop_blank_parts(upload)
    return upload


def _drop_blank_parts(upload: Upload) -> None:
    """Browsers and Swagger UI send an empty part for each field that was left alone.

    An empty file that was chosen has a filename, and stays so that it is refused. So does an empty
    `name`, which may be a script's unset variable: the handler decides whether it needs one.
    """
    for name, path in list(upload.parts.items()):
        if name != "name" and not upload.filenames.get(name) and not path.stat().st_size:
            del upload.parts[name]


def _check_part_name(name: str, names: Collection[str], upload: Upload) -> None:
    if name not in names:
        message = f"Unknown part {quoted(name)}. {suggest(name, names)}"
        raise InvalidInput(message, code="unknown_field", field=name)
    limits.check_limit(
        len(upload.parts), 2 * limits.NAMED_ARRAYS, "The number of parts", "Send NPZ."
    )
    if name in upload.parts:
        raise InvalidInput(f"The part {name!r} was sent twice. Send it once.", field=name)


def _multipart_events(chunks: Iterator[bytes]) -> Iterator[multipart.Event]:
    boundary = parse_options_header(current_call().environ["CONTENT_TYPE"])[1].get("boundary", "")
    decoder = multipart.MultipartDecoder(boundary.encode(), _LONGEST_PART_HEADER)
    try:
        for chunk in chain(chunks, [None]):
            decoder.receive_data(chunk)
            while not isinstance(event := decoder.next_event(), multipart.NeedData):
                if isinstance(event, multipart.Epilogue):
                    return
                yield event
    except ValueError:
        raise BadRequest(
            "The multipart body is cut off or malformed, so nothing was kept. Send it again, as "
            "in curl -F file=@FILE, and let the client set Content-Type.",
            code="cut_off",
        ) from None
    except RequestEntityTooLarge:
        raise TooLarge("The multipart body has no part that starts within 4 MB.") from None
