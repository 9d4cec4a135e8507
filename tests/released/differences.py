"""A pytest plugin that holds the released tests to differences.toml."""

import importlib
import sys
import tomllib
from fnmatch import fnmatchcase
from pathlib import Path

import pytest

LISTED = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())

for old, new in LISTED["moved"].items():
    sys.modules[old] = importlib.import_module(new)


def reason_for(item, table):
    name = item.nodeid.removeprefix("tests/").partition("[")[0]
    return next((why for pattern, why in LISTED[table].items() if fnmatchcase(name, pattern)), None)


def pytest_collection_modifyitems(items):
    # Today's own suite holds both stores to one contract, so one turn is enough here.
    items[:] = [item for item in items if "postgres" not in item.name.partition("[")[2]]
    items[:] = [item for item in items if not reason_for(item, "private")]
    for item in items:
        if why := reason_for(item, "corrected"):
            item.add_marker(pytest.mark.xfail(reason=why))
