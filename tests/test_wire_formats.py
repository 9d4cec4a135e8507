"""Real litellm in other providers' wire formats. OpenAI's is in test_litellm.py."""

import socket

import pytest

from ampere import Agent, Event, Runtime, Text
from tests.shop import A17, YES, Clerk, Said
from tests.wire_formats import READ, WRITTEN, Anthropic, Gemini, Ollama, Speaker


class Chat(Agent[Said, str]):
    """Be brief."""


class Decider(Agent[Said, type(YES)]):
    """Decide."""


@pytest.fixture(params=[Anthropic, Gemini, Ollama])
def server(request, monkeypatch):
    """Any connection to another place is refused, and fails the test."""
    connect, strays = socket.socket.connect, []

    def only_there(self, address):
        if f"http://{address[0]}:{address[1]}" != speaker.url:
            strays.append(address)
            raise ConnectionRefusedError
        return connect(self, address)

    with Speaker(request.param()) as speaker:
        for name, value in zip(request.param.variables, [speaker.url, "loopback"], strict=True):
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(socket.socket, "connect", only_there)
        yield speaker
    assert strays == []
    assert speaker.lookups == 0  # which litellm would make on the event loop


async def ask(server, agent, event, streamed):
    async with Runtime(":memory:", agents=[agent], model=server.dialect.model) as runtime:
        items = [i async for i in runtime.stream(event)] if streamed else [await runtime.run(event)]
        assert items[-1].status == "completed", items[-1].reason
        return items, await runtime.trace(items[-1].id)


@pytest.mark.parametrize("streamed", [False, True])
async def test_a_tool_is_offered_called_and_answered(server, streamed):
    server.replies = [("look_up", {"order": "A17"}), ("final_answer", YES.model_dump())]
    items, trace = await ask(server, Clerk(), A17, streamed)

    offered = server.dialect.tools(server.requests[0])
    assert {name: schema["required"] for name, schema in offered.items()} == {
        "look_up": ["order"],
        "final_answer": ["approved", "reason"],
    }
    assert server.dialect.result(server.requests[1]) == "A17 is a kettle"
    assert items[-1].output == YES
    assert (trace.usage.input_tokens, trace.usage.output_tokens) == (2 * READ, 2 * WRITTEN)
    assert trace.usage.cost == 0 if isinstance(server.dialect, Ollama) else trace.usage.cost > 0


async def test_an_output_may_have_a_dict_in_it(server):
    class Counted(Event):
        counts: dict[str, int]

    class Counter(Agent[Said, Counted]):
        """Count."""

    is_claude = isinstance(server.dialect, Anthropic)
    counted = Counted(counts={"a": 1})
    server.replies = [("final_answer", dict(counted)) if is_claude else counted.model_dump_json()]
    items, _ = await ask(server, Counter(), Said(text="a"), streamed=False)
    (request,), dialect = server.requests, server.dialect
    schema = dialect.tools(request)["final_answer"] if is_claude else dialect.schema(request)
    assert schema["properties"]["counts"]["additionalProperties"] == {"type": "integer"}
    assert items[-1].output == counted


async def test_text_is_streamed(server):
    server.replies = ["Hello to you too."]
    items, trace = await ask(server, Chat(), Said(text="hello"), streamed=True)
    texts = [item.text for item in items if isinstance(item, Text)]
    assert "".join(texts) == items[-1].output == "Hello to you too."
    assert (trace.usage.input_tokens, trace.usage.output_tokens) == (READ, WRITTEN)


@pytest.mark.parametrize("streamed", [False, True])
async def test_an_output_is_asked_for_by_its_schema(server, streamed):
    server.replies = [YES.model_dump_json()]
    items, _ = await ask(server, Decider(), Said(text="hello"), streamed)
    assert server.dialect.schema(server.requests[0])["required"] == ["approved", "reason"]
    assert items[-1].output == YES
