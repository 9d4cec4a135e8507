"""LangGraph with `DeltaChannel`, which stores only the messages that each node adds.

Snapshots of the whole conversation are put off as long as LangGraph allows: they speed up only
reading, which is not measured, and they take space. The other settings are in `langgraph_common`.
"""

import sys
from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import Annotated, TypedDict

from langgraph.channels.delta import DeltaChannel

from benchmarks.contenders.langgraph_common import Message, agent_loop
from benchmarks.workload import measure


def append_all(messages: list[Message], writes: Sequence[list[Message]]) -> list[Message]:
    return list(chain(messages, *writes))


class State(TypedDict):
    messages: Annotated[list[Message], DeltaChannel(append_all, snapshot_frequency=sys.maxsize)]


if __name__ == "__main__":
    measure(partial(agent_loop, State))
