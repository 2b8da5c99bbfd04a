"""Array datasets: reading JSON, NPY, NPZ, IDX and HDF5, and storing them as NPY files."""

from chainrule.formats.arrays.npy import NPY_SIGNATURE, read_npy
from chainrule.formats.arrays.stored import ArrayData, open_arrays

__all__ = ["NPY_SIGNATURE", "ArrayData", "open_arrays", "read_npy"]
