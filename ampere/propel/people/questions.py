"""Journalled questions. A run is suspended until its question is answered, and then resumed."""

import itertools
from datetime import timedelta

from pydantic_core import from_json

from ampere.bus.events import builtin
from ampere.journal.call_ids import derive_id
from ampere.journal.compare import diff
from ampere.journal.halts import Suspended
from ampere.journal.journal import Journal
from ampere.propel.people.fields import SecretField
from ampere.propel.people.surfaces import SURFACES, Answer, Form, Surface
from ampere.propel.people.vault import Vault
from ampere.propel.running_tools import RunningTools

_STATUSES: dict[type, str] = {
    builtin.QuestionAnswered: "answered",
    builtin.QuestionDismissed: "dismissed",
    builtin.QuestionSuperseded: "superseded",
    builtin.QuestionTimedOut: "timed_out",
}


class QuestionAsker:
    def __init__(self, journal: Journal, vault: Vault, running_tools: RunningTools) -> None:
        self._journal = journal
        self._vault = vault
        self._running_tools = running_tools

    def ask(self, surface: Surface, timeout: float | None) -> Answer:
        """A question of the agent's own. Its answer holds only for exactly what was shown."""
        with self._journal.call() as call:
            if entry := self._journal.find(call, builtin.QuestionAsked):
                shown = entry.start.expect(builtin.QuestionAsked).surface
                today = from_json(self._journal.codec.keys.hide_bytes(SURFACES.dump_json(surface)))
                if shown != today:
                    self._journal.diverge(call, "the question differs", diff(shown, today))
            return self.ask_at(call, surface, timeout)

    def ask_at(
        self,
        call: str,
        surface: Surface,
        timeout: float | None = None,
        approval: builtin.ToolApproval | None = None,
    ) -> Answer:
        entries = self._journal.recording.entries
        if call not in entries:
            self._append_start(call, surface, timeout, approval)
        if not entries[call].finished:
            self._close(call)
        end = entries[call].end
        assert end is not None
        closed = end.expect(builtin.QuestionClosed)
        assert closed.status != "abandoned"
        return Answer(closed.status, closed.value, closed.text or "", closed.by, closed.at)

    def _append_start(
        self,
        call: str,
        surface: Surface,
        timeout: float | None,
        approval: builtin.ToolApproval | None,
    ) -> None:
        self._running_tools.check_may_wait("a person", "; or give it approval=True")
        writer = self._journal.writer
        deadline = None if timeout is None else writer.bus.now() + timedelta(seconds=timeout)
        shown = SURFACES.dump_python(surface, mode="json")
        recording = self._journal.recording
        again = recording.was_discarded(call) or None
        cause = [f"{recording.started.stream}@{len(recording.own) + 1}"] if again else []
        asked = builtin.QuestionAsked(
            id=derive_id(recording.id, call, *cause),  # as `question_id` gives it
            run=recording.id,
            approval=approval,
            surface=shown,
            deadline=deadline,
            again=again,
        )
        writer.append(asked, call)

    def _close(self, call: str) -> None:
        recording, writer = self._journal.recording, self._journal.writer
        verdict = recording.verdict_on(call)
        if verdict is None:
            raise Suspended(self._surface_at(call).title)
        status = _STATUSES[type(verdict.event)]
        closed = {**dict(verdict.event), "status": status, "at": verdict.time}
        writer.append(builtin.QuestionClosed.model_validate(closed), call)

    def reveal(self, handle: str, call: str) -> str:
        """The secret behind a handle. If only another process had it, ask for it again."""
        run = self._journal.recording.id
        title, field = self._origin_of(handle)
        attempts = itertools.count(1)
        while (value := self._vault.resolve(run, handle)) is None:
            again = Form(title, [field], "This secret is not available here. Enter it again.")
            answer = self.ask_at(f"{call}{next(attempts)}", again)
            if not answer or not answer.value[field.name]:
                raise ValueError(f"the secret {field.name} was not given")
            handle = answer.value[field.name]
        return value

    def _origin_of(self, handle: str) -> tuple[str, SecretField]:
        """Only a handle that a person gave this run resolves, so a model cannot make one up."""
        for call, entry in self._journal.recording.entries.items():
            closed = entry.end.event if entry.end else None
            if isinstance(closed, builtin.QuestionClosed) and isinstance(closed.value, dict):
                form = self._surface_at(call)
                for field in form.fields if isinstance(form, Form) else ():
                    if isinstance(field, SecretField) and closed.value[field.name] == handle:
                        return form.title, field
        raise ValueError("a secret must be given as the handle that a form returned")

    def _surface_at(self, call: str) -> Surface:
        asked = self._journal.recording.entries[call].start.expect(builtin.QuestionAsked)
        return SURFACES.validate_python(asked.surface)
