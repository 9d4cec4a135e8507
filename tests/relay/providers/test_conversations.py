"""Recorded conversations play through a default agent alike in every format.

They are tau-bench's airline conversations, as `airline/conversations.json` in the folder that
`SAMPLES` names: `make test-samples SAMPLES=FOLDER`. A short made-up one plays in any case.
"""

import json
import os
from pathlib import Path

import pytest

from ampere import Agent, Event, tool
from tests.relay.providers.server import Say
from tests.relay.providers.ways import ask, only, streamed_and_whole

SAMPLES = os.environ.get("SAMPLES")
ENDING = "Goodbye."  # for a recording that stops at a tool's result


def call(id, name, /, **arguments):
    return [{"id": id, "function": {"name": name, "arguments": json.dumps(arguments)}}]


MADE_UP = [
    {"role": "system", "content": "Help with ferry tickets."},
    {"role": "user", "content": "Is my ticket T1 still valid?"},
    {"role": "assistant", "content": "One moment.", "tool_calls": call("c1", "ticket", id="T1")},
    {"role": "tool", "content": '{"valid": true}'},
    {"role": "assistant", "content": None, "tool_calls": call("c2", "think", about=[{"a": 1}])},
    {"role": "tool", "content": ""},
    {"role": "assistant", "content": "It is."},
    {"role": "user", "content": "And T2?"},
    {"role": "assistant", "content": None, "tool_calls": call("c1", "ticket", id="T2")},
    {"role": "tool", "content": "Error: no such ticket"},
]


class Wrote(Event):
    thread: str
    text: str


def turns_of(messages):
    """What the user said, the model's replies to it, and the tools' results."""
    turns = []
    for message in messages[1:]:
        if message["role"] == "user":
            turns.append((message["content"], [], []))
        elif message["role"] == "tool":
            turns[-1][2].append(message["content"])
        else:
            asked = [(it["function"], it["id"]) for it in message.get("tool_calls") or ()]
            calls = [(f["name"], json.loads(f["arguments"]), id) for f, id in asked]
            turns[-1][1].append(Say(message["content"] or "", calls))
    return [
        (text, replies + [Say(ENDING)] * bool(replies[-1].calls), results)
        for text, replies, results in turns
        if replies
    ]


async def play(way, conversations, streamed):
    played = [turns_of(messages) for messages in conversations]
    names = {c[0] for turns in played for _, replies, _ in turns for r in replies for c in r.calls}
    results = []

    class Desk(Agent[Wrote, str]):
        __doc__ = conversations[0][0]["content"]
        tools = [
            tool.from_schema(name, "", {}, lambda **_: results.pop(0)) for name in sorted(names)
        ]

        def key(self, trigger):
            return trigger.thread

    async with way.runtime(Desk()) as runtime:
        for number, turns in enumerate(played):
            for text, replies, results[:] in turns:
                way.script(*replies)
                way.server.requests.clear()
                got = await ask(runtime, Wrote(thread=str(number), text=text), streamed=streamed)
                made = [(it.name, json.loads(it.arguments)) for it in got.trace.tool_calls]
                assert (got.run.reason, got.run.output) == (None, replies[-1].text)
                assert made == [asked[:2] for reply in replies for asked in reply.calls]
                assert (results, got.shown()) == ([], got.run.output * streamed)


@streamed_and_whole
async def test_a_made_up_conversation(way, streamed):
    await play(way, [MADE_UP], streamed)


@pytest.mark.samples
@pytest.mark.skipif(not SAMPLES, reason="needs the recorded conversations")
@pytest.mark.timeout(1800)
@only("chat", "responses", "anthropic", "gemini")
@streamed_and_whole
async def test_the_recorded_conversations(way, streamed):
    recorded = json.loads(Path(SAMPLES, "airline/conversations.json").read_text())
    await play(way, [conversation["traj"] for conversation in recorded], streamed)
