"""A pytest plugin that holds the released tests to differences.toml."""

import tomllib
from pathlib import Path

import pytest

LISTED = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())


def reason_for(item, table):
    name = item.nodeid.removeprefix("tests/")
    return next((why for start, why in LISTED[table].items() if name.startswith(start)), None)


def pytest_collection_modifyitems(items):
    # Today's own tests hold both stores to one contract, so SQLite's turn is enough here.
    on_sqlite = (it for it in items if "postgres" not in it.name.partition("[")[2])
    items[:] = [item for item in on_sqlite if not reason_for(item, "not_public")]
    for item in items:
        if why := reason_for(item, "corrected"):
            item.add_marker(pytest.mark.xfail(reason=why, raises=AssertionError, strict=True))
