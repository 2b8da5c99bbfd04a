"""What the prediction routes of all three protocols share."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import orjson
from sqlalchemy import Row

from chainrule import limits, load, registry
from chainrule.errors import ChainruleError, Schema, TooLarge
from chainrule.serving.cache import Served, model_cache
from chainrule.web import Reply, current_store, parse_json, read_body


class StrictQuery(Schema):
    strict: bool = False
    """Refuse a row that would get a warning."""


def served(name: str, reference: int | str | None) -> Served:
    return model_cache(current_store()).get(name, reference)


def sibling_numbers(version: Row) -> list[int]:
    with current_store().read() as tx:
        return registry.version_numbers(tx, version.model_id)


def with_body(answer: Callable[[bytes], Reply]) -> Reply:
    return answer_body(answer, read_body(limits.JSON_BYTES, load.LARGE))


def parse_rows(body: bytes) -> Any:
    """Like `parse_json`, but without its depth check, which makes large bodies a sixth slower.

    Rows have their shape checked anyway. Call this within `answer_body`, which refuses
    JSON that is nested too deeply.
    """
    limits.check_json_size(body)
    try:
        return orjson.loads(body)
    except orjson.JSONDecodeError:
        return parse_json(body)


def answer_body(answer: Callable[[bytes], Reply], body: bytes) -> Reply:
    try:
        return answer(body)
    except RecursionError:
        raise TooLarge("The JSON is nested too deeply. Send rows as lists of values.") from None


def bad_input_is_400(handler: Callable[..., Any]) -> Callable[..., Any]:
    """Answer 400 in place of 422, which TF Serving and Open Inference do not use."""

    @wraps(handler)
    def translated(**arguments: Any) -> Any:
        try:
            return handler(**arguments)
        except ChainruleError as error:
            if error.status == 422:
                error.status = 400
            raise

    return translated
