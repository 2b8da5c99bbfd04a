import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import func, select

from chainrule.datasets import list_datasets
from chainrule.errors import DiskFull, InvalidInput, Unavailable
from chainrule.settings import Settings
from chainrule.store import Store, insert_row
from chainrule.store.pagination import page
from chainrule.store.tables import datasets, metadata, models


def add_model(tx, name, **details):
    return insert_row(tx, models, name=name, details=details)


def count_models(store):
    with store.read() as tx:
        return tx.scalar(select(func.count()).select_from(models))


def test_the_migrations_make_exactly_the_declared_tables(store):
    store.migrate()
    with store.read() as tx:
        assert compare_metadata(MigrationContext.configure(tx), metadata) == []


def test_rows_are_stamped_by_the_database_in_seconds_since_1970(store):
    with store.write() as tx:
        assert add_model(tx, "a").created_at == pytest.approx(time.time(), abs=60)


def test_a_failed_transaction_leaves_nothing(store):
    with pytest.raises(ZeroDivisionError), store.write() as tx:
        add_model(tx, "a")
        raise ZeroDivisionError
    assert count_models(store) == 0


def test_an_open_transaction_is_invisible_to_readers(store):
    with store.write() as tx:
        add_model(tx, "a")
        assert count_models(store) == 0
    assert count_models(store) == 1


def test_concurrent_read_then_write_transactions_lose_no_update(store):
    def increment(_):
        with store.write() as tx:
            number = tx.scalar(select(models.c.last_version))
            tx.execute(models.update().values(last_version=number + 1))

    with store.write() as tx:
        add_model(tx, "a")
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(increment, range(100)))
    with store.read() as tx:
        assert tx.scalar(select(models.c.last_version)) == 100


def test_pages_run_from_newest_to_oldest_and_then_end(store):
    with store.write() as tx:
        for name in "abcd":
            add_model(tx, name)
        first, cursor = page(tx, select(models), 2, None)
        second, end = page(tx, select(models), 2, cursor)
        with pytest.raises(InvalidInput, match="cursor"):
            page(tx, select(models), 2, "9" * 30)
    assert ([row.name for row in first + second], end) == (list("dcba"), None)


def test_a_number_too_large_for_the_database_is_bad_input(store):
    with pytest.raises(InvalidInput), store.read() as tx:
        tx.execute(select(models).where(models.c.last_version == 10**30))


def test_a_database_without_tables_names_the_command_that_makes_them(tmp_path):
    with pytest.raises(Unavailable, match="chainrule migrate"):
        count_models(Store(Settings(data_dir=tmp_path)))


def test_a_full_database_is_reported_and_stores_nothing(open_store):
    store = open_store({})
    with pytest.raises(DiskFull), store.write() as tx:
        tx.exec_driver_sql("PRAGMA max_page_count=100").close()
        add_model(tx, "small")
        add_model(tx, "large", text="x" * 1_000_000)
    assert count_models(store) == 0


def test_postgres_is_unavailable_while_it_is_down_and_usable_afterwards(servers, open_store):
    store = open_store(servers.new_environment())
    with pytest.raises(Unavailable), store.write() as tx:
        add_model(tx, "a")
        servers.postgres.stop()
    try:
        with pytest.raises(Unavailable):
            count_models(store)
    finally:
        servers.postgres.start()
    assert count_models(store) == 0


def test_a_frozen_writer_on_postgres_loses_its_turn(servers, open_store):
    store = open_store(servers.new_environment())
    with pytest.raises(Unavailable), store.write() as frozen:
        add_model(frozen, "frozen")
        with store.write() as tx:
            add_model(tx, "next")
    assert count_models(store) == 1


def test_a_page_ends_early_once_its_documents_are_large(store):
    with store.write() as tx:
        for name in "abcde":
            details = {"text": "x" * 2_500_000}
            insert_row(tx, datasets, name=name, kind="table", rows=1, details=details)
        pages, cursor = [], None
        while cursor or not pages:
            rows, cursor = list_datasets(tx, 100, cursor)
            pages.append("".join(row.name for row in rows))
    assert pages == ["ed", "cb", "a"]
