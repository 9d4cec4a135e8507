"""Pydantic AI, storing nothing, with instrumentation and its banner off."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import pydantic_ai
from pydantic_ai import Agent
from pydantic_ai.messages import PartDeltaEvent, PartStartEvent, TextPart, TextPartDelta

from benchmarks.wire.trial import KEY, RunOne, Trial, measure
from benchmarks.workload import PROMPT


def model_for(trial: Trial) -> Any:
    if trial.provider == "openai":
        from pydantic_ai.models.openai import OpenAIChatModel
        from pydantic_ai.providers.openai import OpenAIProvider

        return OpenAIChatModel(trial.model, provider=OpenAIProvider(trial.url, api_key=KEY))
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    provider = AnthropicProvider(base_url=trial.url, api_key=KEY)
    # With a long limit its SDK would stream a request that is meant to be whole.
    return AnthropicModel(trial.model, provider=provider, settings={"max_tokens": 4096})


@asynccontextmanager
async def contender(trial: Trial) -> AsyncIterator[RunOne]:
    pydantic_ai.BANNER_ENABLED = False
    Agent.instrument_all(False)

    async def look_up(step: int) -> str:
        """Fetch one step's text."""
        return trial.workload.tool_result(step)

    agent = Agent(model_for(trial), instructions="Look things up.", tools=[look_up])

    async def run_one() -> tuple[object, str]:
        pieces = []

        async def read(_: object, events: AsyncIterator[object]) -> None:
            async for event in events:
                if isinstance(event, PartDeltaEvent) and isinstance(event.delta, TextPartDelta):
                    pieces.append(event.delta.content_delta)
                elif isinstance(event, PartStartEvent) and isinstance(event.part, TextPart):
                    pieces.append(event.part.content)

        result = await agent.run(PROMPT, event_stream_handler=read if trial.streamed else None)
        return result.output, "".join(pieces)

    yield run_one


if __name__ == "__main__":
    measure(contender)
