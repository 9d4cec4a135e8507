"""The Claude Code brain on a stand-in program, attempts at a call, and the provider log."""

import json
import sys

import pytest

from ampere import UsageError
from ampere_gamebrain import GameBrain
from tests.gamebrain.helpers import chosen, engine, says, view
from tests.support.provider import Status

STAND_IN = """
import json, os, sys
from pathlib import Path

folder = Path(__file__).parent
call = {"flags": sys.argv[1:], "prompt": sys.stdin.read(), "files": os.listdir()}
with (folder / "calls").open("a") as calls:
    print(json.dumps(call), file=calls)
turn = len((folder / "calls").read_text().splitlines()) - 1
print(json.loads((folder / "replies").read_text())[turn])
"""


@pytest.fixture(autouse=True)
def no_real_client(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path / "nothing"))


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    def install(*replies):
        program = tmp_path / "stand-in"
        program.write_text(f"#!{sys.executable}\n{STAND_IN}")
        program.chmod(0o755)
        (tmp_path / "replies").write_text(json.dumps(replies))
        monkeypatch.setenv("NA_BRAIN", "claude-code")
        monkeypatch.setenv("NA_COMMAND", "./stand-in")
        monkeypatch.chdir(tmp_path)

    return install


def result(text, is_error=False):
    usage = {"input_tokens": 3, "cache_read_input_tokens": 90, "output_tokens": 7}
    said = {"is_error": is_error, "result": text, "total_cost_usd": 0.02, "usage": usage}
    return json.dumps(said)


def lines(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


async def test_the_client_decides_with_its_tools_off_and_shows_on_health(stand_in, tmp_path):
    stand_in(result(says("facility:3")))
    async with engine(provider_log=tmp_path / "provider.jsonl") as game:
        assert (await game.get("health"))["brain"] == "claude-code"
        assert await game.decide(view(base="@notes.txt")) == ["facility:3"]
    (call,) = lines(tmp_path / "calls")
    assert call["flags"][call["flags"].index("--tools") + 1] == ""
    assert "--strict-mcp-config" in call["flags"] and call["files"] == []
    assert "notes.txt" in call["prompt"] and "@" not in call["prompt"]
    (line,) = lines(tmp_path / "provider.jsonl")
    assert (line["outcome"], line["cost_usd"]) == ("ok", 0.02)
    assert line["tokens"] == {"input": 93, "output": 7}


@pytest.mark.parametrize(
    ("first", "choice", "outcomes"),
    [
        (result("API Error: 529 Overloaded", True), "facility:3", ["retried", "ok"]),
        (result("Not logged in", True), "unit:1", ["failed"]),
        ("Segmentation fault", "unit:1", ["failed"]),
    ],
)
async def test_only_a_passing_fault_of_the_client_is_tried_again(
    stand_in, tmp_path, first, choice, outcomes
):
    stand_in(first, result(says("facility:3")))
    async with engine(provider_log=tmp_path / "provider.jsonl") as game:
        assert await game.decide(view()) == [choice]
    assert [line["outcome"] for line in lines(tmp_path / "provider.jsonl")] == outcomes


def test_a_missing_client_is_named_at_the_start():
    with pytest.raises(UsageError, match="no program claude: install it, or set NA_COMMAND"):
        GameBrain(":memory:", kind="claude-code")


@pytest.mark.parametrize(("setting", "attempts"), [(None, 2), ("1", 1), ("3", 3)])
async def test_a_provider_gets_so_many_attempts_in_all(
    provider, monkeypatch, tmp_path, setting, attempts
):
    if setting:
        monkeypatch.setenv("NA_TRANSIENT_ATTEMPTS", setting)
    provider.replies += [Status(503, headers={"Retry-After": 0})] * 5
    async with engine(model="openai/gpt-6-luna", provider_log=tmp_path / "calls.jsonl") as game:
        orders = await game.post("decide", view())
    assert orders["degraded"] and chosen(orders) == ["unit:1"]
    assert len(provider.requests) == attempts
    logged = [(line["attempt"], line["outcome"]) for line in lines(tmp_path / "calls.jsonl")]
    assert logged == [*((n, "retried") for n in range(1, attempts)), (attempts, "failed")]
