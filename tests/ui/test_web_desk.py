"""The example that embeds Ampere in FastAPI, run by uvicorn."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager

import httpx
import pytest

from ampere.testing import replay
from examples.web_desk import Desk, Resolved
from tests.support.shop import PYTHONPATH, ampere


@contextmanager
def desk(folder):
    """A client of the desk, whose process is then killed."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        fd, url = listener.fileno(), f"http://127.0.0.1:{listener.getsockname()[1]}"
        command = [sys.executable, "-m", "uvicorn", "examples.web_desk:app", "--fd", str(fd)]
        env = os.environ | {"PYTHONPATH": PYTHONPATH}
        with (
            subprocess.Popen(command, cwd=folder, env=env, pass_fds=[fd]) as server,
            httpx.Client(base_url=url, timeout=120, trust_env=False) as client,
        ):
            try:
                yield client
            finally:
                server.kill()


def complain(client, customer):
    return client.post("complaints", json={"customer": customer, "text": "It broke."}).json()


@pytest.mark.slow
def test_it_is_killed_while_it_waits_and_goes_on_remembers_and_replays(tmp_path):
    with desk(tmp_path) as client:
        runs = [complain(client, customer) for customer in ("ada", "bob")]
    assert [run["status"] for run in runs] == ["waiting"] * 2

    with desk(tmp_path) as client:
        for question in client.get("questions").json():
            url = f"questions/{question['id']}"
            assert client.post(url, json="perhaps").status_code == 409
            assert client.post(url, json=question["key"] == "ada").json()["status"] == "completed"
        assert client.post("questions/zzz", json=True).status_code == 404
        assert client.get("refunds").json() == {"ada": 1, "bob": 0}
        for customer, remembers in ("ada", True), ("cy", False):
            trace = client.get(f"ampere/api/runs/{complain(client, customer)['id']}").json()
            assert ("It broke." in str(trace["phases"][1])) == remembers

    ampere("export", runs[0]["id"], "ada.jsonl", cwd=tmp_path)
    assert replay(tmp_path / "ada.jsonl", Desk()).output == Resolved(refunded=True)


@pytest.mark.slow
def test_the_commands_see_its_grants(tmp_path):
    complaint = '{"customer": "ada", "text": "It broke."}'
    done = ampere("run", "examples.web_desk", "Complained", complaint, cwd=tmp_path)
    assert "Allow Desk to run refund?" in done.stdout
    as_for_uvicorn = ampere("resume", "examples.web_desk:app", cwd=tmp_path)
    assert "alone: examples.web_desk" in as_for_uvicorn.stderr
