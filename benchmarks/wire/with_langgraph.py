"""LangChain's agent on LangGraph. A last argument has it commit each step to SQLite."""

import sys
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from typing import Any

import langsmith
from langchain.agents import create_agent
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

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

    is_durable = "durable" in sys.argv
    asked = {"messages": [{"role": "user", "content": PROMPT}]}

    async def run_one() -> tuple[object, str]:
        thread = {"config": {"configurable": {"thread_id": uuid.uuid4().hex}}, "durability": "sync"}
        how = thread if is_durable else {}
        if not trial.streamed:
            return (await agent.ainvoke(asked, **how))["messages"][-1].text, ""
        pieces, state = [], {}
        async for mode, item in agent.astream(asked, stream_mode=["messages", "values"], **how):
            if mode == "values":
                state = item
            elif item[0].type != "tool":
                pieces.append(item[0].text)
        return state["messages"][-1].text, "".join(pieces)

    file = str(trial.folder / "checkpoints.sqlite")
    async with AsyncSqliteSaver.from_conn_string(file) if is_durable else nullcontext() as saver:
        options = {"system_prompt": "Look things up.", "checkpointer": saver}
        agent = create_agent(model_for(trial), [look_up], **options)
        yield run_one


if __name__ == "__main__":
    measure(contender)
