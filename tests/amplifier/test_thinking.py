"""The thinker, its backends and its journal."""

import asyncio
import json
import re
import shutil
import socket
from datetime import datetime

import pytest

from ampere import ModelError, UsageError
from ampere_amplifier import Amplifier
from ampere_amplifier.backends import EMBEDDED
from tests.amplifier.helpers import (
    GOOD,
    LOOPBACK,
    PROSE,
    failures,
    gathered,
    journalled,
    opened,
    prompt_of,
    saying,
    thoughts,
)
from tests.support.provider import Provider, Status
from tests.support.shop import PYTHONPATH, ampere, needs_embedded, start
from tests.support.storage import stored_and_decompressed


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


async def test_the_journal_has_the_originals_format(tmp_path):
    model = saying(PROSE, name="ollama_chat/granite")
    async with opened(tmp_path, model) as amplifier:
        await thoughts(amplifier, 3, "tides", supervise=True, temperature=0.7)
        path = amplifier.journal
    assert re.fullmatch(r"session_\d{8}_\d{6}\.jsonl", path.name)

    entries = journalled(tmp_path)
    assert [e["type"] for e in entries] == ["system", *["thought"] * 3, "summary", "directive"]
    assert len({entry["id"] for entry in entries}) == 6
    for entry in entries:
        assert [*entry] == ["id", "timestamp", "type", "content", "metadata", "session"]
        assert entry["id"] == f"{datetime.fromisoformat(entry['timestamp']):%H%M%S%f}"
        assert entry["session"] == path.stem
        assert entry["content"] in path.with_suffix(".md").read_text()
    *_, thought, summary, directive = (entry["metadata"] for entry in entries)
    assert thought == {
        "backend": "ollama",
        "model": "granite",
        "route": "local",
        "temperature": 0.7,
        "thought_number": 3,
        "system_prompt": model.requests[-1].instructions,
    }
    assert summary.keys() >= {"avg_quality", "trust_score", "thoughts_reviewed"}
    assert directive.keys() == {"kind", "changes", "quality_before", "trust_score"}
    assert {prompt_of(request) for request in model.requests} == {"Think about this: tides"}


@pytest.mark.slow
async def test_the_journals_are_rebuilt_from_the_log_byte_for_byte(tmp_path):
    for _ in range(2):
        async with opened(tmp_path, saying([*PROSE[:3], "café \0 \U0001f30a"])) as amplifier:
            await thoughts(amplifier, 4, supervise=True)
    before = files_in(tmp_path / "journals")
    assert len(before) == 4

    shutil.rmtree(tmp_path / "journals")
    for path in tmp_path.glob("ampere.db*projections*"):
        path.unlink()
    assert ampere("amplifier", "journal", cwd=tmp_path).returncode == 0
    assert files_in(tmp_path / "journals") == before


async def test_a_line_that_a_crash_cut_short_is_mended_at_the_next_start(tmp_path):
    async with opened(tmp_path, saying(PROSE)) as amplifier:
        await thoughts(amplifier, 3)
        path = amplifier.journal
    path.write_bytes((whole := path.read_bytes())[:-40])
    async with opened(tmp_path, saying(PROSE)):
        assert path.read_bytes() == whole


async def test_a_journal_that_is_moved_away_is_written_whole_again(tmp_path):
    async with opened(tmp_path, saying(PROSE)) as amplifier:
        await thoughts(amplifier, 2)
        (tmp_path / "journals").rename(tmp_path / "old")
        await thoughts(amplifier, 1)
    assert [entry["content"] for entry in journalled(tmp_path, "thought")] == PROSE[:3]
    assert PROSE[0] in amplifier.journal.with_suffix(".md").read_text()


@pytest.mark.slow
async def test_a_failed_tick_is_journalled_and_the_next_tries_again(tmp_path):
    model = saying([PROSE[0], ModelError("the model is down"), "  ", PROSE[1]])
    async with opened(tmp_path, model) as amplifier:
        found = await thoughts(amplifier, 2)
    assert [(e.metadata["thought_number"], e.content) for e in found] == [*enumerate(PROSE[:2], 1)]
    down, silent = failures(tmp_path)
    assert "the model is down" in down and "said nothing" in silent


async def test_a_reader_that_leaves_ends_the_thinking(tmp_path):
    async with opened(tmp_path, model := saying(PROSE)) as amplifier:
        async for _ in amplifier.think(interval=0):
            break
        await gathered(amplifier.ask("Is that all?"))  # a tick under way may still finish
        await amplifier.runtime.idle()
        asked = len(model.requests)
        await gathered(amplifier.ask("Is anyone there?"))
    assert len(model.requests) == asked + 1
    assert len(journalled(tmp_path, "thought")) == asked - 1


async def test_two_amplifiers_on_one_log_keep_their_own_journals(tmp_path):
    async with opened(tmp_path, saying(PROSE)) as one, opened(tmp_path, saying(PROSE)) as two:
        found = await asyncio.gather(thoughts(one, 3), thoughts(two, 3))
        paths = one.journal, two.journal
    for path, entries in zip(paths, found, strict=True):
        written = [json.loads(line)["id"] for line in path.read_text().splitlines()]
        assert written[1:] == [entry.id for entry in entries]
    numbers = [entry["metadata"]["thought_number"] for entry in journalled(tmp_path, "thought")]
    assert sorted(numbers) == [1, 2, 3, 4, 5, 6]


async def test_bad_arguments_are_refused_before_anything_is_thought(tmp_path):
    amplifier = opened(tmp_path, model := saying(PROSE))
    with pytest.raises(UsageError, match="not open"):
        amplifier.ask("Why?")
    async with amplifier:
        for wrong in ({"interval": float("nan")}, {"temperature": 3}, {"context": "x" * 20_001}):
            with pytest.raises(UsageError):
                amplifier.think(**wrong)
    assert model.requests == []


@pytest.mark.slow
def test_a_models_text_stays_text_in_the_terminal_and_in_markdown(tmp_path, provider):
    provider.replies.append("\x1b[2J[red]Look[/red]\n```\n# <b>up</b>")
    done = ampere("amplifier", "--model", LOOPBACK, "--max-thoughts", 1, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "\\x1b[2J[red]Look[/red]" in done.stdout
    (markdown,) = tmp_path.glob("journals/*.md")
    assert "````text\n\\x1b[2J[red]Look[/red]\n```\n# <b>up</b>\n````" in markdown.read_text()


@pytest.mark.slow
def test_a_model_that_never_answers_gets_one_line_and_a_whole_journal(tmp_path, provider):
    provider.replies += [Status(404, "no such model")] * 5
    done = ampere("amplifier", "--model", LOOPBACK, "--max-thoughts", 1, "-i", 0, cwd=tmp_path)
    assert done.returncode == 1
    assert len(done.stderr.splitlines()) == 1 and "no such model" in done.stderr
    assert len(failures(tmp_path)) == 5


@pytest.mark.slow
def test_kill_9_loses_no_thought_and_repeats_none(tmp_path, provider):
    provider.replies += [f"{text} ({n})" for n, text in enumerate(PROSE * 20)]
    flags = "amplifier", "--model", LOOPBACK, "-i", 0, "--supervise", "--supervisor-interval", 0.05
    shown = []
    for wanted in (1, 4, 9):
        with start(*flags, cwd=tmp_path) as process:
            try:
                for _ in range(wanted):
                    next(line for line in process.stdout if line.startswith("thought "))
                    shown.append(process.stdout.readline().strip())
            finally:
                process.kill()
    assert ampere(*flags, "--max-thoughts", 1, cwd=tmp_path).returncode == 0

    kept = journalled(tmp_path, "thought")
    texts = [entry["content"] for entry in kept]
    assert set(shown) <= set(texts)
    assert [entry["metadata"]["thought_number"] for entry in kept] == [*range(1, len(kept) + 1)]
    replies = ampere("events", "--type", "ModelReplied", "--json", cwd=tmp_path).stdout
    assert texts == [json.loads(line)["data"]["message"]["text"] for line in replies.splitlines()]


@pytest.mark.slow
def test_being_stopped_is_how_endless_thinking_ends(tmp_path, provider):
    provider.replies += PROSE
    with start("amplifier", "--model", LOOPBACK, "-i", 600, cwd=tmp_path) as process:
        next(line for line in process.stdout if line.startswith("thought 1"))
        process.terminate()
        assert (process.wait(60), process.stderr.read()) == (0, "")
    assert len(journalled(tmp_path, "thought")) == 1


@pytest.fixture
def no_ollama(monkeypatch):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        monkeypatch.setenv("OLLAMA_API_BASE", f"http://127.0.0.1:{unheard.getsockname()[1]}")
        yield


@pytest.mark.slow
@needs_embedded
async def test_the_backends_are_one_fallback_chain(tmp_path, monkeypatch):
    with Provider() as ollama, Provider() as glm, Provider() as deepseek:
        monkeypatch.setenv("OLLAMA_API_BASE", ollama.url)
        monkeypatch.setenv("ZAI_API_BASE", glm.url)
        monkeypatch.setenv("ZHIPUAI_API_KEY", "glm-key-0123456789")
        monkeypatch.setenv("DEEPSEEK_API_BASE", deepseek.url)
        monkeypatch.setenv("DEEPSEEK_API_KEY", deepseek.key)
        ollama.replies += [Status(404)] * 50
        glm.replies += [GOOD, Status(400), Status(400)]
        deepseek.replies += [GOOD, Status(400), Status(400), Status(400)]
        glm.replies.append(Status(400))
        async with opened(tmp_path, None) as amplifier:
            found = await thoughts(amplifier, 3, max_tokens=8)
    assert [entry.metadata["backend"] for entry in found] == ["glm", "deepseek", "local"]
    assert any(request.get("model") == "granite3.1-dense:2b" for request in ollama.requests)
    assert glm.authorization == "Bearer glm-key-0123456789"
    assert b"glm-key" not in stored_and_decompressed(tmp_path / "ampere.db")


def test_having_no_model_is_one_clear_line(tmp_path, no_ollama):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['mistralrs'] = None")
    done = ampere("amplifier", cwd=tmp_path, env={"PYTHONPATH": f"{tmp_path}:{PYTHONPATH}"})
    assert done.returncode == 2
    assert re.fullmatch("error: there is no model: pass --model.*\n", done.stderr)
    assert not (tmp_path / "journals").exists()


@pytest.mark.slow
@needs_embedded
async def test_it_thinks_under_supervision_on_the_embedded_model(tmp_path, no_ollama):
    async with Amplifier(tmp_path / "ampere.db", journal_dir=tmp_path / "journals") as amplifier:
        found = await thoughts(amplifier, 3, "the sea", supervise=True, max_tokens=24)
        found += await thoughts(amplifier, 1, "the sea", max_tokens=24)
    assert journalled(tmp_path)[0]["content"] == f"Models: {EMBEDDED}"
    assert len({entry.content for entry in found}) == 4
    assert journalled(tmp_path, "summary")[-1]["metadata"]["thoughts_reviewed"] == 3
    assert journalled(tmp_path, "directive")
