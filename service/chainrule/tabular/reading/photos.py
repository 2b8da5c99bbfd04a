"""A zip of photos in a folder per class, as a table of `image`, `file` and `label`."""

import re
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from statistics import median_low
from typing import Any, NamedTuple

import pyarrow as pa

from chainrule import limits
from chainrule.errors import InvalidInput, quoted
from chainrule.formats.images import checked_size, is_image
from chainrule.tabular.cells import clean_text
from chainrule.tabular.reading.profiles import Profile
from chainrule.tabular.reading.source import warning
from chainrule.tabular.table import ARROW_TYPES, PARTS, Column, Table, finish_table

IMAGE, FILE, LABEL = (
    Column("image", "image"),
    Column("file", "identifier", ("",)),
    Column("label", "category", ("",)),
)

_SCHEMA = pa.schema([(each.name, ARROW_TYPES[each.type]) for each in (IMAGE, FILE, LABEL)])
_PICTURE = re.compile(r"(?i)\.(jpe?g|jfif|png|webp|gif|bmp|tiff?|hei[cf]|avif)$")
# What macOS, Windows and notebooks leave in folders.
_CLUTTER = re.compile(r"(?i)(^|/)(\.[^./]|__MACOSX/|(thumbs\.db|desktop\.ini)$)")
_PART_OF_WORD = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}
_UTF8_FLAG = 0x800
_BATCH_PHOTOS, _BATCH_BYTES, _THREADS = 256, 32 * limits.MB, 2
_MOST_UNREADABLE_WARNINGS = 90


class _Entry(NamedTuple):
    part: int
    file: str
    label: str | None
    is_nested: bool
    member: zipfile.ZipInfo


def holds_photos(archive: zipfile.ZipFile) -> bool:
    """Whether this is a zip of photos. A workbook is not, although it may hold pictures."""
    names = archive.namelist()
    is_document = "[Content_Types].xml" in names or "content.xml" in names
    return not is_document and any(map(_PICTURE.search, names))


def photo_table(contents: Sequence[Any]) -> Table:
    """A table with only an image column, for photos that are sent without labels."""
    return Table((IMAGE,), pa.table({IMAGE.name: pa.array(contents, pa.large_binary())}), {}, [])


def write_photos(archive: zipfile.ZipFile, destination: Path, is_for_model: bool) -> None:
    """Store the photos as a table. Unreadable ones are left out of a dataset, but not a request."""
    entries, others = _entries(archive, is_for_model)
    sizes: list[tuple[int, int]] = []
    labels, counts, unreadable = Profile(LABEL), Counter[str](), list[InvalidInput]()

    def size_of(entry: _Entry, content: bytes) -> tuple[int, int] | InvalidInput | None:
        try:
            # Photos for a prediction are not checked here, because they are decoded next anyway.
            return None if is_for_model else checked_size(content, quoted(entry.file))
        except InvalidInput as refusal:
            return refusal

    with pa.ipc.new_file(str(destination), _SCHEMA) as writer, ThreadPoolExecutor(_THREADS) as pool:
        for batch_entries in _batches(entries):
            contents, rows = [archive.read(entry.member) for entry in batch_entries], []
            for entry, content, size in zip(
                batch_entries, contents, pool.map(size_of, batch_entries, contents), strict=True
            ):
                if isinstance(size, InvalidInput):
                    unreadable.append(size)
                    continue
                rows.append({IMAGE.name: content, FILE.name: entry.file, LABEL.name: entry.label})
                sizes.append(size or (0, 0))
                counts[PARTS[entry.part]] += 1
            writer.write_batch(batch := pa.RecordBatch.from_pylist(rows, _SCHEMA))
            labels.add(batch[LABEL.name], batch[LABEL.name])
        if not sizes:
            raise (
                unreadable[0]
                if unreadable
                else InvalidInput("The zip holds no photos.", code="empty_table")
            )
        height, width = map(median_low, zip(*sizes, strict=True))
        present = {"missing": 0, "distinct": None}
        image = Column(IMAGE.name, IMAGE.type, profile=present | {"height": height, "width": width})
        label = labels.finished(fixed=True)
        columns = image, Column(FILE.name, FILE.type, FILE.markers, profile=present), label
        reading = {"format": "photos"} | ({"parts": dict(counts)} if len(counts) > 1 else {})
        warnings = _warnings(unreadable, others, labels.missing * bool(labels.present))
        if nested := next((entry.file for entry in entries if entry.is_nested), None):
            message = (
                f"Folders inside a class's were passed over, as for {quoted(nested)}. If those are "
                "the classes, zip them by themselves."
            )
            warnings.append(warning("inner_folders", message, LABEL.name))
        warnings += labels.warnings(label, fixed=True)
        finish_table(writer, Table(columns, _SCHEMA.empty_table(), reading, warnings))


def _entries(archive: zipfile.ZipFile, is_for_model: bool) -> tuple[list[_Entry], list[str]]:
    """The photos in the order of their parts and names, and the names of the other files."""
    named = ((_name_of(member), member) for member in archive.infolist())
    files = [
        (name, member)
        for name, member in named
        if not (name.endswith("/") or _CLUTTER.search(name))
    ]
    photos = [(name, member) for name, member in files if _is_photo(archive, name, member)]
    most = limits.PREDICTION_PHOTOS if is_for_model else limits.PHOTOS
    fix = "Upload them as a dataset, and predict that." if is_for_model else "Send fewer."
    limits.check_limit(len(photos), most, "The number of photos", fix)
    for name, member in photos:
        what = f"The size in bytes of {quoted(name)}"
        limits.check_limit(member.file_size, limits.IMAGE_BYTES, what, "Make it smaller.")
    paths = _without_wrappers([name.split("/")[:-1] for name, _ in photos])
    parts = _parts_of(paths, is_for_model)
    entries = []
    for (name, member), path in zip(photos, paths, strict=True):
        part = PARTS.index(parts[path[0]]) if parts and path and not is_for_model else 0
        label, *inner = path[bool(parts) :] or [""]
        entries.append(_Entry(part, name, clean_text(label) or None, bool(inner), member))
    others = sorted({name for name, _ in files} - {name for name, _ in photos})
    return sorted(entries, key=lambda entry: entry[:2]), others


def _is_photo(archive: zipfile.ZipFile, name: str, member: zipfile.ZipInfo) -> bool:
    if _PICTURE.search(name):
        return True
    with archive.open(member) as file:
        return is_image(file.read(16))


def _without_wrappers(paths: list[list[str]]) -> list[list[str]]:
    """Drop the outer folders that all paths share: people zip the parent of the class folders."""
    while len({path[0] for path in paths if path}) == 1 and any(path[1:] for path in paths):
        paths = [path[1:] for path in paths]
    return paths


def _parts_of(paths: list[list[str]], is_for_model: bool) -> dict[str, str]:
    """Map each top folder to the split that it names, as train and seg_train do.

    The result is empty unless every top folder names a split, and they name at least two.
    """
    parts = {}
    for top in {path[0] for path in paths if path}:
        named = {_PART_OF_WORD.get(word, word) for word in re.findall("[a-z]+", top.lower())}
        if len(named := named & set(PARTS)) == 1:
            parts[top] = named.pop()
    if parts.keys() == {path[0] for path in paths if path} and len(set(parts.values())) > 1:
        return parts
    if any(path[0] in parts for path in paths if path[1:]) and not is_for_model:
        raise InvalidInput(
            f"The top folders {quoted(sorted({path[0] for path in paths if path}))} could be parts "
            "or classes. Keep only train, val and test there, or only a folder for each class.",
            code="ambiguous_folders",
        )
    return {}


def _name_of(member: zipfile.ZipInfo) -> str:
    name = member.filename
    if not member.flag_bits & _UTF8_FLAG:
        # macOS and Linux write UTF-8 without saying so.
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return clean_text(name.replace("\\", "/"))


def _batches(entries: list[_Entry]) -> Iterator[list[_Entry]]:
    batch, size = list[_Entry](), 0
    for entry in entries:
        batch.append(entry)
        size += entry.member.file_size
        if len(batch) == _BATCH_PHOTOS or size >= _BATCH_BYTES or entry is entries[-1]:
            yield batch
            batch, size = [], 0


def _warnings(
    unreadable: list[InvalidInput], others: list[str], unlabelled: int
) -> list[dict[str, Any]]:
    found = [
        warning(each.code, f"{each.message} It was left out.", IMAGE.name)
        for each in unreadable[:_MOST_UNREADABLE_WARNINGS]
    ]
    if more := len(unreadable) - len(found):
        found.append(warning("unreadable_image", f"{more:,} more were left out.", IMAGE.name))
    if others:
        message = f"{len(others):,} other file(s) were left out: {quoted(others[:10])}."
        found.append(warning("other_files", message))
    if unlabelled:
        message = f"{unlabelled:,} photo(s) lie in no class's folder, and so have no label."
        found.append(warning("unlabelled_photos", message, LABEL.name))
    return found
