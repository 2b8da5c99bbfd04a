"""Uploads in each format, as bytes."""

import csv
import io
import struct

import h5py
import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet


def _saved(save):
    buffer = io.BytesIO()
    save(buffer)
    return buffer.getvalue()


def csv_of(columns):
    csv.writer(text := io.StringIO()).writerows([columns, *zip(*columns.values(), strict=True)])
    return text.getvalue().encode()


def npy(array):
    return _saved(lambda buffer: np.save(buffer, array))


def npz(save=np.savez, /, **arrays):
    return _saved(lambda buffer: save(buffer, **arrays))


def idx(array):
    return struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape) + array.tobytes()


def hdf5(**members):
    def save(buffer):
        with h5py.File(buffer, "w") as file:
            file.update(members)

    return _saved(save)


def parquet(columns):
    return _saved(lambda buffer: pa.parquet.write_table(pa.table(columns), buffer))


def formatted_xlsx(columns, formats=(), merged=()):
    """`formats` has a number format for some of the columns, by name."""
    workbook = openpyxl.Workbook()
    sheet = workbook.active
    for row in (list(columns), *zip(*columns.values(), strict=True)):
        sheet.append(row)
    for name, cells in zip(columns, sheet.iter_cols(min_row=2), strict=True):
        for cell in cells if name in formats else ():
            cell.number_format = formats[name]
    for cells in merged:
        sheet.merge_cells(cells)
    return _saved(workbook.save)


def xlsx(**sheets):
    workbook = openpyxl.Workbook(write_only=True)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return _saved(workbook.save)
