"""DBOS with no agent framework: a workflow in which each model call and each tool is a step.

DBOS leaves SQLite on its rollback journal; WAL is faster, and `synchronous` stays FULL. Runs share
one pooled connection, because queueing for it beats sleeping on SQLite's lock, and it is not pinged
before use. Blocking workflows, with a thread each, are faster than async ones. Tracing is off.
On PostgreSQL they share ten connections.
"""

import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from dbos import DBOS

from benchmarks.workload import (
    FINAL_ANSWER,
    PROMPT,
    RunAll,
    Workload,
    in_threads,
    measure,
    next_database,
    require_full_sync,
)

Message = dict[str, Any]


@asynccontextmanager
async def contender(folder: Path, workload: Workload) -> AsyncIterator[RunAll]:
    path = folder / "system.sqlite"

    def connect() -> sqlite3.Connection:
        connection = sqlite3.connect(path, check_same_thread=False)
        connection.execute("PRAGMA journal_mode=WAL")
        require_full_sync(connection)
        return connection

    url, engine = next_database(), {"pool_pre_ping": False, "pool_timeout": 600}
    DBOS(
        config={
            "name": "benchmark",
            "system_database_url": url or f"sqlite:///{path}",
            "sys_db_pool_size": 10 if url else 1,
            "db_engine_kwargs": engine if url else engine | {"creator": connect},
            "enable_otlp": False,
            "log_level": "WARNING",
        }
    )

    @DBOS.step()
    def model(messages: list[Message]) -> Message:
        step = len(messages) // 2
        if step == workload.steps:
            return {"role": "assistant", "text": FINAL_ANSWER}
        call = {"id": f"call-{step}", "name": "look_up", "arguments": {"step": step}}
        return {"role": "assistant", "call": call}

    @DBOS.step()
    def look_up(step: int) -> str:
        return workload.tool_result(step)

    @DBOS.workflow()
    def agent(prompt: str) -> str:
        messages: list[Message] = [{"role": "user", "text": prompt}]
        while "call" in (reply := model(messages)):
            text = look_up(**reply["call"]["arguments"])
            messages += [reply, {"role": "tool", "call_id": reply["call"]["id"], "text": text}]
        return reply["text"]

    DBOS.launch()
    try:
        yield lambda: in_threads(lambda run: agent(PROMPT), workload.runs)
    finally:
        # The registry is global, and the timed trial registers these functions after the warm-up.
        DBOS.destroy(destroy_registry=True)


if __name__ == "__main__":
    measure(contender)
