"""The compiled splitter against Python's csv module and Python's float."""

import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chainrule.tabular.reading.loops import HAS_COMMA
from chainrule.tabular.reading.splitting import Block

seeded = settings(derandomize=True, deadline=None, max_examples=1500, database=None)


@seeded
@given(st.text('a1é,,"\n\r ', max_size=40), st.integers(1, 3))
def test_cells_are_cut_as_the_csv_module_cuts_them(text, width):
    odd = []
    block = Block(f"{text}\n".encode(), ",", width, False, odd.append)
    whole = f"{text}\n".encode()[: block.size].decode()
    rows = [row for row in csv.reader(io.StringIO(whole, newline="")) if row]

    columns = [cells[:].fill_null("").to_pylist() for cells in block.columns()]
    assert list(map(list, zip(*columns, strict=True))) == [row for row in rows if len(row) == width]
    assert len(odd) == sum(len(row) != width for row in rows)
    assert whole == f"{text}\n" or '"' in text


@seeded
@given(st.from_regex(r"-?[0-9]{0,12}\.?[0-9]{0,12}([eE.,][+-]?[0-9]{0,3})?[xé]?", fullmatch=True))
def test_a_number_is_read_exactly_or_left_as_text(text):
    (cells,) = Block(f"{text}\n1\n2\n".encode(), ";", 1, True, None).columns()
    if (numbers := cells.numbers(HAS_COMMA)) is not None:
        assert repr(numbers[0].as_py()) == repr(float(text) if text else None)


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ('"-1.5"', -1.5),
        ("2,5", 2.5),
        ("123456789012.345", 123456789012.345),
        ("0.12345678901234", 0.12345678901234),
    ],
)
def test_usual_numbers_need_no_text(text, number):
    (cells,) = Block(f"{text}\n".encode(), ";", 1, True, None).columns()
    assert cells.numbers(0).to_pylist() == [number]
