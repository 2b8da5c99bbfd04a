import pytest

from chainrule.names import check_name, name_from_file


@pytest.mark.parametrize(
    ("filename", "name"),
    [
        ("sales .csv", "sales"),
        ("Sales 2024.v2.XLSX", "Sales 2024.v2"),
        ("rows.jsonl.gz", "rows"),
        ("a/b: c\t.csv", "a-b- c"),
        ("x" * 127 + " y.csv", "x" * 127),
    ],
)
def test_a_files_name_becomes_a_valid_name(filename, name):
    assert name_from_file(filename) == name
    check_name(name)


def test_a_file_with_no_usable_name_gives_none():
    assert name_from_file("...csv") == ""
