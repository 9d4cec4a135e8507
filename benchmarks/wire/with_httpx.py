"""No framework: httpx and json, in the shortest loop that reads these replies."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import httpx

from benchmarks.wire.trial import STEPS, RunOne, Trial, measure
from benchmarks.workload import PROMPT


def text_of(event: dict[str, Any]) -> str:
    for choice in event.get("choices", ()):
        return (choice.get("delta") or choice.get("message", {})).get("content", "")
    return (event.get("content") or [event.get("delta", {})])[0].get("text", "")


@asynccontextmanager
async def contender(trial: Trial) -> AsyncIterator[RunOne]:
    url = trial.url + ("/chat/completions" if trial.provider == "openai" else "/v1/messages")

    async def reply(messages: list[dict[str, str]]) -> str:
        body = {"model": trial.model, "messages": messages, "stream": trial.streamed}
        if not trial.streamed:
            return text_of((await client.post(url, json=body)).json())
        async with client.stream("POST", url, json=body) as response:
            lines = [line async for line in response.aiter_lines() if line.startswith("data: {")]
        return "".join(text_of(json.loads(line[6:])) for line in lines)

    async def run_one() -> tuple[object, str]:
        messages, said = [{"role": "user", "content": PROMPT}], []
        for step in range(STEPS):
            said.append(await reply(messages))
            messages.append({"role": "assistant", "content": said[-1]})
            messages.append({"role": "user", "content": trial.workload.tool_result(step)})
        said.append(await reply(messages))
        return said[-1], "".join(said) * trial.streamed

    async with httpx.AsyncClient(trust_env=False) as client:
        yield run_one


if __name__ == "__main__":
    measure(contender)
