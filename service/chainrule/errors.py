"""The errors that users see. Every message names the cause and the fix."""

import difflib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import date, time
from typing import Any, NotRequired, Self, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from typing_extensions import TypedDict

_LONGEST_QUOTE = 80
_MOST_DETAILS = 20
_MOST_CAUSES = 100


class Fix(TypedDict):
    """Options that may put a request right."""

    label: str
    """What the options do, as in "Leave out the last row"."""
    options: dict[str, str | None]
    """Option names and the values to send. A null value is for you to choose."""


class Explained(TypedDict):
    message: str
    """The cause and the fix, in plain words."""
    cause: NotRequired[str]
    """The cause alone, for clients that show the fixes in their own way."""
    fixes: NotRequired[list[Fix]]
    """Sets of options, each of which may put the request right."""


def option_fix(label: str, **options: str | None) -> Fix:
    """`label` says what the options do, as in "Leave out the last row"."""
    return {"label": label, "options": options}


def explained(cause: str, fixes: Sequence[Fix] = (), advice: str = "") -> Explained:
    """A message whose cause also stands alone, for clients that offer the fixes in their own way.

    `advice` is what only a caller of the API or an operator can act on.
    """
    if not fixes and not advice:
        return {"message": cause}
    message = " ".join(filter(None, [cause, *map(_fix_in_words, fixes), advice]))
    return {"message": message, "cause": cause, "fixes": list(fixes)}


def _fix_in_words(fix: Fix) -> str:
    options = " and ".join(
        f"`{name}`" if value is None else f"`{name}={value}`"
        for name, value in fix["options"].items()
    )
    return f"To {fix['label'][0].lower()}{fix['label'][1:]}, set {options}."


class ChainruleError(Exception):
    """A failure with an HTTP status, a stable code and the fields at fault."""

    status = 500
    code = "internal_error"

    def __init__(
        self,
        cause: str,
        *,
        code: str | None = None,
        field: str | None = None,
        details: Sequence[dict[str, Any]] = (),
        fixes: Sequence[Fix] = (),
        advice: str = "",
    ) -> None:
        super().__init__(cause)
        self.cause, self.fixes, self.advice = cause, fixes, advice
        self.code = code or self.code
        self.details = [{"field": field, "message": self.message}] if field else list(details)

    @property
    def message(self) -> str:
        return explained(self.cause, self.fixes, self.advice)["message"]

    def __str__(self) -> str:
        return self.message

    def as_json(self) -> dict[str, Any]:
        words = explained(self.cause, self.fixes, self.advice)
        return {"code": self.code, **words, "details": self.details}

    def place(self, field: str, subject: str = "") -> None:
        """Put it under `field`, and start its message with `subject`."""
        self.details = [
            {**detail, "field": _field_path(field, detail.get("field"))}
            for detail in self.details or [{"field": "", "message": self.message}]
        ]
        if subject:
            self.cause = f"{subject}: {self.cause}"


class BadRequest(ChainruleError):
    status, code = 400, "bad_request"


class Unauthorized(ChainruleError):
    status, code = 401, "unauthorized"


class Forbidden(ChainruleError):
    status, code = 403, "forbidden"


class NotFound(ChainruleError):
    status, code = 404, "not_found"


class NotAcceptable(ChainruleError):
    status, code = 406, "not_acceptable"


class RequestTimeout(ChainruleError):
    status, code = 408, "request_timeout"


class Conflict(ChainruleError):
    status, code = 409, "conflict"


class LengthRequired(ChainruleError):
    status, code = 411, "length_required"


class TooLarge(ChainruleError):
    status, code = 413, "too_large"


class InvalidInput(ChainruleError):
    status, code = 422, "invalid_input"


class Overloaded(ChainruleError):
    status, code = 429, "overloaded"


class DamagedFile(ChainruleError):
    status, code = 500, "damaged_file"


class Unavailable(ChainruleError):
    status, code = 503, "unavailable"


class DiskFull(ChainruleError):
    status, code = 507, "disk_full"


def check_format(written: int, known: int, what: str) -> None:
    """Refuse what a later release stored, rather than misread it."""
    if written > known:
        raise Conflict(
            f"A later release of chainrule wrote this {what}: it has format {written}, and this "
            f"release reads up to {known}. Upgrade every API process and worker.",
            code="newer_format",
        )


def quoted(value: object) -> str:
    """A user's value, short enough for a message."""
    if isinstance(value, date | time):
        value = str(value).removesuffix(" 00:00:00")
    text = repr(value)
    return text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "…"


def suggest(name: object, choices: Iterable[str], likeness: float = 0.6) -> str:
    """A sentence that offers the nearest valid name, or else lists the valid ones."""
    by_lowercase = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(str(name)[:200].lower(), by_lowercase, 1, likeness)
    if nearest:
        return f"Did you mean {quoted(by_lowercase[nearest[0]])}?"
    names = list(by_lowercase.values())
    if not names:
        return "There are none to choose from."
    return f"Choose from: {', '.join(names[:40])}{', …' if len(names) > 40 else ''}."


def _field_path(*parts: object) -> str:
    return ".".join(str(part) for part in parts if part not in ("", None))


@contextmanager
def within(field: str, subject: str = "") -> Iterator[None]:
    """Place errors raised inside under `field`, and start their message with `subject`."""
    try:
        yield
    except ChainruleError as error:
        error.place(field, subject)
        raise


def all_at_once(faults: Sequence[InvalidInput]) -> InvalidInput:
    """One error that names every fault. A cause that recurs is named once, with its count."""
    by_cause: dict[str, list[InvalidInput]] = {}
    for fault in faults:
        by_cause.setdefault(fault.details[0]["message"], []).append(fault)
    kinds = list(by_cause.values())[:_MOST_CAUSES]
    message = " ".join(
        first.message + f" So it is with {len(others)} more." * bool(others)
        for first, *others in kinds
    )
    details = [detail for first, *_ in kinds for detail in first.details]
    return InvalidInput(message, code=faults[0].code, details=details)


class Schema(BaseModel):
    """Settings that come from users: unknown names are refused with the nearest valid one."""

    # Building validators on first use keeps start-up short.
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @classmethod
    def standardize(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Rewrite other accepted spellings as the declared fields. `given` is a copy."""
        return given

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_fields(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        given = cls.standardize(dict(given))
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for name in given:
            if name not in known:
                raise UnknownField(name, f"Unknown field {quoted(name)}. {suggest(name, known)}")
        return given

    @classmethod
    def parse(cls, given: Any) -> Self:
        return validated(cls, given)


class UnknownField(ValueError):
    """Raised inside validation, so that pydantic records where the field was found."""

    def __init__(self, name: str, message: str) -> None:
        super().__init__(message)
        self.name = name


ModelT = TypeVar("ModelT", bound=BaseModel)


def validated(schema: type[ModelT], given: Any) -> ModelT:
    try:
        return schema.model_validate(given)
    except ValidationError as error:
        raise invalid_fields(error) from None


def invalid_fields(error: ValidationError) -> InvalidInput:
    """Pydantic's findings in our error form."""
    details, code = [], None
    for problem in error.errors()[:_MOST_DETAILS]:
        # Pydantic adds the name of each union member that it tried; users never wrote those.
        path = [part for part in problem["loc"] if not _is_union_label(part)]
        cause = problem.get("ctx", {}).get("error")
        if isinstance(cause, UnknownField):
            path, message, code = [*path, cause.name], str(cause), "unknown_field"
        elif isinstance(cause, ValueError):
            message = str(cause)
        elif problem["type"] == "missing":
            message = "This field is required."
        else:
            message = f"{problem['msg']}, not {quoted(problem['input'])}."
        details.append({"field": _field_path(*path), "message": message})
    first = details[0]
    message = f"{first['field']}: {first['message']}" if first["field"] else first["message"]
    return InvalidInput(message, code=code, details=details)


def _is_union_label(part: int | str) -> bool:
    labels = ("int", "float", "str", "bool", "constrained-int", "constrained-float")
    return isinstance(part, str) and ("[" in part or part in labels)
