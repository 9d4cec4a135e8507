"""A process exits, whatever a tool has left behind. Each of these would otherwise last for ever."""

import json
import subprocess
import sys

import pytest

from tests.support.shop import ampere, start, until

pytestmark = pytest.mark.slow

APP = """
import asyncio, multiprocessing, sys, threading, time
from pathlib import Path
from ampere import Agent, Event, Limits, run_sync, tool
from ampere.testing import ScriptedModel, ToolCall

limits = Limits(shutdown_seconds=1, tool_seconds=0.2)

class Go(Event):
    tool: str

def forever():
    Path("began").touch()
    while True:
        time.sleep(1)

async def stubborn():
    Path("began").touch()
    while True:
        try:
            await asyncio.sleep(1)
        except asyncio.CancelledError:
            pass

class Doer(Agent[Go, str]):
    @tool
    def times_out(self): forever()
    @tool
    async def to_thread(self): await asyncio.to_thread(forever)
    @tool
    async def leaves_a_thread(self): threading.Thread(target=forever).start()
    @tool
    async def leaves_a_task(self): self.task = asyncio.create_task(stubborn())
    @tool
    def exits(self): sys.exit(3)
    @tool
    async def exits_in_a_task(self):
        async def leave(): sys.exit(3)
        await asyncio.gather(leave())
    @tool(timeout=1000)
    def ends_a_child(self):
        child = multiprocessing.Process(target=forever)
        child.start()
        while not Path("began").exists():
            time.sleep(0.01)
        child.terminate()
        child.join()
    @tool(timeout=1000)
    def hangs(self): forever()
    @tool(timeout=1000)
    async def blocks_the_loop(self): forever()
    @tool(timeout=1000)
    async def swallows_cancellation(self): await stubborn()

model = ScriptedModel(lambda r: ToolCall(r.messages[0].text.split()[-1]) if r.step == 1 else "OK")

if __name__ == "__main__":
    print(run_sync(Doer(), Go(tool=sys.argv[1]), model=model, limits=limits).output)
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    return tmp_path


def go(tool):
    return "run", "app.py", "Go", json.dumps({"tool": tool}), "--json"


@pytest.mark.parametrize(
    "tool",
    [
        "times_out",
        "to_thread",
        "leaves_a_thread",
        "leaves_a_task",
        "exits",
        "exits_in_a_task",
        "ends_a_child",
    ],
)
def test_a_command_exits_when_it_has_finished(tool, folder):
    done = ampere(*go(tool), cwd=folder)
    assert (done.returncode, json.loads(done.stdout)["output"]) == (0, "OK")


@pytest.mark.parametrize("tool", ["times_out", "to_thread", "leaves_a_task", "exits_in_a_task"])
def test_a_script_exits_when_it_has_finished(tool, folder):
    printed = subprocess.check_output([sys.executable, "app.py", tool], cwd=folder, timeout=120)
    assert printed == b"OK\n"


@pytest.mark.parametrize("tool", ["hangs", "blocks_the_loop", "swallows_cancellation"])
async def test_sigterm_ends_a_command_and_the_run_is_put_to_a_person(tool, folder):
    with start(*go(tool), cwd=folder) as process:
        try:
            await until((folder / "began").exists)
            process.terminate()
            assert process.wait(120) == 130
        finally:
            process.kill()
    assert "Outcome unknown" in ampere("resume", "app.py", cwd=folder).stdout
