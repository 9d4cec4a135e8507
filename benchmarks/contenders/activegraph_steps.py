"""ActiveGraph's own model-and-tool loop, which commits each request and response as an event.

Its SQLite store sets `synchronous=NORMAL`, which can lose commits in a power cut, and has no
option for it. The runtime accepts any store, so it gets a subclass that raises this to FULL through
the private connection. The library is blocking, so each run has a thread. The turn limit is raised;
metrics and sinks are off by default.
"""

import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from decimal import Decimal
from pathlib import Path
from typing import Any

from activegraph import Event, Graph, Runtime, llm_behavior, tool
from activegraph.llm.types import LLMMessage, LLMResponse, ToolCall
from activegraph.store.sqlite import SQLiteEventStore

from benchmarks.workload import (
    FINAL_ANSWER,
    PROMPT,
    RunAll,
    Workload,
    in_threads,
    measure,
    require_full_sync,
)


class DurableStore(SQLiteEventStore):
    # Each run has its own connection. Left to compete for the file, they sleep between tries and
    # give up after five seconds, so they queue here instead.
    _writing = threading.Lock()

    def __init__(self, path: str, run_id: str) -> None:
        super().__init__(path, run_id)
        self._conn.execute("PRAGMA synchronous=FULL")
        require_full_sync(self._conn)

    def append(self, event: Event) -> None:
        with self._writing:
            super().append(event)

    def upsert_run(self, **fields: Any) -> None:
        with self._writing:
            super().upsert_run(**fields)


class ScriptedModel:
    default_model = "scripted"

    def __init__(self, steps: int) -> None:
        self.steps = steps

    def complete(self, *, messages: list[LLMMessage], **settings: Any) -> LLMResponse:
        step = len(messages) // 2
        done = step == self.steps
        return LLMResponse(
            raw_text=FINAL_ANSWER if done else "",
            parsed=FINAL_ANSWER if done else None,
            tool_calls=None if done else [ToolCall(f"call-{step}", "look_up", {"step": step})],
            finish_reason="end_turn" if done else "tool_use",
            model=self.default_model,
            input_tokens=1,
            output_tokens=1,
            cost_usd=Decimal(0),
            latency_seconds=0.0,
        )


@asynccontextmanager
async def contender(folder: Path, workload: Workload) -> AsyncIterator[RunAll]:
    path = str(folder / "events.sqlite")

    @tool()
    def look_up(args: dict[str, int], ctx: object) -> str:
        return workload.tool_result(args["step"])

    def run_one(run: int) -> str | None:
        answers: list[str] = []

        @llm_behavior(on=["goal.created"], tools=[look_up], max_tool_turns=workload.steps + 1)
        def agent(event: Event, graph: object, ctx: object, answer: str) -> None:
            answers.append(answer)

        graph = Graph()
        # A store serves one run and one thread, so opening it is part of the run.
        with closing(DurableStore(path, graph.run_id)) as store:
            model = ScriptedModel(workload.steps)
            runtime = Runtime(graph, [agent], tools=[look_up], llm_provider=model, store=store)
            runtime.run_goal(PROMPT)
        return answers[0] if answers else None

    # Creates the schema, and by staying open keeps the closing checkpoint off the clock.
    with closing(DurableStore(path, "schema")):
        yield lambda: in_threads(run_one, workload.runs)


if __name__ == "__main__":
    measure(contender)
