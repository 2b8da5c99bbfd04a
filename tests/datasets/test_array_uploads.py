import gzip
import io
import json
import struct

import h5py
import numpy as np
import pytest

from chainrule.datasets.uploads import read_upload
from chainrule.errors import ChainruleError
from chainrule.formats.arrays import open_arrays, read_npy
from chainrule.tabular.reading import ReadOptions
from tests.support.uploads import hdf5, idx, npy, npz

IMAGES = np.arange(48, dtype=np.uint8).reshape(4, 3, 4)
LABELS = np.array([0, 1, 1, 2], np.uint8)


@pytest.fixture
def read(tmp_path):
    """read(bytes, JSON data or a list of named parts) gives the ArrayData."""

    def saved(name, content):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return path

    def read(content, **options):
        is_parts = isinstance(content, list)
        upload = {n: saved(n, part) for n, part in content} if is_parts else saved("body", content)
        kind, rows, details = read_upload(upload, tmp_path / "table", ReadOptions(**options))
        data = open_arrays(details["arrays"], tmp_path.joinpath)
        assert (kind, rows, details["x_shape"]) == ("arrays", data.rows, list(data.x.shape))
        return data

    return read


UPLOADS = {
    "JSON": {"x": IMAGES.tolist(), "y": LABELS.tolist()},
    "NPZ": npz(x=IMAGES, y=LABELS),
    "compressed NPZ of floats": npz(np.savez_compressed, X=IMAGES.astype(">f8"), y=LABELS * 1.0),
    "Fortran order": npz(x=np.asfortranarray(IMAGES), y=LABELS),
    "HDF5": hdf5(x=IMAGES, y=LABELS),
    "gzipped HDF5": gzip.compress(hdf5(x=IMAGES, y=LABELS)),
    "NPY parts": [("x", npy(IMAGES)), ("y", gzip.compress(npy(LABELS)))],
    "IDX parts": [("x", gzip.compress(idx(IMAGES))), ("y", idx(LABELS))],
}


@pytest.mark.parametrize("content", UPLOADS.values(), ids=UPLOADS)
def test_every_format_gives_the_same_arrays_and_images_stay_bytes(read, content):
    data = read(content)

    np.testing.assert_array_equal(data.x, IMAGES, strict=True)
    np.testing.assert_array_equal(data.y, LABELS.astype(np.int32), strict=True)
    assert data.x.flags.c_contiguous and data.x_test is None


@pytest.mark.parametrize("save", [npz, hdf5])
def test_keras_names_give_a_test_part(read, save):
    data = read(save(x_train=IMAGES[:3], y_train=LABELS[:3], x_test=IMAGES[3:], y_test=LABELS[3:]))
    assert (data.rows, data.x_test.shape, data.y_test.tolist()) == (3, (1, 3, 4), [2])


@pytest.mark.parametrize("last", [256, -1, 0.5])
def test_one_late_value_that_a_byte_cannot_hold_makes_the_array_float32(read, last):
    x = np.ones((3000, 1000))
    x[-1, -1] = last
    np.testing.assert_array_equal(read(npz(x=x)).x, x.astype(np.float32), strict=True)


def test_plain_numbers_are_rows_of_one_value(read):
    data = read({"x": [0.1, 2], "y": [0.3, 4]})
    assert data.records(0, 5) == [{"x": [0.1], "y": 0.3}, {"x": [2], "y": 4}]


def with_member(**settings):
    buffer = io.BytesIO()
    with h5py.File(buffer, "w") as file:
        file.create_dataset("x", **settings)
    return buffer.getvalue()


REFUSED = {
    "x[1][0] is NaN": {"x": [[1], [float("nan")]], "y": [0, 1]},
    "y[0] is NaN or null": {"x": [[1]], "y": [None]},
    "x[0][1] is inf": npz(x=np.array([[1, np.inf]], np.float16)),
    "beyond float32": hdf5(x=np.array([[1e300]])),
    "x[1] is [3], but x[0] is a list of 2": {"x": [[1, 2], [3]], "y": [0, 1]},
    "y[0] is '1'": {"x": [[1]], "y": ["1"]},
    "same number of rows": {"x": [[1], [2]], "y": [0]},
    "rows of the same shape": npz(x=IMAGES, y=LABELS, x_test=IMAGES[:, 0], y_test=LABELS),
    "y_test is absent": npz(x=IMAGES, y=LABELS, x_test=IMAGES),
    "x is absent": {"y": [1]},
    "at least one row": {"x": [], "y": []},
    "Did you mean 'y_train'": npz(x_train=IMAGES, y_trian=LABELS),
    "repeats the array x": npz(x=IMAGES, x_train=IMAGES),
    "only numbers are read": npz(x=np.array([{"pickled": 1}])),
    "never followed": hdf5(x=h5py.ExternalLink("other.h5", "x")),
    "after decompression": with_member(shape=(10**6, 10**6), dtype="f4", chunks=(10, 10)),
    "IDX file is damaged": [("x", struct.pack(">4B2I", 0, 0, 8, 2, 2**31, 2**31) + b"1234")],
    "NPY file is damaged": [("x", npy(IMAGES)[:-1])],
    "gzip file is damaged": [("x", gzip.compress(npy(IMAGES))[:-9])],
    "zip file is damaged": npz(x=IMAGES)[:-30],
    "neither an NPY nor an IDX": [("x", b"1,2\n")],
}


@pytest.mark.parametrize(("expected", "content"), REFUSED.items(), ids=REFUSED)
def test_faulty_arrays_are_refused_with_the_cause(read, expected, content):
    with pytest.raises(ChainruleError) as caught:
        read(content)
    assert expected in caught.value.message and caught.value.status in (413, 422)


def test_a_gzip_bomb_is_refused_long_before_its_end(read, tmp_path):
    with pytest.raises(ChainruleError, match="after decompression"):
        read(gzip.compress(bytes(64 << 20)) * 1000)
    written = [path for path in tmp_path.iterdir() if path.name != "body"]
    assert sum(path.stat().st_size for path in written) <= 1 << 30
    for path in written:
        path.unlink()


def test_a_table_option_is_refused_for_arrays(read):
    with pytest.raises(ChainruleError, match="`delimiter` does not apply"):
        read(UPLOADS["NPZ"], delimiter=";")


def test_an_npy_body_is_read_in_memory():
    np.testing.assert_array_equal(read_npy(npy(IMAGES.T)), IMAGES.T, strict=True)
