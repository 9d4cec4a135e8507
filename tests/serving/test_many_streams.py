"""Enough streams at once that their replies are read in larger pieces."""

import argparse

import pytest

from ampere import Agent, UserMessage
from benchmarks.chats import load, model
from tests.serving.support import served


@pytest.mark.slow
async def test_every_reply_arrives_whole(monkeypatch):
    class Chat(Agent[UserMessage, str]):
        model = "openai/gpt-6-luna"

    options = argparse.Namespace(conversations=150, words=40, turns=2, burst=True)
    async with await model.start(options.words) as listener:
        monkeypatch.setenv(
            "OPENAI_BASE_URL", f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        )
        monkeypatch.setenv("OPENAI_API_KEY", "none")
        async with served(Chat(), app={"authenticate": None}) as it:
            turns = await load.load(f"{it.url}agents/Chat/ag-ui", options, float)
    assert (len(turns.first), turns.lost) == (300, 0)
