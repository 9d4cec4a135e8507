"""Pydantic AI with a `FunctionModel`. Nothing is stored, so it is not durable.

The model and the tool are async, which spares a hop to a thread for each call. Replies state their
own token usage, or `FunctionModel` would estimate it from the whole conversation every time. The
request limit is lifted; instrumentation and the start-up banner are off.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import pydantic_ai
from pydantic_ai import Agent
from pydantic_ai.messages import ModelMessage, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import AgentInfo, FunctionModel
from pydantic_ai.usage import RequestUsage, UsageLimits

from benchmarks.workload import FINAL_ANSWER, PROMPT, RunAll, Workload, measure


@asynccontextmanager
async def contender(folder: Path, workload: Workload) -> AsyncIterator[RunAll]:
    pydantic_ai.BANNER_ENABLED = False
    Agent.instrument_all(False)

    async def model(messages: list[ModelMessage], info: AgentInfo) -> ModelResponse:
        step = len(messages) // 2
        usage = RequestUsage(input_tokens=1, output_tokens=1)
        if step == workload.steps:
            return ModelResponse([TextPart(FINAL_ANSWER)], usage=usage)
        return ModelResponse([ToolCallPart("look_up", {"step": step}, f"call-{step}")], usage=usage)

    async def look_up(step: int) -> str:
        return workload.tool_result(step)

    agent = Agent(FunctionModel(model), name="benchmark", tools=[look_up])

    async def run_one() -> str:
        result = await agent.run(PROMPT, usage_limits=UsageLimits(request_limit=None))
        return result.output

    yield lambda: asyncio.gather(*(run_one() for _ in range(workload.runs)))


if __name__ == "__main__":
    measure(contender)
