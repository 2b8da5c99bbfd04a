from chainrule.dashboard.links import links_of
from chainrule.settings import Settings
from chainrule.store import Store, tables


def test_a_job_that_is_deleted_while_its_page_is_made_has_no_links(service):
    with Store(Settings(data_dir=service.data_dir)) as store, store.read() as tx:
        links = links_of(tx, tables.jobs, "deleted")
    assert links == {"deleted": {"dataset_name": None, "has_model": False, "has_version": False}}
