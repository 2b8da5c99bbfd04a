"""Arrays in HDF5. This runs in a disposable process."""

from pathlib import Path
from typing import Any

from chainrule.formats.arrays.stored import stored_names, write_arrays
from chainrule.formats.hdf5 import member_names, numeric_dataset, open_hdf5
from chainrule.formats.unpacking import check_expansion


def copy_arrays(source: str, folder: str) -> dict[str, Any]:
    with open_hdf5(source) as file:
        arrays = {name: numeric_dataset(file, name) for name in stored_names(member_names(file))}
        # Chunks that were never written take no room, so a tiny file can declare any size.
        size = sum(array.nbytes for array in arrays.values())
        check_expansion(size, Path(source).stat().st_size)
        return write_arrays(arrays, Path(folder))
