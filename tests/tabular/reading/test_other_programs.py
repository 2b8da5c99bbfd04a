"""Tables as R, NumPy, spreadsheets, surveys and databases write them."""

import io
import struct
from datetime import datetime, time

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

from tests.support.uploads import csv_of, formatted_xlsx, parquet, xlsx

SALES = {"shop": list("abcdefg"), "units": [3, 5, 8, 1, 9, 4, 6], "sum": [1.5, 2, 7, 3, 4, 8, 2]}
ROWS = [list(SALES), *map(list, zip(*SALES.values(), strict=True))]


def codes(table):
    return [warning["code"] for warning in table.warnings]


@pytest.mark.parametrize("delimiter", [" ", "\t", ","])
def test_r_writes_row_names_below_no_name(read, delimiter):
    lines = ['"size" "kind"', '"1" 1.5 "a"', '"2" 2 "b"', '"3" NA "a"']
    table = read("\n".join(lines).replace(" ", delimiter) + "\n")
    assert table.arrow.select(["size", "kind"]).to_pydict() == {
        "size": [1.5, 2, None],
        "kind": ["a", "b", "a"],
    }


@pytest.mark.parametrize("header", ["a b", "a,b", "Made by a script\na b"])
@pytest.mark.parametrize("delimiter", [" ", ",", "\t"])
def test_numpy_writes_its_header_as_a_comment(read, header, delimiter):
    np.savetxt(file := io.BytesIO(), [[1, 2], [3, 4.5]], delimiter=delimiter, header=header)
    assert read(file.getvalue()).arrow.to_pydict() == {"a": [1, 3], "b": [2, 4.5]}


def test_single_quotes_are_quotes_and_apostrophes_are_not(read):
    quoted = read("'n','said'\n'1','no'\n'2','yes, do'\n")
    assert quoted.arrow.to_pydict() == {"n": [1, 2], "said": ["no", "yes, do"]}
    plain = read("n,town\n1,'s-Hertogenbosch\n2,L'Aquila\n3,'t Zand\n")
    assert plain.arrow["town"].to_pylist() == ["'s-Hertogenbosch", "L'Aquila", "'t Zand"]


@pytest.mark.parametrize(
    ("start", "name"),
    [
        (b"% Iris\n@RELATION iris\n@attribute a real\n@data\n1\n", "ARFF"),
        (b"SQLite format 3\0", "SQLite"),
        (b"ARROW1\0\0", "Feather"),
    ],
)
def test_a_format_that_is_not_read_is_named(refusal, start, name):
    assert name in refusal(start).message


@pytest.mark.parametrize(
    "notes",
    [
        [["Source: the yearly report"]],
        [[], ["Quelle: Statistisches Amt"], ["* vorläufig"]],
        [[], ["Figures were rounded to the nearest whole number"]],
    ],
)
def test_notes_below_a_table_are_left_out_with_a_warning(read, notes):
    padded = ((row + [""] * 3)[:3] for row in ROWS + notes)
    files = [
        "".join(",".join(map(str, row)) + "\n" for row in rows) for rows in (ROWS + notes, padded)
    ]
    for content in (*files, xlsx(Data=ROWS + notes)):
        table = read(content)
        assert (table.arrow.to_pydict(), codes(table)) == (SALES, ["skipped_lines"])


def test_a_last_row_with_gaps_is_no_note(read):
    assert read(xlsx(Data=[*ROWS, ["h"]])).rows == 8


@pytest.mark.parametrize("label", [None, "Total sales", "合計", "Итого"])
def test_a_row_of_sums_is_found_in_any_language(read, refusal, label):
    content = xlsx(Data=[*ROWS, [label, 36, 27.5]])
    assert "footer=1" in refusal(content).message
    assert read(content, footer=1).arrow.to_pydict() == SALES
    assert read(content, footer=0).rows == 8


@pytest.mark.parametrize("values", [[0, 1, 2, 3], [9, -30, 12, 21, -5, 4, 11], [50, 0, 0, 0, 50]])
def test_a_sum_by_chance_is_data(read, values):
    assert read(csv_of({"name": list("abcdefg"[: len(values)]), "n": values})).rows == len(values)


def test_a_row_of_sums_may_come_first(read, refusal):
    content = xlsx(Data=[ROWS[0], ["All shops", 36, 27.5], *ROWS[1:]])
    assert "skip=1" in refusal(content).message
    assert read(content, skip=1).arrow.to_pydict() == SALES


def test_a_surveys_rows_of_questions_are_named_with_the_option(read, refusal):
    content = 'Q1,Q2\nHow old?,Where?\n"{""id"":""1""}","{""id"":""2""}"\n34,Rome\n51,Oslo\n'
    assert "skip=2" in refusal(content).message
    assert read(content, skip=2).arrow.to_pydict() == {"Q1": [34, 51], "Q2": ["Rome", "Oslo"]}


def test_cells_merged_down_a_column_fill_each_row(read):
    content = formatted_xlsx({"area": ["N", None, "S", None], "n": [1, 5, 2, 4]}, (), ["A2:A3"])
    assert read(content).arrow["area"].to_pylist() == ["N", "N", "S", None]


def test_formulas_that_were_never_computed_are_refused(refusal):
    error = refusal(xlsx(Data=[["a", "b"], [1, "=A2*2"], [2, "=A3*2"]]))
    assert error.code == "formula_without_value"
    assert "B2" in error.message


def test_a_workbook_whose_two_timestamps_differ_is_read(read):
    content = bytearray(xlsx(Data=ROWS))
    struct.pack_into("<H", content, 10, struct.unpack_from("<H", content, 10)[0] ^ 1)
    assert read(bytes(content)).arrow.to_pydict() == SALES


def test_a_sheets_formats_give_what_people_see(read):
    columns = {"zip": [2134, 90210], "share": [0.5, 0.075], "mass": [1.5, 2.5]}
    table = read(formatted_xlsx(columns, {"zip": "00000", "share": "0.0%", "mass": '0.0 "kg"'}))
    shown = read("zip,share,mass\n02134,50.0%,1.5 kg\n90210,7.5%,2.5 kg\n")
    assert table.arrow == shown.arrow
    assert table.describe()["columns"] == shown.describe()["columns"]


@pytest.mark.parametrize(
    ("cells", "first"),
    [
        (["25/03/55", "14/07/80"], datetime(1955, 3, 25)),
        (["25/03/24", "14/07/99"], datetime(2024, 3, 25)),
        (["13.02.18", "14.02.18"], datetime(2018, 2, 13)),
        (["2021-01", "2021-02"], datetime(2021, 1, 1)),
        (["Jan 2021", "Feb 2021"], datetime(2021, 1, 1)),
        (["08:15", "17:40"], time(8, 15)),
        (["8:15 PM", "9:00 AM"], time(20, 15)),
    ],
)
def test_short_dates_months_and_times(read, cells, first):
    assert read(csv_of({"when": cells, "n": [1, 2]})).arrow["when"][0].as_py() == first


def test_dates_that_may_start_with_the_year_are_not_guessed(read, refusal):
    content = "day,n\n24-01-15,1\n24-01-16,2\n"
    assert refusal(content).code == "ambiguous_dates"
    assert read(content, dates="year_first").arrow["day"][1].as_py() == datetime(2024, 1, 16)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [(["APAC", "EU"], "NA"), (["DE", "ZA"], "NA"), (["red", "green"], None)],
)
def test_na_is_a_label_among_regions_and_countries(read, labels, expected):
    table = read(csv_of({"place": [*labels, "NA"] * 3, "n": range(9)}))
    assert table.arrow["place"][2].as_py() == expected
    assert codes(table) == ["marker_as_label"] * bool(expected)


def test_parquet_from_hive(read):
    columns = {"until": [datetime(9999, 12, 31)], "city": pa.array([b"Rome"])}
    file = io.BytesIO()
    pa.parquet.write_table(pa.table(columns), file, use_deprecated_int96_timestamps=True)
    assert read(file.getvalue()).records(0, 1) == [{"until": "9999-12-31", "city": "Rome"}]


def test_types_may_have_spaces_and_capitals(read):
    table = read(parquet({"a": [1], "b": [2]}), types=["a:category, B : Identifier"])
    assert [column.type for column in table.columns] == ["category", "identifier"]
