"""What pages take from their address, and lists that can be searched."""

from typing import Any, NamedTuple

from sqlalchemy import Column, ColumnElement, Connection, Row, Select, func, or_, true

from chainrule.errors import Schema
from chainrule.store.pagination import page

PAGE_SIZE = 30


class Query(Schema):
    @classmethod
    def standardize(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Mail programs and trackers add parameters to links, and search forms send empty ones."""
        return {name: value for name, value in given.items() if name in cls.model_fields and value}


class ListQuery(Query):
    cursor: str | None = None
    q: str = ""

    def matches(self, *columns: ColumnElement[str]) -> ColumnElement[bool]:
        text = self.q.strip()
        # SQLite ignores the case of ASCII letters only.
        spellings = (
            {text, text.lower(), text.upper(), text.title()} if not text.isascii() else {text}
        )
        found = (each.icontains(word, autoescape=True) for each in columns for word in spellings)
        return or_(*found) if text else true()


class Listing(NamedTuple):
    rows: list[Row]
    next: str | None
    total: int


def listing(
    tx: Connection, found: Select, cursor: str | None, *documents: Column, size: int = PAGE_SIZE
) -> Listing:
    total = tx.scalar(found.with_only_columns(func.count(), maintain_column_froms=True))
    return Listing(*page(tx, found, size, cursor, *documents), total or 0)
