import pytest

from tests.serving.support import Server


@pytest.fixture
def server(tmp_path):
    made = Server(tmp_path)
    yield made
    made.kill()
