"""One model call's request, as it is cut for each model that the relay tries."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from ampere.bus.events.builtin import Setup
from ampere.bus.events.messages import Message
from ampere.bus.events.trims import Trim
from ampere.propel.loop.compaction import Compactor
from ampere.relay import trimming
from ampere.relay.model import ModelRequest
from ampere.relay.prompts import Prompt
from ampere.relay.trimming import Fitter


class CompactingFitter(Fitter):
    """`with_rereader` is the setup to use once something is left out, if a tool may be offered."""

    def __init__(
        self,
        request: ModelRequest,
        prompt: Prompt,
        compactor: Compactor,
        with_rereader: Callable[[], Setup] | None,
        unhooked: Sequence[Message],
    ) -> None:
        super().__init__(request)
        self.setup: Setup | None = None  # if it is not the call's own
        self._prompt = prompt
        self._compactor = compactor
        self._with_rereader = with_rereader
        self._unhooked = unhooked  # the messages before `around_model` reworded any
        self._trims: dict[str, Trim] = {}

    async def fit(self, model: str, room: int | None) -> tuple[ModelRequest, Trim | None]:
        compactor, prompt, messages = self._compactor, self._prompt, self.request.messages
        trim = self._trims.get(model) or compactor.earlier_trim(prompt, model)
        was_compacted = compactor.continues_compacted(self._unhooked)
        request = self._cut(trim, trim or was_compacted)
        if room and trimming.estimate(request) > room:
            left = room - trimming.estimate(replace(self._cut(None, True), messages=()))
            layout = compactor.layout(self._unhooked)
            new = await compactor.compact(prompt.call, messages, left, trim, layout)
            if new.apply(messages) != list(request.messages):
                trim = self._trims[model] = new
            request = self._cut(trim, trim or was_compacted)
        return request, trim

    def simplify(self) -> bool:
        """The agent may have no tools because its model takes none."""
        if self.setup is None or self.request.tools:
            return False
        self._with_rereader = None
        return True

    def _cut(self, trim: Trim | None, is_incomplete: object) -> ModelRequest:
        request = self.request
        self.setup = self._with_rereader() if is_incomplete and self._with_rereader else None
        if self.setup:
            request = replace(request, tools=self.setup.tools)
        return replace(request, messages=trim.apply(request.messages)) if trim else request
