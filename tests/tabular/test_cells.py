import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chainrule.tabular.cells import InvalidCell, read_cell, read_cells
from chainrule.tabular.table import Column

COLUMNS = [
    Column("v", "number"),
    Column("v", "number", decimal=","),
    Column("v", "category"),
    Column("v", "boolean"),
    Column("v", "time"),
    *(Column("v", "date", order="day_first", zone=zone) for zone in (None, "none", "offsets")),
]
CELLS = st.one_of(
    st.none(),
    st.text("0123456789.,-+e '", max_size=9),
    st.sampled_from(["NA", " ?", "nan", "inf", "None", "True", "é", "e\u0301\xa0", "1,234", "\0"]),
    st.floats().map(repr),
    st.dates().map(str),
    st.times().map(str),
    st.builds("{:%FT%T.%f}{}".format, st.datetimes(), st.sampled_from(["", "Z", "-07:00"])),
)


@pytest.mark.parametrize("column", COLUMNS, ids=lambda column: column.type + column.decimal)
@settings(derandomize=True, max_examples=400, deadline=None, database=None)
@given(st.lists(CELLS, min_size=1, max_size=3))
def test_a_whole_column_is_read_as_each_of_its_cells_would_be(column, cells):
    expected = []
    try:
        for cell in cells:
            expected.append(read_cell(column, cell))
    except InvalidCell:
        with pytest.raises(InvalidCell) as caught:
            read_cells(column, pa.array(cells, pa.string()))
        assert caught.value.index == len(expected)
    else:
        assert read_cells(column, pa.array(cells, pa.string())).to_pylist() == expected


def test_a_json_number_is_the_same_label_as_its_text():
    column = Column("v", "category")
    assert [read_cell(column, value) for value in (2, 2.0, " 2", True)] == ["2", "2", "2", "true"]


@pytest.mark.parametrize("value", [10**400, float("inf"), [1], {"a": 1}, "1,2,3", "5 kg"])
def test_what_is_not_a_finite_number_is_a_misfit(value):
    with pytest.raises(InvalidCell):
        read_cell(Column("v", "number"), value)
