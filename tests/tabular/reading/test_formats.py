import gzip
import io
import json
from datetime import UTC, date, datetime
from decimal import Decimal

import openpyxl
import pyarrow as pa
import pytest

from tests.support.uploads import parquet, xlsx

COLUMNS = {
    "city": ["Zürich", "Rome", None],
    "price": [1.5, None, 3],
    "open": [True, False, True],
    "day": [date(2024, 1, 31), date(2024, 2, 1), None],
}
SHEET = [list(COLUMNS), *zip(*COLUMNS.values(), strict=True)]
RECORDS = [dict(zip(COLUMNS, row, strict=True)) for row in SHEET[1:]]
CSV = "city,price,open,day\nZürich,1.5,true,2024-01-31\nRome,,false,2024-02-01\n,3,true,\n"
LINES = "".join(json.dumps(record, default=str) + "\n" for record in RECORDS)

FILES = {
    "xlsx": xlsx(Data=SHEET),
    "xlsx with a title": xlsx(Data=[[], [None, "Shops"], [], *([None, *row] for row in SHEET)]),
    "xlsx with notes": xlsx(Notes=[["About"], ["Shops by city"]], Data=SHEET),
    "parquet": parquet(COLUMNS),
    "gzipped parquet": gzip.compress(parquet(COLUMNS)),
    "records": json.dumps(RECORDS, default=str, indent=2),
    "records with NaN": json.dumps(RECORDS, default=str).replace("null", "NaN"),
    "wrapped records": json.dumps({"count": 3, "data": RECORDS}, default=str),
    "records in UTF-16": json.dumps(RECORDS, default=str).encode("utf-16"),
    "JSON Lines": LINES.replace("\n", "\r\n\r\n"),
    "gzipped JSON Lines": gzip.compress(LINES.encode()),
}


@pytest.mark.parametrize("content", FILES.values(), ids=FILES)
def test_every_format_gives_the_same_table_as_csv(read, content):
    table, expected = read(content), read(CSV)
    assert table.arrow.equals(expected.arrow)
    assert table.describe()["columns"] == expected.describe()["columns"]


def test_a_workbook_with_two_tables_needs_the_sheet_option(read, refusal):
    content = xlsx(Train=SHEET, Test=SHEET[:3])

    assert "`sheet=Train`" in refusal(content).message
    assert [fix["options"] for fix in refusal(content).fixes] == [
        {"sheet": "Train"},
        {"sheet": "Test"},
    ]
    assert "Did you mean 'Test'" in refusal(content, sheet="Tset").message
    assert read(content, sheet="Test").rows == read(content, sheet="2").rows == 2


def test_stray_text_in_a_sheet_is_refused_by_the_row_that_the_user_sees(refusal):
    content = xlsx(Data=[[], ["a", "b"], [1.5, 1], [], [2.5, 2], ["soon", 3], [3.5, 4]])
    assert "row 6 has 'soon'" in refusal(content).message


def test_a_number_in_a_sheet_is_not_reread_with_the_decimal_mark_of_text(read):
    assert read(xlsx(Data=[["v"], [1.234], ["2,5"]])).arrow["v"].to_pylist() == [1.234, 2.5]


def test_a_tiny_workbook_that_spans_billions_of_cells_is_refused(refusal):
    workbook, buffer = openpyxl.Workbook(), io.BytesIO()
    workbook.active["A1"] = workbook.active["XFD1048576"] = 1
    workbook.save(buffer)
    assert refusal(buffer.getvalue()).status in (413, 422)


def test_parquet_types_become_ours(read):
    columns = {
        "small": pa.array([0.1], pa.float32()),
        "exact": [Decimal("2.50")],
        "label": pa.array(["a"]).dictionary_encode(),
        "moment": pa.array([datetime(2024, 1, 31, 12, tzinfo=UTC)], pa.timestamp("ns", "+01:00")),
        "key": [2**62 + 1],
        "tags": [["a", "b"]],
        "nothing": [None],
        "__index_level_0__": [7],
    }
    assert read(parquet(columns)).records(0, 1) == [
        {"small": 0.1, "exact": 2.5, "label": "a", "moment": "2024-01-31T12:00:00"}
        | {"key": str(2**62 + 1), "tags": '["a", "b"]', "nothing": None}
    ]


def test_a_small_parquet_file_that_repeats_a_huge_cell_is_refused(refusal):
    cells = pa.DictionaryArray.from_arrays(pa.array([0] * 100_000), ["x" * 1_000_000])
    assert refusal(parquet({"text": cells})).status in (413, 422)


def test_parquet_of_several_blocks_is_read_whole(read):
    assert read(parquet({"n": range(1_200_000)})).records(1_199_999, 2) == [{"n": 1_199_999}]


def test_a_key_may_first_appear_in_the_last_record(read):
    table = read('{"a": 1}\n' * 30_000 + '{"b": "x", "a": "2"}\n')
    assert table.records(29_999, 2) == [{"a": 1, "b": None}, {"a": 2, "b": "x"}]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('{"a": 1}\n\n{"a": 2}\n{"a": 3,}\n', "Line 4"),
        ('// exported\n{"a": 1}\n{"a": 2}\n', "no comments"),
        ('{"a": 1.5}\n\n{"a": 2.5}\n{"a": "x"}\n', "line 4 has 'x'"),
        ('[{"a": 1}, {"a": Infinity}]', "record 2 has 'inf'"),
        ("[[1, 2], [3, 4]]", "objects keyed by column"),
        ("[" * 5000 + "]" * 5000, "nested"),
    ],
    ids=range(6),
)
def test_faulty_json_is_refused_with_the_place(refusal, content, expected):
    assert expected in refusal(content).message
