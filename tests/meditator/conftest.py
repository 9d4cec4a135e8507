import os

import pytest


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if name.startswith(("MEDITATOR_", "LOCAL_LLM_", "STUDIO_")):
            monkeypatch.delenv(name)
