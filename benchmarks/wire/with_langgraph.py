"""LangChain's agent on LangGraph, with no checkpointer, so that it stores nothing either."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import langsmith
from langchain.agents import create_agent

from benchmarks.wire.trial import KEY, RunOne, Trial, measure
from benchmarks.workload import PROMPT


def model_for(trial: Trial) -> Any:
    if trial.provider == "openai":
        from langchain_openai import ChatOpenAI

        return ChatOpenAI(model=trial.model, base_url=trial.url, api_key=KEY)
    from langchain_anthropic import ChatAnthropic

    return ChatAnthropic(model=trial.model, base_url=trial.url, api_key=KEY, max_tokens=4096)


@asynccontextmanager
async def contender(trial: Trial) -> AsyncIterator[RunOne]:
    langsmith.configure(enabled=False)

    async def look_up(step: int) -> str:
        """Fetch one step's text."""
        return trial.workload.tool_result(step)

    agent = create_agent(model_for(trial), [look_up], system_prompt="Look things up.")
    asked = {"messages": [{"role": "user", "content": PROMPT}]}

    async def run_one() -> tuple[object, str]:
        if not trial.streamed:
            return (await agent.ainvoke(asked))["messages"][-1].text, ""
        pieces, state = [], {}
        async for mode, item in agent.astream(asked, stream_mode=["messages", "values"]):
            if mode == "values":
                state = item
            elif item[0].type != "tool":
                pieces.append(item[0].text)
        return state["messages"][-1].text, "".join(pieces)

    yield run_one


if __name__ == "__main__":
    measure(contender)
