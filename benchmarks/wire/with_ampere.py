"""Ampere's default path, storing everything in SQLite. A last argument sends it through litellm."""

import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from ampere import Runtime, Text
from ampere.plugins import NativeAction
from benchmarks.contenders.ampere_default import Asked, Looker
from benchmarks.wire.trial import KEY, RunOne, Trial, measure
from benchmarks.workload import PROMPT


@asynccontextmanager
async def contender(trial: Trial) -> AsyncIterator[RunOne]:
    agent, model = Looker(trial.workload), f"{trial.provider}/{trial.model}"
    agent.settings = {"api_base": trial.url, "api_key": KEY, "use_litellm": "litellm" in sys.argv}
    grants = {agent.name: [NativeAction("look_up")]}
    async with Runtime(
        trial.folder / "a.db", agents=[agent], model=model, grants=grants
    ) as runtime:

        async def run_one() -> tuple[object, str]:
            if not trial.streamed:
                return (await runtime.run(Asked(text=PROMPT))).output, ""
            items = [item async for item in runtime.stream(Asked(text=PROMPT))]
            return items[-1].output, "".join(it.text for it in items if isinstance(it, Text))

        yield run_one


if __name__ == "__main__":
    measure(contender)
