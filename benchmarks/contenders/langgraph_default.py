"""LangGraph with its default channel, which stores the whole conversation in every checkpoint.

The reducer is list concatenation, which is faster than `add_messages`. The other settings are in
`langgraph_common`.
"""

import operator
from functools import partial
from typing import Annotated, TypedDict

from benchmarks.contenders.langgraph_common import Message, agent_loop
from benchmarks.workload import measure


class State(TypedDict):
    messages: Annotated[list[Message], operator.add]


if __name__ == "__main__":
    measure(partial(agent_loop, State))
