"""A model that gives a recorded team's replies to a new run of the arc."""

from collections.abc import Awaitable, Callable
from pathlib import Path

from ampere.bus.encoding.codec import Codec
from ampere.bus.events import builtin
from ampere.errors import ModelError
from ampere.journal.recording import Recording
from ampere.limits import Limits
from ampere.relay.model import ModelReply, ModelRequest, OnText
from ampere.runtime.history.export import read_export


class Cassette:
    """A reply is found by agent, task and call, so the order in which runs go does not matter."""

    name = "recorded"

    def __init__(self, path: Path, load: Callable[[str], Awaitable[Recording]]) -> None:
        codec = Codec((), Limits())
        self._load = load
        self._replies: dict[tuple[str, str, int], builtin.ModelReplied] = {}
        self.missed: list[str] = []
        for run in read_export(path, codec).team(codec.read_stream):
            for entry in run.entries.values():
                if entry.end and isinstance(reply := entry.end.event, builtin.ModelReplied):
                    step = entry.start.expect(builtin.ModelCalled).step
                    self._replies[run.started.agent or "", _task_of(run), step] = reply

    async def complete(self, request: ModelRequest, on_text: OnText | None) -> ModelReply:
        task = _task_of(await self._load(request.run))
        if (reply := self._replies.get((request.agent, task, request.step))) is None:
            self.missed.append(f"reply {request.step} of {request.agent} to task {task}")
            raise ModelError(f"the recording has no {self.missed[-1]}; record it again")
        used = reply.usage
        return ModelReply(
            reply.message, used.input_tokens, used.output_tokens, used.cost, reply.finish
        )


def _task_of(run: Recording) -> str:
    """For an event that is not an arc's own, what it says stands in for a task."""
    data = run.trigger.data or {}
    return str(data["task"] if run.trigger.type.startswith("arc.") and "task" in data else data)
