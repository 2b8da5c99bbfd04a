"""Keyset pagination, newest first, so that a late page costs no more than the first."""

import re
from itertools import accumulate

from sqlalchemy import Column, Connection, Row, Select, Text, cast, func

from chainrule.errors import InvalidInput, quoted

_PAGE_CHARACTERS = 4_000_000


def page(
    tx: Connection, query: Select, limit: int, cursor: str | None, *documents: Column
) -> tuple[list[Row], str | None]:
    """One page of a query that selects `position`, and the cursor of the next page.

    `documents` are the columns that can be large. If they are, the page has under `limit` rows.
    """
    position = query.selected_columns["position"]
    if cursor:
        if not re.fullmatch(r"[0-9]{1,18}", cursor):
            raise InvalidInput(
                f"The cursor {quoted(cursor)} is not valid. Pass `next` from the page before.",
                field="cursor",
            )
        query = query.where(position < int(cursor))
    query = query.order_by(position.desc())
    if documents:
        lengths = (func.length(cast(each, Text)) for each in documents)
        sizes = map(sum, tx.execute(query.with_only_columns(*lengths).limit(limit)).all())
        limit = min(limit, 1 + sum(total < _PAGE_CHARACTERS for total in accumulate(sizes)))
    rows = list(tx.execute(query.limit(limit + 1)))
    return rows[:limit], str(rows[limit - 1].position) if len(rows) > limit else None
