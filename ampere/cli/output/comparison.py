"""Two runs side by side."""

from typing import Any

from rich.table import Table

from ampere.bus.encoding.plain import brief
from ampere.cli.output import render
from ampere.cli.output.terminal import styled


def as_table(comparison: dict[str, Any]) -> Table:
    sides = comparison["first"], comparison["second"]
    table = Table(box=None, header_style="bold", pad_edge=False, expand=True)
    table.add_column(style="dim", no_wrap=True)
    for side in sides:
        table.add_column(styled(f"{side['agent']} {side['id']}"), overflow="fold", ratio=1)

    def row(label: str, a: object, b: object) -> None:
        colours = ("dim", "dim") if a == b else ("red", "green")
        cells = (styled((brief(v or "", 300), c)) for v, c in zip((a, b), colours, strict=True))
        table.add_row(f"{'=' if a == b else '≠'} {label}", *cells)

    for decision in comparison["decisions"]:
        row("", decision["first"], decision["second"])
    table.add_row()
    row("trigger", *(side["trigger"]["data"] for side in sides))
    row("status", *(side["status"] for side in sides))
    if any(side["reason"] for side in sides):
        row("reason", *(side["reason"] for side in sides))
    row("output", *(side["output"] for side in sides))
    row("models", *(", ".join(side["models"]) for side in sides))
    row("tokens in", *(f"{side['usage'].input_tokens:,}" for side in sides))
    row("tokens out", *(f"{side['usage'].output_tokens:,}" for side in sides))
    row("cost", *(render.cost(side["usage"].cost) for side in sides))
    if any(side["fork_of"] for side in sides):
        row("inherited", *(render.usage(side["inherited"]) for side in sides))
    return table
