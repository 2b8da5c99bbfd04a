"""Keras's formats, in and out: architecture JSON, HDF5 weights and `.keras` archives."""

from chainrule.formats.keras.architecture import read_architecture
from chainrule.formats.keras.compile_configs import read_optimizer
from chainrule.formats.keras.dialects import compatibility
from chainrule.formats.keras.exporting import (
    read_own_weights,
    write_keras_zip,
    write_weights,
)
from chainrule.formats.keras.importing import (
    ImportedModel,
    import_model,
    import_weights,
    require_vocabularies,
)
from chainrule.formats.keras.writing import write_architecture

__all__ = [
    "ImportedModel",
    "compatibility",
    "import_model",
    "import_weights",
    "read_architecture",
    "read_optimizer",
    "read_own_weights",
    "require_vocabularies",
    "write_architecture",
    "write_keras_zip",
    "write_weights",
]
