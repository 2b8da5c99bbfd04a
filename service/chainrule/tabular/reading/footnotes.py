"""Finding the notes below a table, such as its source, so that they are not read as rows."""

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
    """The index in `tail` at which the notes start, or its length if there are none.

    `tail` holds the table's last rows, including empty ones. With `only_marked`, a note must start
    with a mark such as * or "Source:". That is for rows to predict, where a real row may have just
    one cell of long text.
    """
    filled_counts = [len(cells) - cells.count("") for cells in tail]
    most_filled = max(filled_counts, default=0)
    if most_filled < 2:
        return len(tail)
    data = [cells for cells, fill in zip(tail, filled_counts, strict=True) if fill > 1]
    usual_fill = median(fill for fill in filled_counts if fill > 1)
    end = len(tail)
    for index in reversed(range(len(tail))):
        if not filled_counts[index]:
            continue
        column, text = next(pair for pair in enumerate(tail[index]) if pair[1])
        others = [row[column] for row in data if row is not tail[index] and column < len(row)]
        is_marked = _NOTE.match(text) and not any(map(_NOTE.match, others[:-5] or others[:1]))
        words, follows_empty_row = len(text.split()), bool(index and not filled_counts[index - 1])
        most_words = max((len(other.split()) for other in others), default=0)
        is_prose = filled_counts[index] == 1 and words > (
            most_words if follows_empty_row else 2 * most_words + 1
        )
        if (is_prose and not only_marked) or (
            is_marked and (follows_empty_row or filled_counts[index] != usual_fill)
        ):
            end = index
        elif filled_counts[index] > 1 or end < len(tail):
            # A row with one cell does not end the search until a note is found, because a note may
            # continue on an unmarked line.
            break
    while 0 < end < len(tail) and not filled_counts[end - 1]:
        end -= 1
    return end or len(tail)


def notes_left_out(notes: list[list[str]]) -> list[dict[str, Any]]:
    first = next((cell for cells in notes for cell in cells if cell), None)
    cause = f"The notes below the table were left out, starting with {quoted(first)}."
    fixes = [option_fix("Keep them as rows", footer="0")]
    return [warning("skipped_lines", cause, fixes=fixes)] if first else []
