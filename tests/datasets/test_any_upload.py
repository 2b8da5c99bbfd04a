"""Whatever the bytes, a reader gives a dataset that opens, or a 4xx."""

import csv
import gzip
import io
import json
import random
import tempfile
from datetime import date
from pathlib import Path

import numpy as np
import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chainrule.datasets.uploads import read_upload
from chainrule.errors import ChainruleError
from chainrule.formats.arrays import open_arrays
from chainrule.tabular.reading import ReadOptions
from chainrule.tabular.table import open_table
from tests.support.uploads import hdf5, idx, npy, npz, parquet, xlsx

seeded = settings(derandomize=True, max_examples=300, deadline=None, database=None)

X, Y = np.arange(24, dtype=np.uint8).reshape(4, 6), np.arange(4.0)
TEXT = 'name,price,day\n"Zoë, A",1.5,2024-01-31\nBo,2,\nCy,NA,2024-02-01\n'
# Formats that are read in a new process get fewer rounds.
SAMPLES = {
    "csv": (TEXT.encode(), 300),
    "utf-16": (TEXT.encode("utf-16"), 150),
    "gzip": (gzip.compress(TEXT.encode(), mtime=0), 100),
    "jsonl": (b'{"a": 1.5, "b": "x"}\n{"a": null, "b": [1]}\n', 150),
    "parquet": (parquet({"a": Y, "b": list("wxyz"), "c": [date(2024, 1, 31)] * 4}), 15),
    "xlsx": (xlsx(Data=[["a", "b"], [1, "x"]]), 15),
    "idx": (idx(X), 300),
    "npy": (npy(X), 300),
    "npz": (npz(x=X, y=Y), 300),
    "compressed npz": (npz(np.savez_compressed, x=X, y=Y), 300),
    "hdf5": (hdf5(x=X, y=Y), 30),
}


def outcome(content, options=None):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "body").write_bytes(content)
        try:
            parsed = ReadOptions.parse(options or {})
            kind, rows, details = read_upload(folder / "body", folder / "table", parsed)
        except ChainruleError as error:
            assert 400 <= error.status < 500 and orjson.dumps(error.as_json())
            return None
        is_table = kind == "table"
        data = (
            open_table(folder / "table")
            if is_table
            else open_arrays(details["arrays"], folder.joinpath)
        )
        records = data.records(0, rows)
        assert len(records) == rows > 0 and orjson.dumps([details, records])
        return records


def damaged(content, chance):
    data = bytearray(content)
    for _ in range(chance.randint(1, 3)):
        position = chance.randrange(len(data) + 1)
        removed, added = chance.choice([(1, 1), (1, 1), (1, 1), (4, 4), (0, 1), (1, 0), (10**6, 0)])
        data[position : position + removed] = chance.choice(
            [chance.randbytes(added), b"\xff" * added]
        )
    return bytes(data)


@pytest.mark.parametrize(("content", "rounds"), SAMPLES.values(), ids=SAMPLES)
@pytest.mark.slow
def test_a_damaged_file_is_read_or_refused(content, rounds):
    assert outcome(content)
    chance = random.Random(0)
    for _ in range(rounds):
        outcome(damaged(content, chance))


PIECES = [*',,;\t\n\n\n\r"" .-/:$%\0é', "1", "0", "234", "a", "NA", "true", "1e308", "01/02/2024"]
OPTIONS = st.fixed_dictionaries(
    {},
    optional={
        "header": st.sampled_from(["true", "false", "2"]),
        "delimiter": st.sampled_from([",", ";", "space", "1"]),
        "decimal": st.sampled_from(".,"),
        "encoding": st.sampled_from(["utf-8", "utf-16", "cp1252"]),
        "types": st.sampled_from([["column_1:date"], ["a:boolean"], ["a:number"]]),
        "missing": st.sampled_from([["0"], ["01"], ["a"]]),
        "skip": st.integers(0, 2),
        "footer": st.integers(0, 2),
    },
)


@seeded
@given(st.lists(st.sampled_from(PIECES), min_size=5, max_size=40), st.just({}) | OPTIONS)
def test_any_text_is_read_or_refused(pieces, options):
    outcome("".join(pieces).encode(), options)


LEAVES = (
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from([*PIECES, "\ud800"])
)
KEYS = st.sampled_from(["x", "y", "a", "", " a", "\ud800"])
VALUES = st.recursive(
    LEAVES, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner), max_leaves=12
)


@seeded
@given(VALUES | st.dictionaries(KEYS, VALUES) | st.lists(st.dictionaries(KEYS, LEAVES)))
def test_any_json_is_read_or_refused(document):
    outcome(json.dumps(document).encode())


LABELS = st.text('abé ,;"\n|', max_size=6).map("x{}x".format)


@seeded
@given(
    st.lists(st.tuples(LABELS, st.floats(allow_nan=False, allow_infinity=False)), min_size=1),
    st.sampled_from(",;\t"),
)
def test_what_a_csv_writer_wrote_is_read_back(rows, delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([("label", "size"), *rows])
    records = outcome(text.getvalue().encode(), {"decimal": "."})
    assert [(record["label"], record["size"]) for record in records] == rows
