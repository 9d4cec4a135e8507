"""Two runs side by side."""

from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import Any

from rich.table import Table

from ampere.bus.messages import Usage
from ampere.cli import render
from ampere.cli.terminal import brief, styled
from ampere.projections.trace import ModelCall, PersonCall, ToolUse, Trace

_WHOLE = 10**8


def _decisions(trace: Trace) -> Iterator[str]:
    for call in trace.calls:
        match call:
            case ModelCall(requested=[], status="ok"):
                yield f"says {call.text}"
            case ModelCall(status="error"):
                yield f"model fails: {call.error}"
            case ToolUse():
                yield f"{call.name} {call.arguments} → {call.status}: {brief(call.result, _WHOLE)}"
            case PersonCall():
                yield f"asks {call.surface.get('title')} → {call.status}: {brief(call.value)}"


def _aligned(first: Trace, second: Trace) -> Iterator[tuple[str | None, str | None]]:
    ours, theirs = list(_decisions(first)), list(_decisions(second))
    for _, a, a_end, b, b_end in SequenceMatcher(None, ours, theirs, autojunk=False).get_opcodes():
        yield from zip_longest(ours[a:a_end], theirs[b:b_end])


def _summary(trace: Trace) -> dict[str, Any]:
    return {
        "id": trace.id,
        "status": trace.status,
        "output": trace.output,
        "models": list(dict.fromkeys(call.model for call in trace.model_calls)),
        # With what a fork inherited, so that both sides count the same stretch of work.
        "usage": sum((call.usage for call in trace.model_calls), Usage()),
        "inherited": sum((call.usage for call in trace.model_calls if call.inherited), Usage()),
    }


def as_data(first: Trace, second: Trace) -> dict[str, Any]:
    decisions = [{"first": a, "second": b, "same": a == b} for a, b in _aligned(first, second)]
    return {"first": _summary(first), "second": _summary(second), "decisions": decisions}


def as_table(first: Trace, second: Trace) -> Table:
    table = Table(box=None, header_style="bold", pad_edge=False, expand=True)
    table.add_column(style="dim", no_wrap=True)
    for trace in (first, second):
        table.add_column(styled(f"{trace.agent} {trace.id}"), overflow="fold", ratio=1)

    def row(label: str, a: str | None, b: str | None) -> None:
        colours = ("dim", "dim") if a == b else ("red", "green")
        cells = (styled((brief(v or "", 300), c)) for v, c in zip((a, b), colours, strict=True))
        table.add_row(f"{'=' if a == b else '≠'} {label}", *cells)

    for a, b in _aligned(first, second):
        row("", a, b)
    table.add_row()
    sides = _summary(first), _summary(second)
    row("status", *(side["status"] for side in sides))
    row("output", *(brief(side["output"], _WHOLE) for side in sides))
    row("models", *(", ".join(side["models"]) for side in sides))
    row("tokens in", *(f"{side['usage'].input_tokens:,}" for side in sides))
    row("tokens out", *(f"{side['usage'].output_tokens:,}" for side in sides))
    row("cost", *(render.cost(side["usage"].cost) for side in sides))
    if first.origin or second.origin:
        row("inherited", *(render.usage(side["inherited"]) for side in sides))
    return table
