import gc
import importlib
import os
import signal
import sys

import pytest
from hypothesis import settings

from ampere.bus.storage.location import Location
from tests.support import browser, downloads, postgres
from tests.support.provider import Provider
from tests.support.shop import PYTHONPATH

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")

# A shell's background job ignores Ctrl-C, and so would every process that the tests start.
signal.signal(signal.SIGINT, signal.default_int_handler)
# The same goes for a hang-up under nohup. An idle handler, unlike ignoring, is not inherited.
if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)


def pytest_configure(config):
    if not (config.getoption("live") or hasattr(config, "workerinput")):
        downloads.fetch_all()
        os.environ |= {"HF_HUB_OFFLINE": "1", "PYTHONPATH": PYTHONPATH}


def pytest_collection_finish():
    """What has been imported stays, so the collector need not look at it again."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(autouse=True)
def strays(request):
    """The places other than loopback that a test tried to reach. Any of them fails it."""
    if request.config.getoption("live"):
        yield []
        return
    # A worker has been started with the guard in place.
    guard = sys.modules.get("sitecustomize")
    if not hasattr(guard, "strays"):
        guard = importlib.import_module("tests.support.guard.sitecustomize")
    yield guard.strays
    tried, guard.strays[:] = guard.strays[:], []
    assert tried == []


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"skipped in CI: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def no_outside_settings(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("AMPERE_", "NA_", "OTEL_", "TRACEPARENT")) or name.endswith(
            ("_API_KEY", "_API_BASE", "_BASE_URL")
        ):
            monkeypatch.delenv(name)


@pytest.fixture
def db(tmp_path):
    return tmp_path / "ampere.db"


@pytest.fixture(scope="session")
def cluster():
    if not postgres.PROGRAMS:
        pytest.skip("needs PostgreSQL's server programs")
    with postgres.Cluster() as running:
        yield running


@pytest.fixture
def url(cluster):
    """An empty PostgreSQL database."""
    return cluster.new_database()


def pytest_addoption(parser):
    parser.addoption("--every-store", action="store_true", help="Treat all tests as the contract.")
    parser.addoption("--live", action="store_true", help="Call the providers that have keys.")


def pytest_generate_tests(metafunc):
    marked = metafunc.definition.get_closest_marker
    if (marked("contract") or metafunc.config.getoption("every_store")) and not marked("sqlite"):
        is_slow = marked("contract") and marked("contract").kwargs.get("slow_on_postgres")
        second = pytest.param("postgres", marks=[pytest.mark.slow] if is_slow else [])
        metafunc.parametrize("store", ["sqlite", second], indirect=True)


@pytest.fixture(autouse=True)
def store(request, monkeypatch):
    """For the contract's second turn, each log that this process opens is a database instead."""
    if getattr(request, "param", None) != "postgres":
        yield
        return
    cluster, urls, locate = request.getfixturevalue("cluster"), {}, Location.__init__

    def elsewhere(location, db):
        locate(location, db)
        if not location.url:
            place = location.path or object()
            locate(location, urls.get(place) or urls.setdefault(place, cluster.empty_database()))

    monkeypatch.setattr(Location, "__init__", elsewhere)
    yield
    for used in urls.values():
        cluster.recycle(used)


@pytest.fixture
async def page():
    """A Chromium tab. A script's error, or a request to anywhere but loopback, fails the test."""
    async with browser.tab() as opened:
        yield opened


@pytest.fixture
def provider(monkeypatch):
    """A loopback server that every `openai/...` model talks to."""
    with Provider() as server:
        monkeypatch.setenv("OPENAI_API_BASE", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", server.key)
        yield server
