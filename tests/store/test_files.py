import os
import resource
from functools import partial

import pytest

from chainrule.errors import DamagedFile, DiskFull, NotFound, Unavailable
from chainrule.limits import MB
from chainrule.store import insert_row
from chainrule.store.disk import remove_abandoned_scratch
from chainrule.store.tables import datasets


def test_files_are_read_listed_and_deleted_by_folder(store):
    files = store.files
    files.put_all("jobs/a/result", {"one": b"1", "two": b"2"})
    files.put("jobs/a/checkpoint", b"3")
    files.put("jobs/ab/checkpoint", b"4")
    assert files.read("jobs/a/result/two") == files.path("jobs/a/result/two").read_bytes() == b"2"
    assert sorted(files.names("jobs/a")) == ["checkpoint", "result/one", "result/two"]
    files.delete("jobs/a/checkpoint")
    assert sorted(files.names("jobs/a")) == ["result/one", "result/two"]
    files.delete("jobs/a")
    assert files.names("jobs") == ["ab/checkpoint"]
    assert not files.recorded("jobs/a/result/one") and files.recorded("jobs/ab/checkpoint")
    for fetch in (files.read, files.path):
        with pytest.raises(NotFound):
            fetch("jobs/a/result/two")


def test_a_scratch_file_is_moved_in_and_its_folder_removed(store):
    content = os.urandom(12 * MB)
    with store.files.scratch() as folder:
        (folder / "x").write_bytes(content)
        store.files.move_in("datasets/a/x", folder / "x")
    assert not folder.exists()
    assert store.files.read("datasets/a/x") == content


def test_only_scratch_folders_that_nobody_holds_are_removed(open_store):
    files = open_store({}).files
    with files.scratch() as held:
        abandoned = held.parent / "abandoned"
        abandoned.mkdir()
        for folder in (held, abandoned):
            os.utime(folder, (0, 0))
        remove_abandoned_scratch(held.parents[1])
        assert held.exists() and not abandoned.exists()


def test_a_write_that_finds_no_room_leaves_no_file(open_store):
    files = open_store({}).files
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (MB, before[1]))
    try:
        with pytest.raises(DiskFull):
            files.put_all("versions/a", {"small": b"1", "large": bytes(2 * MB)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert files.names("versions/a") == []


def test_two_databases_on_one_storage_do_not_see_each_others_files(open_store, tmp_path):
    one, other = (open_store({}, storage_url=f"file://{tmp_path}/shared") for _ in range(2))
    one.files.put("datasets/a/x", b"1")
    assert other.files.names("datasets") == []


def test_the_s3_cache_drops_the_least_recently_used_file(servers, open_store):
    environment = servers.new_environment()
    writer, reader = open_store(environment), open_store(environment, file_cache_mb=2)
    paths = {}
    for age, name in enumerate("abc"):
        writer.files.put(f"datasets/{name}/x", name.encode() * MB)
        paths[name] = reader.files.path(f"datasets/{name}/x")
        os.utime(paths[name], (age, age))
    assert [name for name, path in paths.items() if path.exists()] == ["b", "c"]
    assert reader.files.path("datasets/a/x").read_bytes() == b"a" * MB


def test_a_bucket_that_does_not_exist_is_reported(servers, open_store):
    store = open_store({**servers.s3.environment, "CHAINRULE_STORAGE_URL": "s3://absent"})
    for action in (partial(store.files.put, content=b"1"), store.files.read, store.files.names):
        with pytest.raises(Unavailable, match="'absent' does not exist"):
            action("datasets/a/x")


def test_a_damaged_copy_of_a_file_in_s3_is_fetched_again(servers, open_store):
    files = open_store(servers.new_environment()).files
    files.put("datasets/a/x", b"whole")
    files.path("datasets/a/x").write_bytes(b"half")
    assert files.path("datasets/a/x").read_bytes() == b"whole"


def test_a_file_without_a_checksum_gets_one_at_its_first_use(store):
    with store.write() as tx:
        insert_row(tx, datasets, id="a", name="a", kind="arrays", rows=1, details={})
    store.files.storage.put_all("datasets/a", {"x": b"first"})
    assert store.files.read("datasets/a/x") == b"first"
    store.files.storage.put_all("datasets/a", {"x": b"other"})
    for fetch in (store.files.read, store.files.path, store.files.verify):
        with pytest.raises(DamagedFile):
            fetch("datasets/a/x")


def test_files_that_no_row_came_to_own_are_removed(store):
    with pytest.raises(NotFound), store.files.kept_if_owned("versions/a"):
        store.files.put("versions/a/x", b"1")
        raise NotFound("The model is gone.")
    assert store.files.names("versions") == []
