from datetime import datetime

import pytest

# Enough rows for several blocks.
MANY = 400_000


def column_of(*cells, delimiter=","):
    return f"n{delimiter}v\n" + "".join(f'{n}{delimiter}"{cell}"\n' for n, cell in enumerate(cells))


def long_file(usual, last, delimiter=","):
    header, padding = f"name{delimiter}v\n", f"a fairly long label{delimiter}"
    return header + f"{padding}{usual}\n" * MANY + f"{padding}{last}\n"


@pytest.mark.parametrize(
    ("cells", "kind", "values"),
    [
        (["1", "2.5", "1e3", "NA", "None"], "number", [1, 2.5, 1000, None, None]),
        (["12%", "7.5%"], "number", [12, 7.5]),
        (["1.5 kg", "2 kg"], "number", [1.5, 2]),
        (["02134", "10001"], "category", ["02134", "10001"]),
        (["+4915112345678", "+14155550100"], "category", ["+4915112345678", "+14155550100"]),
        (["+12000000", "-35000000"], "number", [12e6, -35e6]),
        (["9007199254740993", "1"], "category", ["9007199254740993", "1"]),
        (["2", "3", "5more", "5more"], "category", ["2", "3", "5more", "5more"]),
        (["4G", "5G"], "category", ["4G", "5G"]),
        (["None", "Brick", "?", "-"], "category", ["None", "Brick", None, "-"]),
        (["yes", "no"], "category", ["yes", "no"]),
        (["TRUE", "false", ""], "boolean", [True, False, None]),
        (["true", "false", "maybe"], "category", ["true", "false", "maybe"]),
        (["31/01/2024", "1/2/24"], "date", [datetime(2024, 1, 31), datetime(2024, 2, 1)]),
        (["1/31/2024 1:05 PM"], "date", [datetime(2024, 1, 31, 13, 5)]),
        (["01.02.2024", "3 Feb 2024"], "date", [datetime(2024, 2, 1), datetime(2024, 2, 3)]),
        (["2024-01-31T23:30:00-01:30"], "date", [datetime(2024, 2, 1, 1)]),
    ],
)
def test_a_column_gets_the_type_that_its_cells_mean(read, cells, kind, values):
    table = read(column_of(*cells))
    assert (table.column("v").type, table.arrow["v"].to_pylist()) == (kind, values)


def test_identifiers_and_free_text_are_told_from_labels(read):
    rows = "".join(f"u{n},this is remark number {n},{'ab'[n % 2]},{n}\n" for n in range(50))
    table = read("user,remark,group,n\n" + rows)
    assert [column.type for column in table.columns] == ["identifier", "text", "category", "number"]


def test_each_column_is_profiled(read):
    table = read("n,c,b,d\n1,x,True,2024-01-31\n4,x,False,\n,y,True,2023-05-01\n")

    assert [column.describe() for column in table.columns] == [
        {"name": "n", "type": "number", "missing": 1, "distinct": 2, "min": 1, "max": 4}
        | {"mean": 2.5, "whole": True},
        {"name": "c", "type": "category", "missing": 0, "distinct": 2}
        | {"top": [{"value": "x", "count": 2}, {"value": "y", "count": 1}]},
        {"name": "b", "type": "boolean", "missing": 0, "distinct": 2}
        | {"top": [{"value": True, "count": 2}, {"value": False, "count": 1}]},
        {"name": "d", "type": "date", "missing": 1, "distinct": 2}
        | {"min": "2023-05-01", "max": "2024-01-31"},
    ]
    assert table.column("b").labels == ("False", "True")


def test_a_rare_boolean_keeps_its_spelling(read):
    assert read(long_file("FALSE", "TRUE")).column("v").labels == ("FALSE", "TRUE")


@pytest.mark.parametrize("stray", ["unknown", "12..5", "inf", "1e999"])
def test_stray_text_among_numbers_is_refused_with_its_line_and_the_fixes(read, refusal, stray):
    content = column_of(1.5, 2.5, stray, 3.5)
    error = refusal(content)

    assert error.code == "stray_text"
    for part in ("'v'", "line 4", repr(stray), f"missing={stray}", "types=v:category"):
        assert part in error.message
    assert read(content, missing=[stray]).arrow["v"].to_pylist() == [1.5, 2.5, None, 3.5]
    assert read(content, types=["n:number,v:category"]).arrow["v"][2].as_py() == stray


def test_a_frequent_placeholder_does_not_turn_measurements_into_labels(refusal):
    assert refusal(column_of(*range(20), *["unknown"] * 40)).code == "stray_text"


def test_part_numbers_are_labels_and_the_table_says_so(read):
    table = read(column_of(*range(1000, 1030), *(f"PC {n}" for n in range(10))))
    assert table.column("v").type == "identifier"
    assert [warning["code"] for warning in table.warnings] == ["mixed_column"]


def test_labels_that_look_alike_are_pointed_out(read):
    [warning] = read(column_of("Rome", "Rome", "rome", "Oslo")).warnings
    assert "'Rome' and 'rome'" in warning["message"]


def test_markers_can_be_added_and_taken_away(read):
    table = read("region,t\nNA,-999\nEU,-999.0\nEU,3\n", missing=["-999"], not_missing=["NA"])
    assert table.arrow.to_pydict() == {"region": ["NA", "EU", "EU"], "t": [None, None, 3]}


@pytest.mark.parametrize("cell", ["1,234", "1.234"])
def test_a_mark_that_could_be_either_needs_the_decimal_option(read, refusal, cell):
    content = column_of(5, cell, delimiter=";")
    error = refusal(content)

    assert error.code == "ambiguous_decimal" and "line 3" in error.message
    values = {mark: read(content, decimal=mark).arrow["v"][1].as_py() for mark in ".,"}
    assert values.pop(cell[1]) == 1.234 and list(values.values()) == [1234]


def test_a_date_that_could_be_either_needs_the_dates_option(read, refusal):
    content = column_of("01/01/2024", "01/02/2024")
    assert "dates=day_first" in refusal(content).message
    assert read(content, dates="day_first").arrow["v"][1].as_py() == datetime(2024, 2, 1)


@pytest.mark.parametrize(
    ("usual", "last", "delimiter", "first_value", "last_value"),
    [
        ("1", "2.6", ",", 1, 2.6),
        ("1", "2,6", ";", 1, 2.6),
        ("1.234", "2,6", ";", 1234, 2.6),
        ("", "red", ",", None, "red"),
        ("10001", "02134", ",", "10001", "02134"),
        ("true", "maybe", ",", "true", "maybe"),
        ("01/02/2024", "13/02/2024", ",", datetime(2024, 2, 1), datetime(2024, 2, 13)),
    ],
)
def test_a_late_cell_changes_how_the_whole_column_is_read(
    read, usual, last, delimiter, first_value, last_value
):
    table = read(long_file(usual, last, delimiter))
    assert table.rows == MANY + 1
    assert [table.arrow["v"][row].as_py() for row in (0, MANY)] == [first_value, last_value]


@pytest.mark.parametrize(
    ("last", "code"),
    [("oops", "stray_text"), ("1;2", "ragged_row"), ("1.234", "ambiguous_decimal")],
)
def test_a_late_fault_is_refused_by_its_line(refusal, last, code):
    error = refusal(long_file("15", last, ";"))
    assert error.code == code and f"line {MANY + 2}" in error.message.lower()


def test_a_file_for_a_model_is_read_with_the_types_that_the_model_knows(read, refusal):
    known = read("zip;price;day\n02134;1,5;31/01/2024\n").columns

    table = read("other;day;zip;price\n1,2,3;01/02/2024;10001;1,234\n", known)

    row = {"other": "1,2,3", "day": datetime(2024, 2, 1), "zip": "10001", "price": 1.234}
    assert table.arrow.to_pylist() == [row]
    assert refusal("zip,price\n02134,cheap\n", known).code == "stray_text"


@pytest.mark.parametrize(
    ("file", "rows", "first_name", "kinds"),
    [
        ("abalone", 4177, "column_1", "cnnnnnnnn"),
        ("adult-train", 32561, "column_1", "ncncncccccnnncc"),
        ("diamonds", 53940, "carat", "ncccnnnnnn"),
        ("german", 1000, "column_1", "cnccnccnccncnccncnccn"),
        ("horse-colic", 300, "column_1", "n" * 24 + "cccn"),
        ("mpg", 398, "mpg", "nnnnnnnct"),
        ("penguins", 344, "species", "ccnnnnc"),
        ("phoneme", 5404, "column_1", "n" * 6),
        ("pima-indians-diabetes", 768, "column_1", "n" * 9),
        ("titanic", 891, "survived", "nncnnnncccbcccb"),
        ("winequality-white", 4898, "column_1", "n" * 12),
    ],
)
def test_public_tables_need_no_options(read, test_data, file, rows, first_name, kinds):
    table = read((test_data / "tables" / f"{file}.csv").read_bytes())
    assert (table.rows, table.names[0], table.warnings) == (rows, first_name, [])
    assert "".join(column.type[0] for column in table.columns) == kinds
