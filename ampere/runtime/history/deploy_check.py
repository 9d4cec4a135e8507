"""Finds the unfinished runs that some code would strand. It makes no call and writes no event."""

import asyncio
from collections.abc import Sequence

from ampere.bus.encoding.codec import Codec
from ampere.errors import AmpereError, describe
from ampere.journal.halts import Diverged, Stopped
from ampere.journal.journal import Journal
from ampere.journal.recording import Recording
from ampere.propel.cycle import Cycle
from ampere.propel.spec import AgentSpec
from ampere.runtime.history.replay import no_services


async def why_stranded(
    recording: Recording, specs: Sequence[AgentSpec], codec: Codec, deps: object
) -> str | None:
    """Unlike a replay, it lets pass what a resume does, such as a reworded prompt."""
    agent, trigger = recording.started.agent, recording.trigger
    spec = next((spec for spec in specs if spec.name == agent), None)
    if recording.ended or recording.cancel_reason:
        return None
    if spec is None:
        return f"there is no agent named {agent}"
    try:
        if not trigger.is_a(spec.triggers):
            return f"{agent} no longer takes its event, {trigger.type}"
        _ = trigger.event
        cycle = Cycle(spec, Journal(recording, codec, None), no_services(codec.limits, deps))
        await asyncio.create_task(cycle.run())
    except Diverged as halt:
        return str(halt.error)
    except AmpereError as error:
        return describe(error)
    except Stopped:
        pass
    return None
