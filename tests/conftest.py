import gc
import logging
import signal
from pathlib import Path

import pytest
from hypothesis import settings
from shared_connection import SharedConnection

import duckmine

SHARED = Path(__file__).parent.parent.parent / "shared"

logging.getLogger("duckmine").setLevel(logging.DEBUG)  # shows the traceback behind an internal error
# A shell starts a background job with Ctrl-C ignored, and the processes that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    """Otherwise a tenth of the time goes into searching the modules and the tests themselves for garbage."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session")
def shared_connection():
    return SharedConnection()


@pytest.fixture
def con(shared_connection):
    """A connection with an empty database and the default settings. Earlier tests may have used it."""
    yield shared_connection.lend()
    shared_connection.take_back()


@pytest.fixture
def new_con():
    """For a test that changes its connection for good, or needs one that nothing has used."""
    with duckmine.connect() as connection:
        yield connection


@pytest.fixture
def shared(con):
    """`shared('data/iris.csv', ...)` loads each file as a table named for it, or skips the test."""
    if not SHARED.is_dir():
        pytest.skip("the real data and R's answers are not in ../shared")

    def load(*names):
        for name in names:
            con.execute(f'CREATE TABLE "{Path(name).stem}" AS FROM query_table(?)', [str(SHARED / name)])

    return load


@pytest.fixture(scope="module")
def client():
    """Of a cluster of two workers on this machine."""
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    options |= {"scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"}}
    with distributed.LocalCluster(**options) as workers, distributed.Client(workers, set_as_default=False) as client:
        yield client
