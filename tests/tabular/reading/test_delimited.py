import gzip

import pytest

from chainrule.tabular.table import Column

CLEAN = "city,price,count\nZürich,1234.5,12000\nRome,-2.25,3\nOslo,,45\n"
ROWS = {"city": ["Zürich", "Rome", "Oslo"], "price": [1234.5, -2.25, None], "count": [12000, 3, 45]}

SAVED = {
    "clean": CLEAN,
    "gzipped": gzip.compress(CLEAN.encode()),
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "byte order mark": ('"city"' + CLEAN[4:]).encode("utf-8-sig"),
    "UTF-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "UTF-16 with no mark": CLEAN.encode("utf-16-le"),
    "Windows code page": CLEAN.encode("cp1252"),
    "separate accents": CLEAN.replace("ü", "u\u0308"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "thousands points": "city;price;count\nZürich;1.234,5;12.000\nRome;-2,25;3\nOslo;;45\n",
    "thousands commas": 'city,price,count\nZürich,"1,234.5","12,000"\nRome,-2.25,3\nOslo,,45\n',
    "thousands spaces": "city;price;count\nZürich;1\xa0234,5;12 000\nRome;−2,25;3\nOslo;;45\n",
    "accounts": 'city,price,count\nZürich,"$1,234.50",12000\nRome,($2.25),3\nOslo,-,45\n',
    "spaces around cells": CLEAN.replace(",", " , "),
    "spaces before quotes": CLEAN.replace("1234.5", ' "1,234.5"'),
    "columns of spaces": "city   price count\n Zürich 1234.5 12000\nRome -2.25   3\nOslo NA 45\n",
    "empty rows": CLEAN.replace("Rome", "\n,,\n   \nRome") + ",,\n\n",
    "a delimiter after every line": CLEAN.replace("\n", ",\n"),
    "a delimiter after the header": CLEAN.replace("count", "count,"),
    "a title": "Prices, by city\n\n" + CLEAN,
    "a padded title": "Prices,,\nRows,3,\n,,\n" + CLEAN,
    "Excel's hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "NA": CLEAN.replace(",,", ",NA,"),
    "a question mark": CLEAN.replace(",,", ", ?,"),
    "a spreadsheet error": CLEAN.replace(",,", ",#DIV/0!,"),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_file_as_people_save_it_gives_the_clean_table(read, content):
    assert read(content).arrow.to_pydict() == ROWS


def test_the_table_says_how_it_was_read(read):
    table = read(("Prices\n\n" + SAVED["decimal commas"]).encode("cp1252"))

    assert table.reading == {
        "format": "csv",
        "encoding": "cp1252",
        "delimiter": ";",
        "decimal": ",",
        "header": True,
        "header_line": 3,
        "first_data_line": 4,
    }
    messages = {warning["code"]: warning["message"] for warning in table.warnings}
    assert "'Prices'" in messages["skipped_lines"]
    assert "Zürich" in messages["guessed_encoding"] and "`encoding`" in messages["guessed_encoding"]


@pytest.mark.parametrize(
    ("labels", "encoding"),
    [
        ("Москва Казань Самара", "cp1251"),
        ("東京 大阪 名古屋 さいたま", "cp932"),
        ("£5 Città", "cp1252"),
        ("José Muñoz très Hélène", "cp1252"),
    ],
)
def test_code_pages_are_told_apart(read, labels, encoding):
    text = "label,n\n" + "".join(f"{label},1\n" for label in labels.split())
    assert read(text.encode(encoding)).arrow["label"].to_pylist() == labels.split()


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_only_accent_may_come_late(read, encoding):
    table = read(("city,n\n" + "Oslo,1\n" * 100_000 + "Zürich,2\n").encode(encoding))
    assert table.arrow["city"][-1].as_py() == "Zürich"


def test_a_file_for_a_model_takes_its_names_and_types_whatever_the_letter_case(read):
    known = read("zip code,Price\n02134,1.5\n").columns
    table = read(" ZIP  Code ,price,Prise\n10001,2,3\n", known)
    assert table.records(0, 1) == [{"zip code": "10001", "Price": 2, "Prise": "3"}]


def test_a_file_without_a_header_may_lack_the_target_wherever_that_was(read, refusal):
    target, size, colour = read("1,2.5,red\n0,3.5,red\n").columns
    table = read("4.5,red\n", [size, colour, target])
    assert table.records(0, 1) == [{"column_2": 4.5, "column_3": "red"}]
    unused = Column("column_3", "text")
    assert refusal("4.5,7\n", [size, unused, target]).code == "ambiguous_columns"


def test_a_named_encoding_is_used_or_refused_with_the_line(read, refusal):
    content = "city,n\nOslo,1\nŁódź,2\n".encode("cp1250")
    assert read(content, encoding="cp1250").arrow["city"][1].as_py() == "Łódź"
    assert "Line 3" in refusal(content, encoding="utf-8").message


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("1,2.5,a\n2,3.5,b\n", ["column_1", "column_2", "column_3"]),
        ("?,2.5\n2,3.5\n4,1\n", ["column_1", "column_2"]),
        ("Results\n\n1,2.5,a\n2,3.5,b\n", ["column_1", "column_2", "column_3"]),
        ("low,red\nhigh,red\nlow,blue\nlow,red\n", ["column_1", "column_2"]),
        ("level,colour\nhigh,red\nlow,blue\nlow,red\n", ["level", "colour"]),
        ("country,2019,2020\nPeru,5,6.5\nChad,7,8\n", ["country", "2019", "2020"]),
        ("0,1,2\n0.5,0.25,1\n0.75,0.5,0\n", ["0", "1", "2"]),
        ("0,1,2,target\n0.5,0.25,1,0\n0.75,0.5,0,1\n", ["0", "1", "2", "target"]),
        ("1,2,3\n4,5,6\n", ["column_1", "column_2", "column_3"]),
        (",a,b\n0,5,x\n1,6,y\n", ["column_1", "a", "b"]),
        ("a,a,b\n1,2,3\n", ["a", "a_2", "b"]),
        ("price\n1.5\n2.5\n", ["price"]),
        ('18.0   8   3.5\t"ford torino"\n15.0   6   4.5\t"amc"\n', [f"column_{n}" for n in "1234"]),
        ("[id],name\n1,x\n", ["[id]", "name"]),
    ],
)
def test_the_header_is_found_or_found_absent(read, content, names):
    assert read(content).names == names


def test_a_first_line_that_could_be_either_needs_the_header_option(read, refusal):
    content = "size,1.5,7\n1,2.5,8\n2,3.5,9\n"
    assert refusal(content).code == "ambiguous_header"
    assert read(content, header="true").names == ["size", "1.5", "7"]
    assert read(content, header="false", missing=["size"]).rows == 3
    assert read(content, header="2").rows == 1


@pytest.mark.parametrize(
    ("content", "place"),
    [
        ("a,b,c\n1,2,3\n\n4,5\n6,7,8\n", "Line 4 has 2 cells"),
        ('a,b,c\n1,"two\nlines",3\n4,5,6,7\n6,7,8\n', "Line 4 has 4 cells"),
        ("a,b\n1,2,3\n4,5,6\n", "Line 2 has 3 cells"),
        ("a,b\n1,2\n3,4\ncensus\n", "Line 4 has only 'census'"),
        ("price\n1,5\n2,5\n", "Line 1 has only 'price'"),
    ],
)
def test_a_ragged_row_is_refused_by_its_line(refusal, content, place):
    error = refusal(content)
    assert error.code == "ragged_row"
    assert place in error.message and "`delimiter`" in error.message


@pytest.mark.parametrize("ending", ["", '4,"d"\n5,e\n', '4, "d"\n'])
def test_an_unclosed_quote_cannot_swallow_rows(read, refusal, ending):
    content = 'n,label\n1,a\n2,"b\n3,c\n' + ending
    error = refusal(content)

    assert error.code == "unclosed_quote" and "line 3" in error.message
    assert read(content, quotes="false").arrow["label"][:3].to_pylist() == ["a", '"b', "c"]


def test_quotes_and_line_breaks_inside_cells_are_kept(read):
    table = read('n,label\n1,5" pipe\n2,"one,\ntwo ""2"""\n')
    assert table.arrow["label"].to_pylist() == ['5" pipe', 'one,\ntwo "2"']


def test_units_totals_and_notes_are_named_and_can_be_left_out(read, refusal):
    units = CLEAN.replace("count\n", "count\n,EUR,\n")
    totals = CLEAN + "Total,1232.25,12048\n"

    assert "skip=1" in refusal(units).message
    assert "footer=1" in refusal(totals).message
    assert read(units, skip=1).arrow.to_pydict() == ROWS
    assert read(totals + "\nSource: census\n", footer=2).arrow.to_pydict() == ROWS
    assert read(totals, footer=0).rows == 4


@pytest.mark.parametrize("content", [CLEAN, '{"a": 1}\n{"a": 2}\n'])
def test_a_table_whose_line_ends_curl_stripped_is_refused(refusal, content):
    assert "--data-binary" in refusal(content.replace("\n", "")).message


@pytest.mark.parametrize("content", ["", "\n\n", "a,b\n", "a,b\n,\n", "[]"])
def test_a_table_with_no_rows_is_refused(refusal, content):
    assert refusal(content).code == "empty_table"


@pytest.mark.parametrize("content", [b"<!DOCTYPE html>\n<p>Not found\n", bytes(range(256))])
def test_a_file_that_is_no_table_is_refused(refusal, content):
    assert refusal(content).code == "unknown_format"


@pytest.mark.parametrize(
    ("options", "field"),
    [
        ({"sheet": "1"}, "sheet"),
        ({"delimiter": ";;"}, "delimiter"),
        ({"encoding": "zlib"}, "encoding"),
        ({"header": "9"}, "header"),
        ({"types": ["prize:number"]}, "types"),
        ({"types": ["price:float"]}, "types"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused(refusal, options, field):
    assert refusal(CLEAN, **options).details[0]["field"] == field
