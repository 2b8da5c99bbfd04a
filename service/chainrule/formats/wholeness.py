"""An integrity check for stored files that have no checksum: do they at least open?"""

import io
import zipfile
from pathlib import Path

import numpy as np
import orjson
import pyarrow as pa

from chainrule.formats.hdf5 import open_hdf5
from chainrule.limits import MB


def opens(name: str, content: bytes | Path) -> bool:
    """Whether the file opens. The reader of each format below fails on a truncated file."""
    source = content if isinstance(content, Path) else io.BytesIO(content)
    try:
        match Path(name).suffix:
            case ".json":
                orjson.loads(content.read_bytes() if isinstance(content, Path) else content)
            case ".h5":
                open_hdf5(source).close()
            case ".npy":
                np.load(source, "r" if isinstance(content, Path) else None, max_header_size=MB)
            case ".npz":
                with zipfile.ZipFile(source) as archive:
                    return archive.testzip() is None
            case ".arrow":
                pa.ipc.open_file(source)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile):
        return False
    return True
