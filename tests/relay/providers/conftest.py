import os

import pytest

from ampere.config import Budget
from tests.relay.providers.ways import WAYS, Way, as_params, mocked

# Read now, since each test starts with the keys taken out of its environment.
KEYS = {name: os.environ.get(form.variables[1]) for name, (form, _) in WAYS.items()}


@pytest.fixture(params=as_params(WAYS))
def way(request, monkeypatch, tmp_path_factory):
    if not request.config.getoption("live"):
        with mocked(request.param, monkeypatch) as found:
            yield found
        if request.param in ("chat", "responses", "anthropic"):
            assert "aiohttp" in found.server.headers["User-Agent"], "it went through litellm"
        return
    form, settings = WAYS[request.param]
    if request.node.path.name != "test_contract.py" or request.param == "ollama":
        pytest.skip("it needs scripted replies")
    if not KEYS[request.param]:
        pytest.skip(f"{form.variables[1]} is not set")
    monkeypatch.setenv(form.variables[1], KEYS[request.param])
    # One log for every test, so that they share one budget.
    db, budget = tmp_path_factory.getbasetemp() / "live.db", Budget(dollars=1, per="ever")
    yield Way(request.param, form.model, settings, None, db, [budget])
