"""The Claude Code brain on a stand-in program, attempts at a call, and the provider log."""

import asyncio
import json
import sys
from pathlib import Path

import pytest

from ampere import ModelError, UsageError
from ampere.config import Budget, Config
from ampere.events import ModelRetried
from ampere.testing import ScriptedModel
from ampere_gamebrain import GameBrain
from tests.gamebrain.helpers import chosen, engine, model, says, serving, view
from tests.support.provider import Pieces, Status
from tests.support.shop import ampere, until

# A script around the client, whose child holds a connection for as long as it lives.
WRAPPER = """
import subprocess, sys

child = "import socket; socket.create_connection(('127.0.0.1', {port})).recv(1)"
subprocess.run([sys.executable, "-c", child])
"""


@pytest.fixture(autouse=True)
def no_real_client(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path / "nothing"))


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    def install(*replies, source=None):
        source = source or Path(__file__).with_name("stand_in.py").read_text()
        program = tmp_path / "stand-in"
        program.write_text(f"#!{sys.executable}\n{source}")
        program.chmod(0o755)
        (tmp_path / "replies").write_text(json.dumps(replies))
        monkeypatch.setenv("NA_BRAIN", "claude-code")
        monkeypatch.setenv("NA_COMMAND", "./stand-in")
        monkeypatch.chdir(tmp_path)

    return install


def result(text, is_error=False):
    usage = {"input_tokens": 3, "cache_read_input_tokens": 90, "output_tokens": 7}
    said = {"is_error": is_error, "result": text, "total_cost_usd": 0.02, "usage": usage}
    return {"type": "result", "subtype": "success", **said}


def lines(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


async def test_the_client_decides_with_its_tools_off_and_shows_on_health(stand_in, tmp_path):
    stand_in(result(says("facility:3")))
    async with engine(provider_log=tmp_path / "provider.jsonl", effort="low") as game:
        assert (await game.get("health"))["brain"] == "claude-code"
        long = view(base="@notes.txt", memory="--help " * 100_000)
        assert await game.decide(long) == ["facility:3"]
    (call,) = lines(tmp_path / "calls")
    flags = call["flags"]
    assert (flags["tools"], flags["setting_sources"], flags["effort"]) == ([""], "", "low")
    assert flags["strict_mcp_config"] and call["files"] == []
    assert "notes.txt" in call["prompt"] and "@" not in call["prompt"]
    (line,) = lines(tmp_path / "provider.jsonl")
    assert (line["outcome"], line["cost_usd"]) == ("ok", 0.02)
    assert line["tokens"] == {"input": 93, "output": 7}


async def test_the_client_uses_its_login_and_makes_one_attempt(stand_in, tmp_path, monkeypatch):
    stand_in(result(says("facility:3")))
    monkeypatch.setenv("ANTHROPIC_API_KEY", "made-up")
    async with engine() as game:
        await game.decide(view())
    (call,) = lines(tmp_path / "calls")
    assert (call["bills"], call["own_retries"]) == ("the login", 0)


async def test_a_client_that_is_set_to_be_verbose_is_understood(stand_in):
    stand_in([{"type": "system", "subtype": "init"}, result(says("facility:3"))])
    async with engine() as game:
        assert await game.decide(view()) == ["facility:3"]


@pytest.mark.parametrize(
    "fault",
    [
        "API Error: 500 Internal server error",
        "API Error: Repeated 529 Overloaded errors",
        "API Error: Request rejected (429) · This request would exceed your rate limit",
        "API Error: Server is temporarily limiting requests (not your usage limit)",
        "API Error: Unable to connect to API (ECONNREFUSED)",
        "Request timed out",
    ],
)
async def test_a_passing_fault_of_the_client_is_tried_again(stand_in, tmp_path, fault):
    stand_in(result(fault, is_error=True), result(says("facility:3")))
    async with engine(provider_log=tmp_path / "provider.jsonl") as game:
        assert await game.decide(view()) == ["facility:3"]
    assert [line["outcome"] for line in lines(tmp_path / "provider.jsonl")] == ["retried", "ok"]


@pytest.mark.parametrize(
    ("reply", "why"),
    [
        (result("Not logged in · Please run /login", is_error=True), "Not logged in"),
        (result("You've hit your session limit · resets 3pm", is_error=True), "session limit"),
        ({"subtype": "error_during_execution", "is_error": True, "errors": ["no room"]}, "no room"),
        ("Segmentation fault", "Segmentation fault"),
        ([], "gave no result"),
    ],
)
async def test_any_other_fault_of_the_client_is_named_at_once(stand_in, tmp_path, reply, why):
    stand_in(reply, result(says("facility:3")))
    async with engine(provider_log=tmp_path / "provider.jsonl") as game:
        assert await game.decide(view()) == ["unit:1"]
        assert why in (await game.last())[0]["degrade_reason"]
    assert [line["outcome"] for line in lines(tmp_path / "provider.jsonl")] == ["failed"]


async def test_a_client_that_is_given_up_on_is_ended_with_all_that_it_started(stand_in):
    connections = asyncio.Queue()
    server = await asyncio.start_server(lambda *ends: connections.put_nowait(ends), "127.0.0.1")
    stand_in(source=WRAPPER.format(port=server.sockets[0].getsockname()[1]))
    async with server, GameBrain(":memory:") as brain:
        asking = asyncio.create_task(brain.decide(view()))
        reader, writer = await connections.get()
        asking.cancel()
        try:
            assert await asyncio.wait_for(reader.read(), 30) == b""
        finally:
            writer.close()


def test_a_missing_client_is_named_at_the_start():
    with pytest.raises(UsageError, match="no program claude: install it, or set NA_COMMAND"):
        GameBrain(":memory:", kind="claude-code")


@pytest.mark.slow
@pytest.mark.parametrize("options", [[], ["--brain", "claude-code"]])
def test_the_model_of_other_commands_does_not_displace_the_clients(stand_in, tmp_path, options):
    stand_in()
    models = {"AMPERE_MODEL": "openai/gpt-6-luna", "NA_BRAIN_MODEL": "haiku"}
    with serving(*options, cwd=tmp_path, env=models) as (_, url):
        meant = "--brain", "claude-code", "--model", "haiku", "--ungrounded"
        checked = ampere("gamebrain", "check", *meant, "--url", url, cwd=tmp_path)
    assert (checked.returncode, checked.stderr) == (0, "")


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


@pytest.mark.parametrize("setting", ["0", "11", "2.5", "twice"])
def test_a_wrong_number_of_attempts_is_named_at_the_start(monkeypatch, setting):
    monkeypatch.setenv("NA_TRANSIENT_ATTEMPTS", setting)
    with pytest.raises(UsageError, match="NA_TRANSIENT_ATTEMPTS: "):
        GameBrain(":memory:")


async def test_an_attempt_that_was_never_made_has_no_line(tmp_path):
    busy, log = model(ModelError("busy", code="rate_limited", retry_after=100)), tmp_path / "log"
    async with GameBrain(":memory:", model=busy, provider_log=log) as brain:
        with brain.runtime.subscribe(ModelRetried) as pauses:
            asking = asyncio.create_task(brain.decide(view()))
            await anext(pauses)
        asking.cancel()
        await brain.runtime.idle()
    assert len(busy.requests) == len(lines(log)) == 1


async def test_an_interrupted_attempt_is_not_said_to_be_free(tmp_path):
    hanging, log = ScriptedModel(lambda _: asyncio.Future()), tmp_path / "log"
    async with GameBrain(":memory:", model=hanging, provider_log=log) as brain:
        asking = asyncio.create_task(brain.decide(view()))
        await until(lambda: hanging.requests)
        asking.cancel()
        await brain.runtime.idle()
    (line,) = lines(log)
    assert (line["outcome"], line["tokens"], line["cost_usd"]) == ("interrupted", None, None)


async def test_attempts_are_numbered_on_when_a_budget_reserves_for_each(provider, tmp_path):
    provider.replies += [Pieces(["{"], then="cut"), says("facility:3")]
    relay, log = Config(budgets=[Budget(dollars=5, per="day")]), tmp_path / "log"
    async with engine(model="openai/gpt-6-luna", relay=relay, provider_log=log) as game:
        assert await game.decide(view()) == ["facility:3"]
    assert [(line["attempt"], line["outcome"]) for line in lines(log)] == [
        (1, "retried"),
        (2, "ok"),
    ]
