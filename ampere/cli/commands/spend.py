"""What models have cost."""

from datetime import datetime
from itertools import groupby
from typing import Annotated, Any

import typer

from ampere.cli.output import render
from ampere.cli.output.terminal import say, say_json, show_table
from ampere.cli.session import DEFAULT_DB, ConfigFile, Db, Json, Tenant, default_config, reading
from ampere.errors import UsageError
from ampere.projections.spend import SUMS, Spend
from ampere.runtime.runtime import engine_of

_KEYS = ("day", "agent", "model", "tenant")


async def spend(
    by: Annotated[
        str, typer.Option(help="Any of day, agent, model and tenant.")
    ] = "day,agent,model",
    since: Annotated[
        datetime | None, typer.Option(formats=["%Y-%m-%d"], help="The first day, in UTC.")
    ] = None,
    tenant: Tenant = None,
    db: Db = DEFAULT_DB,
    config: ConfigFile = None,
    as_json: Json = False,
) -> None:
    """Report calls, tokens and dollars, and how the configured budgets stand."""
    keys = by.replace(",", " ").split()
    if not keys or not set(keys) <= set(_KEYS):
        raise UsageError(f"--by takes any of {', '.join(_KEYS)}, not {by!r}")
    async with reading(db, config or default_config()) as runtime:
        spent, budgets = (
            await runtime.spend(since, tenant=tenant),
            await engine_of(runtime).services.relay.budgets_used(tenant),
        )

    def group(row: Spend) -> list[str]:
        return [getattr(row, key) or "" for key in keys]

    groups = [(names, _sum([*rows])) for names, rows in groupby(sorted(spent, key=group), group)]
    if as_json:
        for names, sums in groups:
            say_json({key: name or None for key, name in zip(keys, names, strict=True)} | sums)
        return
    if len(groups) > 1:
        groups.append((["total", *[""] * len(keys[1:])], _sum(spent)))
    rows = [(*names, *_figures(sums)) for names, sums in groups]
    columns = *keys, "calls", "tokens in", "cached", "tokens out", "cost"
    show_table(columns, rows, "Nothing is spent.")
    for budget, used in budgets:
        say(("budget ", "dim"), str(budget), (": used ", "dim"), str(used))


def _sum(rows: list[Spend]) -> dict[str, Any]:
    return {name: round(sum(getattr(row, name) for row in rows), 12) for name in SUMS}


def _figures(sums: dict[str, Any]) -> list[str]:
    calls, read, written = (f"{sums[name]:,}" for name in SUMS[:3])
    cached = render.share(sums["cached_tokens"], sums["input_tokens"])
    return [calls, read, cached, written, _cost(sums)]


def _cost(sums: dict[str, Any]) -> str:
    if sums["unpriced"] == sums["calls"]:
        return "unknown"
    unknown = f" and {render.count(sums['unpriced'], 'unpriced call')}" * bool(sums["unpriced"])
    return render.cost(sums["dollars"]) + unknown
