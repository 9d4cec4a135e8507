"""A prompt is marked for the cache where its provider needs that, and the share is shown."""

import json

import pytest

from tests.relay.providers.server import READ, Say
from tests.relay.providers.ways import Talker, ask, only, talker
from tests.support.shop import ampere, run_once


def marks(request):
    return json.dumps(request).count('"cache_control"')


@only("anthropic")
@pytest.mark.parametrize(
    ("attributes", "count"),
    [
        ({}, 1),
        ({"key": lambda *_: "ada", "max_history": 4}, 1),
        ({"key": lambda *_: "ada"}, 2),
        ({"tools": [lambda: ""]}, 2),
        ({"key": lambda *_: "ada", "settings": {"cache_control": None}}, 0),
        ({"settings": {"cache_control": {"type": "ephemeral", "ttl": "1h"}}}, 1),
    ],
)
async def test_claude_is_asked_to_cache_what_will_be_sent_again(way, attributes, count):
    for function in attributes.get("tools", ()):
        function.__name__ = "peek"
    way.script("ok")
    assert (await way.ask(talker(**attributes))).run.output == "ok"
    assert marks(way.server.requests[0]) == count


@only("chat", "responses", "gemini", "ollama")
async def test_a_provider_that_caches_by_itself_gets_no_marks(way):
    way.script("ok")
    await way.ask(talker(key=lambda *_: "ada"))
    assert marks(way.server.requests[0]) == 0


@pytest.mark.slow
async def test_claude_behind_a_gateway_has_its_last_message_marked(provider):
    provider.replies += ["ok"]
    settings = {"api_base": provider.url, "api_key": provider.key}
    model = "openrouter/anthropic/claude-sonnet-4.5"
    await run_once(talker(key=lambda *_: "ada", model=model, settings=settings))
    assert [marks(message) for message in provider.requests[0]["messages"]] == [1, 1]


@pytest.mark.slow
@only("chat")
async def test_the_caches_share_shows_in_the_trace_and_in_spend(way, db):
    way.db = db
    way.script(Say("ok", cached=READ // 2))
    async with way.runtime(Talker()) as runtime:
        run = (await ask(runtime)).run
        assert [row.cached_tokens for row in await runtime.spend()] == [READ // 2]
    for command in ("trace", run.id), ("spend",):
        assert "50%" in ampere(*command, "--db", db, cwd=db.parent).stdout
