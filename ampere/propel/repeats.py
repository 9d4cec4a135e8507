"""Notices a call that a run has made before, and asks a person before an effect is repeated.

A model may repeat itself. And a retry from an earlier call discards calls that did take effect.
"""

from contextlib import suppress
from functools import lru_cache
from json import dumps, loads
from typing import Any

from ampere.bus.encoding.plain import brief
from ampere.bus.events import builtin
from ampere.bus.events.base import Builtin, Event
from ampere.bus.events.builtin import ToolCalled, ToolFinished
from ampere.journal.call_ids import encloses
from ampere.journal.journal import Journal, content_of
from ampere.journal.recording import Entry
from ampere.plugins.tools.tool import Tool
from ampere.propel.people.approvals import EDITED
from ampere.propel.people.fields import Option
from ampere.propel.people.questions import QuestionAsker
from ampere.propel.people.surfaces import Choice, Confirmation
from ampere.propel.running_tools import RunningTools

_REMIND_AT = 3
_SHOWN = 2000
_IF_UNKNOWN = (
    Option("retry", "It did not take effect: run it again"),
    Option("supply", "It took effect: give its result", needs_text=True),
    Option("fail", "Fail the run"),
)


class RepeatGuard:
    def __init__(self, journal: Journal, questions: QuestionAsker, running: RunningTools) -> None:
        self._journal = journal
        self._recording = journal.recording
        self._questions = questions
        self._running = running
        # Each of the model's calls: the latest like it, and how many in a row ended as that did.
        self._latest: dict[object, tuple[Entry, int]] = {}
        self._uncertain: set[str] = set()  # the tools with which one of them may have acted

    # A model that repeats itself

    def note(self, entry: Entry) -> None:
        """Call with each finished tool call, whether it was made or served."""
        if _start(entry).request is not None:
            self._latest[_identity(_start(entry))] = entry, self._times(entry, _ending(entry))
            if _is_uncertain(entry):
                self._uncertain.add(_start(entry).name)

    def reminder(self, entry: Entry, ending: ToolFinished) -> str | None:
        if _start(entry).request is None or (times := self._times(entry, ending)) < _REMIND_AT:
            return None
        if not self._journal.patched("ampere.repeats"):
            return None
        return (
            f"Note: you have now made this same call {times} times, with the same result. "
            "Do not repeat it unless you expect a change. Try something else, or give your answer."
        )

    def _times(self, entry: Entry, ending: ToolFinished) -> int:
        if (latest := self._latest.get(_identity(_start(entry)))) is None:
            return 1
        before = _ending(latest[0])
        is_same = (before.status, before.result) == (ending.status, ending.result)
        return latest[1] + 1 if is_same and before.attachments == ending.attachments else 1

    # Tools

    @property
    def has_candidates(self) -> bool:
        """Whether there is any call that a new one could repeat. Most runs have none."""
        return bool(self._recording.retries or self._uncertain)

    def relate(self, call: str, start: ToolCalled, tool: Tool) -> dict[str, Any]:
        """The `repeats` and `key` of a call that is about to start."""
        timed_out = self._timed_out(start, tool)
        earlier = timed_out or self._discarded_like(call, start)
        # A service would take a new call under an old key for the old call.
        key = f"{call}:{self._recording.retries}" if self._recording.was_discarded(call) else None
        if earlier is None:
            return {"key": key}
        is_anew = _ending(earlier).status == "ok" and not tool.policy.repeatable
        if timed_out or (_is_same(earlier, call, start) and not is_anew):
            key = key_of(earlier)
        return {"repeats": earlier.start.id, "key": key}

    def _timed_out(self, start: ToolCalled, tool: Tool) -> Entry | None:
        """The model's last call with these arguments, if nobody knows what became of it."""
        if start.request is None or start.name not in self._uncertain:
            return None
        calls = (entry for entry, _ in self._latest.values() if _start(entry).name == start.name)
        wanted = _validated(start, tool)
        same = [entry for entry in calls if _validated(_start(entry), tool) == wanted]
        last = max(same, key=lambda entry: entry.start.time, default=None)
        return last if last and _is_uncertain(last) else None

    def _discarded_like(self, call: str, start: ToolCalled) -> Entry | None:
        """The very same call, or else any effect of that tool which is not yet accounted for."""
        alike = [e for e in _tool_calls(self._recording.discarded) if _is_alike(e, call, start)]
        if not alike:
            return None
        made = [e for e in _tool_calls([*self._recording.entries.values()]) if _start(e).repeats]
        left = [
            entry
            for entry in alike
            if (entry.dispatches or entry.may_have_acted)
            and not any(
                _start(e).repeats == entry.start.id and _is_same(entry, e.start.call, _start(e))
                for e in made
            )
        ]

        def likeness(entry: Entry) -> tuple[bool, ...]:
            is_captured_alike = _start(entry).captured == start.captured
            return self._may_have_acted(entry), is_captured_alike, entry.start.call == call

        if same := [entry for entry in reversed(left) if _is_same(entry, call, start)]:
            return max(same, key=likeness)
        return next((entry for entry in left if self._may_have_acted(entry)), None)

    def _may_have_acted(self, entry: Entry) -> bool:
        call = entry.start.call or ""
        inner = (e for e in self._recording.discarded if encloses(call, e.start.call or ""))
        return entry.may_have_acted or any(
            each.may_have_acted or each.start.is_a(builtin.TimerSet) or not each.start.is_a(Builtin)
            for each in inner
        )

    def must_decide(self, call: str, repeats: str | None, tool: Tool) -> bool:
        if entry := self._recording.entries.get(call):
            repeats = _start(entry).repeats
        if repeats is None or _question(call) in self._recording.entries:
            return repeats is not None
        if tool.policy.repeatable or self.is_covered:
            return False
        return self._may_have_acted(self._started_by(repeats))

    def decide(self, call: str) -> ToolFinished | None:
        """What stands for the result of a call that would be a repeat; `None` to run it."""
        start = _start(self._recording.entries[call])
        earlier = self._started_by(start.repeats)
        before, ending = _as_run(earlier), _ending(earlier)
        if ending.status != "ok":
            how = "may have taken effect earlier"
            return self.ask_outcome(_question(call), start.name, before.arguments, how)
        details = (
            f"Before this run was retried, it ran {_shown(before)} at {earlier.start.call}, which "
            f"gave: {brief(ending.result, _SHOWN)}\nNow it would run {_shown(start)} at {call}."
        )
        surface = Confirmation(f"Run {start.name} again?", details, "warning")
        if not earlier.is_about_failure and self._questions.ask_at(_question(call), surface):
            return None
        if _is_same(earlier, call, start) or before.name != start.name:
            return without_reminder(ending).model_copy(update={"supplied": True})
        why = f"{start.name} was not run: {_shown(before)} had run already, and a person said no"
        return ToolFinished(status="denied", result=why)

    def ask_outcome(
        self, question: str, name: str, arguments: str, how: str
    ) -> ToolFinished | None:
        """What a person says became of a call whose outcome is unknown; `None` to run it."""
        surface = Choice(f"Outcome unknown: {name} {how}", _IF_UNKNOWN, arguments)
        answer = self._questions.ask_at(question, surface)
        if answer.value == "retry":
            return None
        if answer.value == "supply":
            return ToolFinished(status="ok", result=answer.text, supplied=True)
        return ToolFinished(status="unknown", result=f"{name} {how} and its outcome is unknown")

    def _started_by(self, event_id: str | None) -> Entry:
        known = *self._recording.discarded, *self._recording.entries.values()
        return next(entry for entry in known if entry.start.id == event_id)

    # Events and requests to agents

    def may_publish(self, call: str, event: Event) -> bool:
        entries, kind = self._recording.entries, event.__wire_name__
        if _question(call) not in entries:
            earlier = [
                e for e in self._recording.discarded if e.start.type == kind and not e.start.to
            ]
            if call in entries or not earlier:
                return True
            content = self._journal.content_of(event)
            if any(e.is_about_failure and content_of(e.start) == content for e in earlier):
                return False
            if self._journal.replaying or all(entry.is_about_failure for entry in earlier):
                return True
        return self.confirm(call, f"Publish {kind} again?", event, "goes on without it")

    def earlier_request(self, call: str, agent: str, event: Event) -> tuple[Entry, bool] | None:
        """A discarded request to this agent, and whether it is this very one."""
        asks = [e for e in self._recording.discarded if e.start.is_a(builtin.AgentAsked)]
        asks = [ask for ask in reversed(asks) if _asked(ask).agent == agent]
        if not asks:
            return None
        taken = {_asked(ask).run for ask in self._recording.asks}
        asks = [ask for ask in asks if _asked(ask).run not in taken]
        for ask in asks:
            if content_of(self._recording.request_of(ask)) == self._journal.content_of(event):
                return ask, True
        asks = [ask for ask in asks if not ask.is_about_failure]
        for ask in asks:  # its event may hold a fresh id
            if (ask.start.call, _asked(ask).trigger) == (call, event.__wire_name__):
                return ask, True
        return (asks[0], False) if asks else None

    def confirm(self, call: str, title: str, event: Event, if_not: str) -> bool:
        if self.is_covered:
            return True
        shown = brief((self._journal.content_of(event)[1] or b"").decode(), _SHOWN)
        details = f"This run did so before it was retried. If you say no, it {if_not}.\n{shown}"
        return bool(
            self._questions.ask_at(_question(call), Confirmation(title, details, "warning"))
        )

    @property
    def is_covered(self) -> bool:
        """Inside a tool that is not repeatable, and was let run with all that it does."""
        outer = self._running.current
        return outer is not None and not outer.tool.policy.repeatable


def without_reminder(ending: ToolFinished) -> ToolFinished:
    """For a result that is served again, since the new call gets a reminder of its own."""
    note = "".join((ending.note or "").partition(EDITED)[1:]) or None
    return ending.model_copy(update={"note": note})


def key_of(entry: Entry) -> str:
    """The part of a tool call's idempotency key that follows its run's id."""
    return _start(entry).key or entry.start.call or ""


def _question(call: str) -> str:
    return f"{call}.again"


def _tool_calls(entries: list[Entry]) -> list[Entry]:
    return [entry for entry in entries if entry.start.is_a(ToolCalled)]


def _start(entry: Entry) -> ToolCalled:
    return entry.start.expect(ToolCalled)


def _as_run(entry: Entry) -> ToolCalled:
    """With the arguments as an approver changed them."""
    edits = [note.data for note in entry.notes if "arguments" in (note.data or {})]
    return _start(entry).model_copy(update=edits[-1]) if edits else _start(entry)


def _ending(entry: Entry) -> ToolFinished:
    assert entry.end is not None
    return entry.end.expect(ToolFinished)


def _asked(entry: Entry) -> builtin.AgentAsked:
    return entry.start.expect(builtin.AgentAsked)


def _shown(start: ToolCalled) -> str:
    return start.name if start.arguments == "{}" else f"{start.name} with {start.arguments}"


def _is_uncertain(entry: Entry) -> bool:
    return _ending(entry).status != "ok" and entry.may_have_acted


def _is_alike(earlier: Entry, call: str, start: ToolCalled) -> bool:
    """A call of the same tool, or a step that seems only to have been renamed."""
    before = _start(earlier)
    if earlier.is_about_failure:  # what Learn does about another outcome is no repeat
        return (_identity(before), before.captured) == (_identity(start), start.captured)
    is_renamed = start.bound is not None and (earlier.start.call, before.bound) == (
        call,
        start.bound,
    )
    return before.name == start.name or is_renamed


def _is_same(earlier: Entry, call: str | None, start: ToolCalled) -> bool:
    """Two steps may differ only in what they captured, which may also change by itself."""
    before = _start(earlier)
    is_in_place = before.captured == start.captured or earlier.start.call == call
    return is_in_place and _identity(before) == _identity(start)


def _validated(start: ToolCalled, tool: Tool) -> object:
    """With its defaults filled in, and its numbers of one type."""
    with suppress(Exception):
        return tool.as_json(tool.validate(start.arguments))
    return _identity(start)


def _identity(start: ToolCalled) -> tuple[str, str, str | None]:
    return start.name, _canonical(start.arguments), start.bound


@lru_cache(16)
def _canonical(arguments: str) -> str:
    """The same however the model spaced and ordered them."""
    with suppress(ValueError, RecursionError):
        return dumps(loads(arguments), sort_keys=True)
    return arguments
