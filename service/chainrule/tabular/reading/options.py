"""The options with which users override what is detected about a table file."""

import codecs
from collections.abc import Collection
from typing import Any, ClassVar, Literal, get_args

from pydantic import Field, field_validator

from chainrule.errors import InvalidInput, Schema, quoted, suggest
from chainrule.tabular.dates import Order
from chainrule.tabular.table import ColumnType, match_spelling

CHOOSABLE_TYPES = [kind for kind in get_args(ColumnType) if kind != "image"]
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


class ReadOptions(Schema):
    # The options that say where a file's cells are, and not what they mean.
    LAYOUT: ClassVar = ("header", "delimiter", "quotes", "encoding", "sheet", "skip", "footer")

    header: bool | int | None = None
    """For a table file: true, false, or the number of the line with the column names, from 1.
    Default: detected."""
    delimiter: str | None = None
    """What separates a table file's cells: one character, `tab` or `space`. Default: detected."""
    quotes: bool | None = None
    """For a table file, false makes `"` an ordinary character. Default: quotes wrap cells."""
    decimal: Literal[".", ","] | None = None
    """A table file's decimal mark. Default: detected."""
    encoding: str | None = None
    """A table file's text encoding, such as `utf-8`, `cp1252` or `shift_jis`. Default: detected."""
    sheet: str | None = None
    """A worksheet's name, or its number from 1. Default: detected."""
    types: list[str] = Field([])
    """Column types as `COLUMN:TYPE`, where the type is number, category, boolean, date, time, text
    or identifier. Default: detected."""
    dates: Order | None = None
    """How to read a date such as 01/02/2024 or 24-01-02. Default: detected."""
    missing: list[str] = Field([])
    """Further ways in which the file writes a missing value, such as `unknown` or `-999`."""
    not_missing: list[str] = Field([])
    """Usual markers of a missing value that are real labels here, such as `NA` for Namibia."""
    skip: int | None = Field(None, ge=0, le=500)
    """How many rows to leave out before the data, such as a row of units."""
    footer: int | None = Field(None, ge=0, le=500)
    """How many rows to leave out at the end, such as a row of totals."""

    @field_validator("header", mode="plain", json_schema_input_type=bool | int | None)
    @classmethod
    def _read_header(cls, given: Any) -> bool | int | None:
        text = str(given).lower()
        if given is None or text in ("true", "yes", "false", "no", "none", "0"):
            return None if given is None else text in ("true", "yes")
        if not (text.isascii() and text.isdigit() and len(text) <= 3 and int(text)):
            raise ValueError(f"Give true, false or a line number up to 999, not {quoted(given)}.")
        return int(text)

    @field_validator("delimiter")
    @classmethod
    def _read_delimiter(cls, given: str) -> str:
        character = _DELIMITER_NAMES.get(given, given)
        if len(character) != 1 or not character.isascii() or character in '"\r\n\0':
            raise ValueError(f"Give one ASCII character, tab or space, not {quoted(given)}.")
        return character

    @field_validator("encoding")
    @classmethod
    def _read_encoding(cls, given: str) -> str:
        try:
            "a".encode(given)  # Refuses codecs that are not for text, such as zlib.
            name = codecs.lookup(given).name
        except (LookupError, ValueError):
            name = None
        if name in (None, "idna", "punycode", "unicode-escape", "raw-unicode-escape", "utf-7"):
            raise ValueError(f"Unknown encoding {quoted(given)}. Try utf-8, utf-16 or cp1252.")
        return str(name)

    def column_types(self, names: Collection[str]) -> dict[str, Any]:
        """`types` by column. One value may hold several pairs, with commas between them."""
        types = {}
        for given in self.types:
            is_one = given.rpartition(":")[0].strip() in names
            for pair in [given] if is_one else filter(str.strip, given.split(",")):
                name, _, wanted = map(str.strip, pair.rpartition(":"))
                (name,), wanted = match_spelling([name], names), wanted.lower()
                if wanted not in CHOOSABLE_TYPES:
                    message = (
                        f"{quoted(pair)} is not COLUMN:TYPE. {suggest(wanted, CHOOSABLE_TYPES)}"
                    )
                    raise InvalidInput(message, field="types")
                if name not in names:
                    message = f"The table has no column {quoted(name)}. {suggest(name, names)}"
                    raise InvalidInput(message, code="unknown_column", field="types")
                types[name] = wanted
        return types

    def added_to(self, earlier: dict[str, Any]) -> dict[str, Any]:
        """Merge these options into those with which a stored table was first read."""
        given = {name: value for name, value in self if value is not None and value != []}
        return earlier | {
            name: [*earlier.get(name, ()), *value] if isinstance(value, list) else value
            for name, value in given.items()
        }

    def refuse(self, kind: str, *options: str) -> None:
        """Raise if any of `options` was given, since they have no effect on this kind of file."""
        for option in options:
            if getattr(self, option) not in (None, []):
                message = f"The option `{option}` does not apply to {kind}. Leave it out."
                raise InvalidInput(message, field=option)
