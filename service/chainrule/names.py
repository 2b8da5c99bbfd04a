"""How names and times look in every resource."""

import re
import unicodedata
from datetime import UTC, datetime

from chainrule.errors import InvalidInput, quoted

LONGEST_NAME = 128
_EXTENSIONS = re.compile(r"(?i)(\.[a-z][a-z0-9]{1,6})?(\.gz)?$")


def check_name(name: str, field: str = "name") -> None:
    """A name is one segment of a URL's path, in all three protocols."""
    if not 0 < len(name) <= LONGEST_NAME:
        fault = f"must have 1 to {LONGEST_NAME} characters"
    elif "/" in name or ":" in name:
        fault = "may not hold '/' or ':'"
    elif any(unicodedata.category(character) in ("Cc", "Cs") for character in name):
        fault = "may not hold control characters"
    elif name != name.strip():
        fault = "may not start or end with a space"
    elif name in (".", ".."):
        fault = "would be dropped from a URL"
    else:
        return
    raise InvalidInput(
        f"The name {quoted(name)} {fault}. Choose another.", code="invalid_name", field=field
    )


def name_from_file(filename: str) -> str:
    """A valid name that resembles the file's, or an empty string if none can be made."""
    stem = _EXTENSIONS.sub("", filename.strip())
    kept = (
        "-" if character in "/:" else character for character in stem if character.isprintable()
    )
    return "".join(kept).strip(" .")[:LONGEST_NAME].strip()


def timestamp(seconds: float) -> str:
    """A stored time as replies show it: ISO 8601, in UTC."""
    moment = datetime.fromtimestamp(seconds, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
