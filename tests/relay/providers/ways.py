"""Each way of reaching a model: a wire format, and a client that is ours or litellm's."""

from contextlib import contextmanager
from dataclasses import dataclass, field

import pytest

from ampere import Agent, Runtime, Text
from ampere.config import Config, ModelInfo
from tests.relay.providers.anthropic_format import Anthropic
from tests.relay.providers.openai_formats import Chat, Responses
from tests.relay.providers.other_formats import Gemini, Ollama
from tests.relay.providers.server import Speaker
from tests.support.shop import Said

THROUGH_LITELLM = {"use_litellm": True}
WAYS = {
    "chat": (Chat, {}),
    "chat-litellm": (Chat, THROUGH_LITELLM),
    "responses": (Responses, {}),
    "responses-litellm": (Responses, THROUGH_LITELLM),
    "anthropic": (Anthropic, {}),
    "anthropic-litellm": (Anthropic, THROUGH_LITELLM),
    "gemini": (Gemini, {}),
    "ollama": (Ollama, {}),
}
HELLO = Said(text="hello")

streamed_and_whole = pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])


def only(*formats):
    """Runs a test on the ways that speak these formats."""
    names = [name for name in WAYS if name.partition("-")[0] in formats]
    return pytest.mark.parametrize("way", as_params(names), indirect=True)


def as_params(names):
    """A format's second turn, through litellm, goes with the slow tests."""
    return [pytest.param(name, marks=[pytest.mark.slow] * ("-" in name)) for name in names]


class Talker(Agent[Said, str]):
    """Be brief."""

    max_memories = 0


def talker(base=Talker, **attributes):
    return type(base.__name__, (base,), attributes)()


@dataclass
class Result:
    run: object
    trace: object
    items: list

    def shown(self, kind=Text):
        """What a reader of the stream is left with for the last model call."""
        text = ""
        for item in self.items:
            if isinstance(item, kind) and item.call == self.trace.model_calls[-1].call:
                text = item.text if item.restart else text + item.text
        return text


@dataclass
class Way:
    """`server` is `None` where the provider is real."""

    name: str
    model: str
    settings: dict
    server: Speaker | None = None
    db: object = ":memory:"
    budgets: list = field(default_factory=list)

    def script(self, *replies):
        if self.server:
            self.server.replies[:] = replies

    def runtime(self, agent, *, fallback=(), info=None, **options):
        models = {self.model: ModelInfo(settings=self.settings, **info or {})}
        config = Config(model=[self.model, *fallback], models=models, budgets=self.budgets)
        return Runtime(self.db, agents=[agent], config=config, **options)

    async def ask(self, agent, event=HELLO, *, streamed=False, **options):
        async with self.runtime(agent, **options) as runtime:
            return await ask(runtime, event, streamed=streamed)


async def ask(runtime, event=HELLO, *, streamed=False):
    items = [it async for it in runtime.stream(event)] if streamed else [await runtime.run(event)]
    return Result(items[-1], await runtime.trace(items[-1].id), items)


@contextmanager
def mocked(name, monkeypatch):
    """No request may be one that the real service would refuse."""
    form, settings = WAYS[name]
    with Speaker(form()) as server:
        for variable, value in zip(form.variables, [server.url, "loopback"], strict=True):
            monkeypatch.setenv(variable, value)
        yield Way(name, form.model, settings, server)
    assert server.refusals == [], server.refusals
