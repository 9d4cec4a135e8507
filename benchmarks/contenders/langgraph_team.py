"""LangGraph with a bare function for each role, and `Send` for the fan-out.

It is set up as in `langgraph_common`. A node is less than an agent: it has no record of its own.
"""

import operator
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, TypedDict

import langsmith
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Send

from benchmarks.teamwork import GOALS, ROLES, WORK, WORK_SECONDS, measure, now
from benchmarks.workload import require_full_sync


class State(TypedDict):
    work: Annotated[list[str], operator.add]


@contextmanager
def compiled(builder: StateGraph, folder: Path) -> Iterator:
    langsmith.configure(enabled=False)
    with SqliteSaver.from_conn_string(str(folder / "checkpoints.sqlite")) as saver:
        saver.setup()
        require_full_sync(saver.conn)
        graph = builder.compile(checkpointer=saver)
        yield lambda goal: graph.invoke(
            {"work": []}, {"configurable": {"thread_id": str(goal)}}, durability="sync"
        )


async def chain(folder: Path) -> list[tuple[float, float]]:
    def work(_: State) -> State:
        began = now()
        time.sleep(WORK_SECONDS)
        times.append((began, now()))
        return {"work": [WORK]}

    builder, times = StateGraph(State), []
    builder.add_sequence([(f"r{n}", work) for n in range(ROLES)]).add_edge(START, "r0")
    with compiled(builder, folder) as run:
        for goal in range(GOALS):
            run(goal)
    return times


async def fan_out(folder: Path, parts: int) -> float:
    builder = StateGraph(State)
    for name in ("split", "work", "join"):
        builder.add_node(name, lambda _: {"work": [WORK]})
    builder.add_edge(START, "split").add_edge("work", "join")
    builder.add_conditional_edges("split", lambda s: [Send("work", s) for _ in range(parts)])
    with compiled(builder, folder) as run:
        began = now()
        assert len(run(0)["work"]) == parts + 2
        return now() - began


if __name__ == "__main__":
    measure(fan_out, {"hand-over": chain})
