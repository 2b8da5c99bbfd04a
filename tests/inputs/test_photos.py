import io
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from chainrule.engine.graph.network import Network
from chainrule.errors import ChainruleError, InvalidInput, TooLarge
from chainrule.formats.images import decode
from chainrule.formats.pretrained import BASES, load_base
from chainrule.tabular.reading import read_table
from chainrule.tabular.reading.photos import photo_table
from tests.support.samples import drawing, drawings, saved, zipped
from tests.training.runs import codes, evaluated, finished, layers, planned, run_of, trained

SMALL = "mobilenetv3_small"
SHAPE = (48, 64, 3)


@pytest.fixture
def table_of(tmp_path):
    def read(files):
        source = tmp_path / f"{len(list(tmp_path.iterdir()))}.zip"
        source.write_bytes(zipped(files))
        return read_table(source, source.with_suffix(".arrow"))

    return read


def png_claiming(width, height):
    content = bytearray(saved(Image.new("L", (1, 1)), "PNG"))
    content[16:24] = struct.pack(">II", width, height)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    return bytes(content)


def test_every_way_of_saving_a_photo_gives_the_same_pixels():
    image = drawing("triangle")
    (exif := Image.Exif())[274] = 6
    files = [saved(image, form) for form in ("PNG", "BMP", "GIF")]
    files += [saved(image, "WEBP", lossless=True), saved(image.convert("CMYK"), quality=98)]
    files += [saved(image.rotate(90, expand=True), exif=exif, quality=98, progressive=True)]
    for content in files:
        assert np.abs(decode(content, SHAPE, "it") - np.asarray(image, float)).mean() < 3
    grey = np.asarray(image.convert("L"))
    for content in (
        saved(image.convert("LA"), "PNG"),
        saved(Image.fromarray(grey.astype("u2") * 257), "PNG"),
    ):
        np.testing.assert_array_equal(decode(content, SHAPE, "it"), np.dstack([grey] * 3))
    assert (decode(saved(Image.new("RGBA", (9, 9)), "PNG"), SHAPE, "it") == 255).all()


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.sampled_from(["JPEG", "PNG", "WEBP", "GIF", "BMP"]),
    st.integers(0, 300),
    st.binary(max_size=4),
)
def test_a_damaged_photo_is_read_or_refused(form, place, junk):
    content = saved(drawing("circle"), form)
    content = content[:place] + junk + content[place + len(junk) :] * bool(junk)
    try:
        assert decode(content, SHAPE, "'x.jpg'").shape == SHAPE
    except (InvalidInput, TooLarge) as refusal:
        assert "'x.jpg'" in refusal.message


def test_a_zip_as_people_make_it_is_the_same_table(table_of):
    clean = drawings(3)
    clutter = {
        "__MACOSX/my photos/circle/._0.jpg": b"\0\5",
        "my photos/circle/Thumbs.db": b"\xd0",
        "my photos/.DS_Store": b"",
        "my photos/circle/": b"",
    }
    untidy = {
        f"my photos\\{name.replace('/', chr(92)).replace('jpg', 'JPG')}": each
        for name, each in reversed(clean.items())
    }
    first, second = table_of(clean), table_of(clutter | untidy)
    assert second.names == ["image", "file", "label"]
    assert second.arrow.drop_columns("file") == first.arrow.drop_columns("file")
    assert second.warnings == []


def test_an_unreadable_photo_is_named_and_an_oversized_one_is_refused(table_of):
    files = drawings(3)
    table = table_of(
        files | {"circle/cut.jpg": files["circle/0.jpg"][:-200], "notes.txt": b"hello"}
    )
    assert table.rows == 6
    assert [("circle/cut.jpg" in w["message"], w["code"]) for w in table.warnings] == [
        (True, "unreadable_image"),
        (False, "other_files"),
    ]
    for side in (9_000, 60_000):
        with pytest.raises(TooLarge, match=r"circle/huge\.png"):
            table_of(files | {"circle/huge.png": png_claiming(side, side)})


def test_folders_are_read_as_people_mean_them(table_of):
    table = table_of(
        drawings(2, "pets/")
        | {"cover.jpg": (photo := saved(drawing("circle"))), "pets/circle/bare": photo}
    )
    assert table.arrow["label"].to_pylist() == [None, *["circle"] * 3, *["triangle"] * 2]
    assert table_of(drawings(3, "seg_train/") | drawings(1, "seg_test/")).parts["test"].rows == 2
    assert table_of({"train/1.jpg": photo, "bus/1.jpg": photo}).arrow["label"].to_pylist() == [
        "bus",
        "train",
    ]
    assert codes(table_of(drawings(1, "mine/") | drawings(1, "yours/")).warnings) == {
        ("inner_folders", "label")
    }
    with pytest.raises(InvalidInput, match="a folder for each class"):
        planned(table_of({"1.jpg": photo, "2.jpg": photo}))


def test_train_val_and_test_folders_are_honoured(table_of):
    table = table_of(
        drawings(10, "set/Train/") | drawings(3, "set/valid/", 20) | drawings(4, "set/test/", 30)
    )
    assert (table.rows, table.parts["val"].rows, table.parts["test"].rows) == (20, 6, 8)
    _, metrics, report = trained(table, base=None, epochs=3).result()
    assert (report["training_rows"], report["held_out"]["source"], report["held_out"]["rows"]) == (
        20,
        "test",
        8,
    )
    assert {"val_loss", "test_loss"} <= metrics.keys()


@pytest.mark.parametrize("name", BASES)
def test_a_pretrained_network_tells_shapes_apart_from_a_few_photos(table_of, pretrained, name):
    model = trained(table_of(drawings(10)), base=name).result().model
    assert evaluated(model, table_of(drawings(8, first=50)))["metrics"]["accuracy"] == 1


def test_a_frozen_base_sees_each_photo_once_and_not_at_all_in_a_second_job(
    table_of, pretrained, monkeypatch
):
    class Cache:
        def __init__(self):
            self.read, self.write = (files := {}).get, files.__setitem__

    def counted(network, x):
        seen.append(len(x) * (x.ndim == 4))
        return predict(network, x)

    seen, predict, cache, table = [], Network.predict, Cache(), table_of(drawings(12))
    monkeypatch.setattr(Network, "predict", counted)
    plan = planned(table, base=SMALL)
    first, second = (finished(run_of(plan, table, cache=cache)).result() for _ in range(2))
    assert sum(seen) == table.rows
    np.testing.assert_array_equal(first.model.network.values, second.model.network.values)


def test_fine_tuning_changes_only_the_layers_that_are_unfrozen(table_of, pretrained):
    first = trained(table_of(drawings(10)), base=SMALL).result().model
    thawed = {"unfreeze": {"from": "blocks_4_2_conv_pw"}, "epochs": 3, "early_stopping": False}
    tuned = trained(table_of(drawings(10, first=20)), start=first, from_version=1, **thawed)
    changed = {
        (layer, name)
        for layer in ("conv_stem", "blocks_5_0_conv", "blocks_5_0_bn1")
        for name, values in first.network.weights[layer].items()
        if (values != tuned.result().model.network.weights[layer][name]).any()
    }
    assert changed == {
        ("blocks_5_0_conv", "kernel"),
        ("blocks_5_0_bn1", "gamma"),
        ("blocks_5_0_bn1", "beta"),
    }


def test_the_users_layers_can_follow_a_base(table_of, pretrained):
    top = layers(("Dense", {"units": 2, "activation": "softmax"}))
    run = trained(table_of(drawings(12)), top, base=SMALL, epochs=30)
    assert codes(run.warnings) == set()
    assert (
        evaluated(run.result().model, table_of(drawings(5, first=50)))["metrics"]["accuracy"] > 0.8
    )


@pytest.mark.parametrize(
    ("pixels", "low", "high"), [(None, 0, 1), ("-1..1", -1, 1), ("0..255", 0, 255)]
)
def test_the_users_network_gets_its_size_and_its_pixels(table_of, pixels, low, high):
    graph = layers(
        ("Conv2D", {"filters": 2, "kernel_size": 3, "input_shape": [12, 16, 1]}),
        ("Flatten", {}),
        ("Dense", {"units": 2, "activation": "softmax"}),
    )
    run = trained(table_of(drawings(10)), graph, pixels=pixels, epochs=2, validation_split=0.2)
    model = run.result().model
    x, _ = model.encode(
        photo_table([saved(Image.new("RGB", (5, 5), each), "PNG") for each in ("black", "white")])
    )
    assert (x.shape, x.min(), x.max()) == ((2, 12, 16, 1), low, high)
    assert evaluated(model, table_of(drawings(10)))["rows"] == 20


def test_weights_that_are_not_the_pinned_ones_are_refused(tmp_path):
    np.save(file := io.BytesIO(), np.zeros(3))
    (tmp_path / f"{SMALL}.safetensors").write_bytes(file.getvalue())
    with pytest.raises(ChainruleError, match="damaged"):
        load_base(SMALL, tmp_path, None)


@pytest.mark.parametrize(
    ("job", "field"),
    [
        ({"base": "vgg"}, "base"),
        ({"pixels": "0..1"}, "pixels"),
        ({"features": ["file"]}, "features"),
        ({"base": None, "unfreeze": ["x"]}, "unfreeze"),
    ],
)
def test_settings_that_cannot_be_honoured_are_refused(table_of, job, field):
    with pytest.raises(InvalidInput) as refusal:
        planned(table_of(drawings(3)), **job)
    assert refusal.value.details[0]["field"] == field
