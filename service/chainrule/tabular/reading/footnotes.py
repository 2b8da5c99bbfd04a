"""Notes below a table, such as its source, which are no rows of it."""

import re
from statistics import median
from typing import Any

from chainrule.errors import option_fix, quoted
from chainrule.tabular.reading.source import warning

TAIL_ROWS = 60
_NOTE = re.compile(
    r"[*†‡©]|#\s|\(?\d\)\s|(data )?(sources?|(foot)?notes?|quellen?|fuentes?|fonte|bron|notas?"
    r"|anmerkung\w*|remarks?|last updated|n\.?b\.?)\s?:",
    re.IGNORECASE,
)


def find_notes(tail: list[list[str]], only_marked: bool) -> int:
    """How many of a table's last rows are data. `tail` has no header, but has the empty rows.

    Rows to predict may well have one long label and no more, so there notes are `only_marked` ones.
    """
    fills = [len(cells) - cells.count("") for cells in tail]
    full = max(fills, default=0)
    if full < 2:
        return len(tail)
    data = [cells for cells, fill in zip(tail, fills, strict=True) if fill > 1]
    usual_fill = median(fill for fill in fills if fill > 1)
    end = len(tail)
    for index in reversed(range(len(tail))):
        if not fills[index]:
            continue
        column, text = next(pair for pair in enumerate(tail[index]) if pair[1])
        others = [row[column] for row in data if row is not tail[index] and column < len(row)]
        is_marked = _NOTE.match(text) and not any(map(_NOTE.match, others[:-5] or others[:1]))
        words, is_apart = len(text.split()), bool(index and not fills[index - 1])
        most = max((len(other.split()) for other in others), default=0)
        is_prose = fills[index] == 1 and words > (most if is_apart else 2 * most + 1)
        if (is_prose and not only_marked) or (
            is_marked and (is_apart or fills[index] != usual_fill)
        ):
            end = index
        elif fills[index] > 1 or end < len(tail):
            # Lone cells are passed over, since a note may go on in a line that is not marked.
            break
    while 0 < end < len(tail) and not fills[end - 1]:
        end -= 1
    return end or len(tail)


def notes_left_out(notes: list[list[str]]) -> list[dict[str, Any]]:
    first = next((cell for cells in notes for cell in cells if cell), None)
    cause = f"The notes below the table were left out, starting with {quoted(first)}."
    fixes = [option_fix("Keep them as rows", footer="0")]
    return [warning("skipped_lines", cause, fixes=fixes)] if first else []
