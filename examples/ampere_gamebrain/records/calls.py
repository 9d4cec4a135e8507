"""The provider log: a JSON line for each attempt at a model call, as it ends."""

import json
from collections.abc import AsyncIterable, Callable
from datetime import datetime
from pathlib import Path

from ampere import Record
from ampere.events import ModelCalled, ModelFailed, ModelReplied, ModelRetried
from ampere_gamebrain.events import DECIDER

NEWS = (ModelCalled, ModelReplied, ModelFailed, ModelRetried)


async def write(
    news: AsyncIterable[Record], file: Path, game: str, complain: Callable[[str], None]
) -> None:
    attempts: dict[str | None, tuple[str, int, datetime]] = {}  # by run: model, number and start
    async for record in (it async for it in news if it.agent == DECIDER):
        if isinstance(event := record.event, ModelCalled):
            attempt = attempts[record.run][1] if record.run in attempts else 1
            attempts[record.run] = event.model, attempt, record.time
            continue
        if record.run not in attempts:
            continue
        assert isinstance(event, ModelReplied | ModelFailed | ModelRetried)
        model, attempt, began = attempts.pop(record.run)
        outcome, usage = _outcome(event), event.usage
        if outcome == "retried":
            attempts[record.run] = model, attempt + 1, record.time
        elif outcome == "interrupted":
            if usage is None:  # in the pause before this attempt, which was never made
                continue
            usage = None  # nobody knows what it had used
        line = {
            "time": record.time.isoformat(),
            "game_id": game,
            "decision_id": record.cause,
            "model": model,
            "attempt": attempt,
            "outcome": outcome,
            "error": getattr(event, "error", None),
            "tokens": usage and {"input": usage.input_tokens, "output": usage.output_tokens},
            "cost_usd": usage and usage.cost,
            "latency_ms": round(1000 * (record.time - began).total_seconds(), 1),
        }
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            with file.open("a", encoding="ascii") as lines:
                lines.write(json.dumps(line) + "\n")
        except OSError as error:
            complain(f"a model call is in the log, but not in its file: {error}")


def _outcome(event: ModelReplied | ModelFailed | ModelRetried) -> str:
    if isinstance(event, ModelFailed) and not event.passed_on:
        return "interrupted" if event.interrupted else "failed"
    return "ok" if isinstance(event, ModelReplied) else "retried"
