"""Lists, newest first, in pages that cost the same however deep they are."""

import re

from sqlalchemy import Connection, Row, Select

from chainrule.errors import InvalidInput, quoted


def page(
    tx: Connection, query: Select, limit: int, cursor: str | None
) -> tuple[list[Row], str | None]:
    """One page of a query that selects `position`, and the cursor of the next page."""
    position = query.selected_columns["position"]
    if cursor:
        if not re.fullmatch(r"[0-9]{1,18}", cursor):
            raise InvalidInput(
                f"The cursor {quoted(cursor)} is not valid. Pass `next` from the page before.",
                field="cursor",
            )
        query = query.where(position < int(cursor))
    rows = list(tx.execute(query.order_by(position.desc()).limit(limit + 1)))
    return rows[:limit], str(rows[limit - 1].position) if len(rows) > limit else None
