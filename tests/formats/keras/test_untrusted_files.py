"""Files that try to reach outside themselves, to exhaust the machine, or are simply damaged."""

import os
import pickle
import time
import zipfile

import h5py
import numpy as np
import pytest

from chainrule.engine.graph.network import Network
from chainrule.errors import ChainruleError, InvalidInput, TooLarge
from chainrule.formats.isolation import disposable_process
from chainrule.formats.keras import (
    import_model,
    import_weights,
    read_architecture,
    write_architecture,
    write_keras_zip,
    write_weights,
)
from chainrule.limits import MB
from tests.formats.keras.models import sequential

GRAPH = read_architecture(sequential(("Dense", {"units": 2, "input_dim": 3})))
NETWORK = Network.initial(GRAPH, 0)
KERNEL = np.ones((3, 2), "float32")
MEMBERS = {
    "metadata.json": "{}",
    "config.json": write_architecture(GRAPH),
    "model.weights.h5": write_weights(NETWORK),
}


def other_file(folder):
    with h5py.File(folder / "other.h5", "w") as file:
        file["kernel"] = KERNEL
    return str(folder / "other.h5")


def soft_link(file, path, folder):
    file["elsewhere"] = KERNEL
    file[path] = h5py.SoftLink("/elsewhere")


def external_link(file, path, folder):
    file[path] = h5py.ExternalLink(other_file(folder), "kernel")


def linked_group(file, path, folder):
    parent = path.rpartition("/")[0]
    file[path] = KERNEL
    file.move(parent, "elsewhere")
    file[parent] = h5py.SoftLink("/elsewhere")


def external_storage(file, path, folder):
    KERNEL.tofile(folder / "raw")
    file.create_dataset(path, (3, 2), "float32", external=[(str(folder / "raw"), 0, 24)])


def virtual(file, path, folder):
    layout = h5py.VirtualLayout((3, 2), "float32")
    layout[:] = h5py.VirtualSource(other_file(folder), "kernel", (3, 2))
    file.create_virtual_dataset(path, layout)


def created(**options):
    return lambda file, path, folder: file.create_dataset(path, **options)


def replace_kernel(folder, layout, replace):
    path = folder / "weights.h5"
    path.write_bytes(MEMBERS["model.weights.h5"])
    with h5py.File(path, "r+") as file:
        del file["layers" if layout == "legacy" else "model_weights"]
        kernel = "model_weights/dense/kernel" if layout == "legacy" else "layers/dense/vars/0"
        del file[kernel]
        replace(file, kernel, folder)
    return path


@pytest.mark.parametrize("layout", ["legacy", "by class"])
@pytest.mark.parametrize(
    ("replace", "cause"),
    [
        (soft_link, "link"),
        (external_link, "link"),
        (linked_group, "link"),
        (external_storage, "another file"),
        (virtual, "virtual"),
        (created(shape=(10**6, 10**6), dtype="f4", chunks=(9, 9)), r"has \[\[1000000, 1000000\]"),
        (created(shape=(3, 2), dtype="f4", maxshape=(None, 2), chunks=(2**28, 2)), "chunk"),
        (created(shape=(3, 2), dtype="f4", compression=32001, allow_unknown_filter=True), "plugin"),
        (created(shape=(3, 2), dtype="S1000000"), "as numbers"),
        (created(data=KERNEL * np.nan), "NaN"),
        (created(data=KERNEL.astype("float64") * 1e300), "NaN"),
    ],
)
def test_an_unsafe_array_is_refused(layout, replace, cause, tmp_path):
    with pytest.raises((InvalidInput, TooLarge), match=cause):
        import_weights(GRAPH, replace_kernel(tmp_path, layout, replace))


def test_compressed_big_endian_doubles_are_read(tmp_path):
    replace = created(data=KERNEL.astype(">f8"), compression="gzip", shuffle=True)
    imported = import_weights(GRAPH, replace_kernel(tmp_path, "legacy", replace))
    assert imported.network.get_weights()[0].tolist() == KERNEL.tolist()


def test_a_cycle_of_hard_links_is_refused(tmp_path):
    with h5py.File(tmp_path / "cycle.h5", "w") as file:
        group = file.create_group("layers/sequential")
        group["layers"] = group.parent
    with pytest.raises(InvalidInput, match="cycle"):
        import_weights(GRAPH, tmp_path / "cycle.h5")


def test_convolutions_from_theano_are_refused(tmp_path):
    layer = ("Conv1D", {"filters": 1, "kernel_size": 2, "input_shape": [4, 1]})
    path = tmp_path / "model.h5"
    path.write_bytes(write_weights(Network.initial(read_architecture(sequential(layer)), 0)))
    with h5py.File(path, "r+") as file:
        file["model_weights"].attrs["backend"] = "theano"
    with pytest.raises(InvalidInput, match=r"'conv1d'.*theano"):
        import_model(path)


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize(
    ("name", "size", "method", "cause"),
    [
        ("model.weights.h5", 70 * MB, zipfile.ZIP_DEFLATED, "unpacks to"),
        ("config.json", 9 * MB, zipfile.ZIP_DEFLATED, "unpacks to"),
        ("config.json", 1, zipfile.ZIP_BZIP2, "neither stored nor deflated"),
        ("../config.json", 1, zipfile.ZIP_STORED, "this zip holds 2"),
    ],
)
def test_an_unsafe_archive_is_refused(name, size, method, cause, tmp_path):
    with zipfile.ZipFile(tmp_path / "model.keras", "w", method) as archive:
        for member, content in (MEMBERS | {name: bytes(size)}).items():
            archive.writestr(member, content)
    with pytest.raises(InvalidInput, match=cause):
        import_model(tmp_path / "model.keras")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (pickle.dumps([1]), "pickle"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (MEMBERS["config.json"].encode(), "part 'architecture'"),
        (MEMBERS["model.weights.h5"][:-100], "damaged or incomplete"),
        (write_keras_zip(NETWORK.graph, write_weights(NETWORK))[:-100], "damaged or incomplete"),
    ],
    ids=range(6),
)
def test_a_file_of_another_kind_is_named_for_what_it_is(content, cause, tmp_path):
    (tmp_path / "model.h5").write_bytes(content)
    with pytest.raises(InvalidInput, match=cause):
        import_model(tmp_path / "model.h5")


@pytest.mark.parametrize("seed", range(20))
def test_any_damaged_file_is_refused_or_loads_whole(seed, tmp_path):
    random = np.random.default_rng(seed)
    content = np.frombuffer(MEMBERS["model.weights.h5"], np.uint8).copy()
    places = random.choice(np.flatnonzero(content), 1 + seed % 4)
    content[places] = random.integers(256, size=len(places))
    content.tofile(tmp_path / "model.h5")
    try:
        network = import_model(tmp_path / "model.h5").network
    except ChainruleError as error:
        assert error.status in (413, 422)
    else:
        assert [weights.shape for weights in network.get_weights()] == [(3, 2), (2,)]


@pytest.mark.parametrize(
    ("limits", "function", "arguments", "cause"),
    [
        ({}, os.abort, [], "crashed the parser"),
        ({"seconds": 1}, time.sleep, [600], "took too long"),
        ({"memory_bytes": 500 * MB}, np.ones, [10**9], "more memory"),
    ],
)
def test_a_parser_that_dies_costs_only_its_request(limits, function, arguments, cause):
    with pytest.raises(ChainruleError, match=cause), disposable_process(**limits) as call:
        call(function, *arguments)


def test_the_parser_sees_no_secrets(monkeypatch):
    monkeypatch.setenv("CHAINRULE_API_KEY", "secret")
    with disposable_process() as call:
        assert call(os.getenv, "CHAINRULE_API_KEY") is None
