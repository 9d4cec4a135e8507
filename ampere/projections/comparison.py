"""Where two runs decided alike, and where they parted."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import Any

from ampere.bus.encoding.plain import brief
from ampere.bus.events.messages import Usage
from ampere.projections.trace import (
    AgentCall,
    Call,
    HookCall,
    ModelCall,
    PersonCall,
    ToolUse,
    Trace,
)

_WHOLE = 10**8


def _whole(value: object) -> str:
    return value if isinstance(value, str) else brief(value, _WHOLE)


def _place(call: Call) -> list[int]:
    return [*map(int, re.findall(r"(?<=[.-])\d+", call.call))]


def _decisions(trace: Trace) -> Iterator[str]:
    # In the code's order, since parallel branches start in any.
    for call in (c for phase in trace.phases for c in sorted(phase.calls, key=_place)):
        match call:
            case ModelCall(erased=True) | ToolUse(erased=True) | PersonCall(erased=True):
                yield f"{call.kind} (erased)"
            case ModelCall(requested=[], status="ok"):
                yield f"says {call.text}"
            case ModelCall(status="error"):
                yield f"model fails: {call.error}"
            case ToolUse():
                yield f"{call.name} {call.arguments} → {call.status}: {_whole(call.result)}"
            case AgentCall():
                yield f"asks {call.agent} → {call.status}: {_whole(call.output)}"
            case HookCall() if call.status != "passed":
                yield f"{call.hook} → {call.status}: {call.text}"
            case PersonCall():
                yield f"asks {call.surface.get('title')} → {call.status}: {_whole(call.value)}"


def _aligned(first: Trace, second: Trace) -> Iterator[tuple[str | None, str | None]]:
    ours, theirs = list(_decisions(first)), list(_decisions(second))
    for _, a, a_end, b, b_end in SequenceMatcher(None, ours, theirs, autojunk=False).get_opcodes():
        yield from zip_longest(ours[a:a_end], theirs[b:b_end])


def _summary(trace: Trace) -> dict[str, Any]:
    return {
        "id": trace.id,
        "agent": trace.agent,
        "status": trace.status,
        "trigger": {"type": trace.trigger.type, "data": trace.trigger.data},
        "reason": trace.reason,
        "fork_of": trace.origin and trace.origin.run,
        "output": trace.output,
        "models": list(dict.fromkeys(call.model for call in trace.model_calls)),
        # With what a fork inherited, so that both sides count the same stretch of work.
        "usage": sum((call.usage for call in trace.model_calls), Usage()),
        "inherited": sum((call.usage for call in trace.model_calls if call.inherited), Usage()),
    }


def compare(first: Trace, second: Trace) -> dict[str, Any]:
    decisions = [{"first": a, "second": b, "same": a == b} for a, b in _aligned(first, second)]
    return {"first": _summary(first), "second": _summary(second), "decisions": decisions}
