"""The graph that both LangGraph contenders run: a model node and a tool node in a loop.

`durability="sync"` commits each node's result before the next node starts. The saver uses WAL and
leaves `synchronous` at SQLite's default, FULL. `SqliteSaver` with a thread for each run is faster
than `AsyncSqliteSaver` on both workloads, and plain dictionaries are faster than LangChain's
message classes. The recursion limit is raised and tracing is off. `PostgresSaver` has one
connection, since it takes a lock around each use even of a pool.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import langsmith
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, StateGraph

from benchmarks.workload import (
    FINAL_ANSWER,
    PROMPT,
    RunAll,
    Workload,
    in_threads,
    next_database,
    require_full_sync,
)

# These say "speaker" because DeltaChannel turns a dictionary with a "role" into a message object.
Message = dict[str, Any]
Conversation = dict[str, list[Message]]


@asynccontextmanager
async def agent_loop(state: type, folder: Path, workload: Workload) -> AsyncIterator[RunAll]:
    """A contender, once given a state schema that says how its `messages` are kept."""
    langsmith.configure(enabled=False)

    def model(conversation: Conversation) -> Conversation:
        step = len(conversation["messages"]) // 2
        if step == workload.steps:
            return {"messages": [{"speaker": "model", "text": FINAL_ANSWER}]}
        call = {"id": f"call-{step}", "name": "look_up", "arguments": {"step": step}}
        return {"messages": [{"speaker": "model", "call": call}]}

    def look_up(conversation: Conversation) -> Conversation:
        call = conversation["messages"][-1]["call"]
        text = workload.tool_result(**call["arguments"])
        return {"messages": [{"speaker": "tool", "call_id": call["id"], "text": text}]}

    def after_model(conversation: Conversation) -> str:
        return "look_up" if "call" in conversation["messages"][-1] else END

    builder = StateGraph(state)
    builder.add_node(model)
    builder.add_node(look_up)
    builder.add_edge(START, "model")
    builder.add_conditional_edges("model", after_model)
    builder.add_edge("look_up", "model")

    url, file = next_database(), str(folder / "checkpoints.sqlite")
    with (
        PostgresSaver.from_conn_string(url) if url else SqliteSaver.from_conn_string(file) as saver
    ):
        saver.setup()
        if not url:
            require_full_sync(saver.conn)
        graph = builder.compile(checkpointer=saver)
        recursion_limit = 2 * workload.steps + 2

        def run_one(run: int) -> str:
            conversation = graph.invoke(
                {"messages": [{"speaker": "user", "text": PROMPT}]},
                {"configurable": {"thread_id": str(run)}, "recursion_limit": recursion_limit},
                durability="sync",
            )
            return conversation["messages"][-1]["text"]

        yield lambda: in_threads(run_one, workload.runs)
