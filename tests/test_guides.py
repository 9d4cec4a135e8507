"""The guides that are followed in a shell work as they are written."""

import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.shop import ROOT

pytestmark = pytest.mark.slow

FIRST_QUESTION = (
    """$(ampere inbox --json | python -c 'import json; print(json.loads(input())["id"])')"""
)


def follow(page, folder, before=""):
    """Writes the page's files and runs its commands, in order. Returns what they printed."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = str(spare.getsockname()[1])
    text = (ROOT / "docs" / page).read_text().replace("8800", port)
    script = [before]
    for name, block in re.findall(r'```(?:sh|py title="(.*?)")\n(.*?)```', text, re.DOTALL):
        script.append(f"cat > {name} <<'END'\n{block}END" if name else block)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    with (printed := folder / "printed").open("w") as output:
        shell = subprocess.Popen(
            ["bash", "-ec", "\n".join(script).replace("QUESTION", FIRST_QUESTION)],
            cwd=folder,
            env=os.environ | {"PATH": path},
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        assert shell.wait(200) == 0, printed.read_text()
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    return printed.read_text()


def test_the_first_ten_minutes_end_with_a_refund_after_a_kill(tmp_path):
    printed = follow("start.md", tmp_path)
    steps = "1 passed", "a kettle for \\$40", "waiting", "Allow Assistant", '"A17 is refunded'
    assert re.search(".*".join(steps), printed, re.DOTALL), printed
    (shown,) = re.findall(r"```py\n(.*?)```", (ROOT / "docs/start.md").read_text(), re.DOTALL)
    assert shown in (tmp_path / "shop/app.py").read_text()


def test_the_chat_keeps_two_tenants_apart_and_waits_for_finance(tmp_path):
    printed = follow("chat.md", tmp_path, "ampere new .")
    steps = "a kettle, broken", "a lamp, delivered", "Allow Assistant", "\nA17 is refunded", "zeta"
    assert re.search(".*".join(steps), printed, re.DOTALL), printed
