"""Runs today's code against a record, with no model, tool, network or write."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any, NoReturn, cast

from ampere.bus.encoding.codec import Codec
from ampere.errors import DivergenceError, UsageError
from ampere.journal.call_ids import OUTPUT
from ampere.journal.halts import Diverged, Stopped
from ampere.journal.journal import Journal
from ampere.journal.recording import EFFECTS, Recording
from ampere.limits import Limits
from ampere.propel.agent import Agent
from ampere.propel.cycle import Cycle, as_event
from ampere.propel.services import RunServices
from ampere.propel.spec import AgentSpec
from ampere.runtime.history.export import read_export
from ampere.runtime.options import codec_for


@dataclass(frozen=True)
class Replay:
    """The code matched the record. `whole` is false if the record stops before the run's end.

    `runs` and `calls` count the asked runs too, where their agents were given.
    """

    run: str
    calls: int
    whole: bool
    output: Any
    runs: int = 1


class _Unreachable:
    def __getattr__(self, name: str) -> NoReturn:
        raise AssertionError("a replay must make no real call")


def no_services(limits: Limits, deps: object) -> RunServices:
    return RunServices(limits, deps, *[cast(Any, _Unreachable())] * 6)


async def replay_file(
    path: str | PathLike[str], agents: Sequence[Agent[Any, Any]], deps: object, limits: Limits
) -> Replay:
    specs = [AgentSpec(agent) for agent in agents]
    codec = codec_for(specs, limits)
    return await replay(read_export(path, codec), specs, codec, deps)


async def replay(
    recording: Recording, specs: Sequence[AgentSpec], codec: Codec, deps: object
) -> Replay:
    """Raises `DivergenceError` at the first difference."""
    named = {spec.name: spec for spec in specs}
    if (name := recording.started.agent) not in named:
        raise UsageError(f"run {recording.id} belongs to {name}, and no such agent was given")
    replays = []
    for run in await asyncio.to_thread(list, recording.team(codec.read_stream)):
        try:
            if spec := named.get(run.started.agent or ""):
                replays.append(await _replay_one(run, spec, codec, deps))
        except DivergenceError as error:
            where = f"in run {run.id} of {run.started.agent}, " * (run is not recording)
            raise DivergenceError(f"{where}{error}", error.call, error.diff) from None
    return replace(replays[0], calls=sum(each.calls for each in replays), runs=len(replays))


async def _replay_one(recording: Recording, spec: AgentSpec, codec: Codec, deps: object) -> Replay:
    recording.check_whole()
    if recording.joined:  # it ran no code of its own
        return Replay(recording.id, 0, True, None)
    journal = Journal(recording, codec, None, exact=True)
    cycle = Cycle(spec, journal, no_services(codec.limits, deps))
    calls = sum(
        entry.finished and entry.start.is_a(EFFECTS) for entry in recording.entries.values()
    )
    try:
        outcome = await asyncio.create_task(cycle.run())
        _expect_same_output(journal, outcome.output)
    except Diverged as halt:
        raise halt.error from None
    except Stopped:
        return Replay(recording.id, calls, False, None)
    return Replay(recording.id, calls, True, outcome.output)


def _expect_same_output(journal: Journal, output: Any) -> None:
    recorded, today = journal.recording.entries.get(OUTPUT), as_event(output)
    if recorded and today:
        journal.append_once(today, OUTPUT)
    elif recorded or (today and journal.recording.ended):
        what = "only the record has an output" if recorded else "the record has no output"
        raise DivergenceError(f"at {OUTPUT}, {what}", OUTPUT)
