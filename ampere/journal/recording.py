"""What the log holds of one run, arranged by call."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from pydantic_core import to_json

from ampere.bus.encoding.record import CONTROL, RUN, Record
from ampere.bus.encoding.registry import Registry
from ampere.bus.events import builtin
from ampere.bus.events.messages import Message, Usage, with_text_files
from ampere.bus.storage.log import Log
from ampere.errors import NotFoundError, UsageError
from ampere.journal.call_ids import (
    OUTPUT,
    PHASES,
    REQUEST,
    SUMMARY,
    Phase,
    encloses,
    is_independent,
    phase_of,
    run_id_for,
)
from ampere.journal.conversation import Conversation

# Ampere's own patches, each with the edition that brought it. `propel/editions.py` says more.
EDITIONS = {
    "ampere.output": 2,
    "ampere.partial_tools": 2,
    "ampere.repeats": 2,
    "ampere.superseded": 2,
    "ampere.context": 3,
    "ampere.failures": 4,
}
EDITION = max(EDITIONS.values())  # that new runs record
OUTCOME = "learn.1"  # the call that records how a run went

EFFECTS = (builtin.ModelCalled, builtin.ToolCalled, builtin.QuestionAsked, builtin.AgentAsked)
STARTS, ENDS, _NOTES = (
    frozenset(Registry().names(kind))
    for kind in (builtin.CallStarted, builtin.CallEnded, builtin.CallNote)
)
# The stored wording of errors after which a tool may have taken effect. Each client has its own
# class for a request that was sent and never answered.
_UNCERTAIN = re.compile(
    r"\w*Timeout\w*\b|\S+ ran, but its result cannot be kept|.*, and may still have taken effect$"
)


@dataclass(slots=True)
class Entry:
    """One call. An instant one, such as reading the time, is its own end."""

    start: Record
    end: Record | None
    notes: list[Record]
    is_about_failure: bool = False  # Learn made it, for a failure that has since been retried
    _conversation: Conversation | None = None

    @property
    def conversation(self) -> Conversation | None:
        """The turns that this call recalled. The first time, it reads the log."""
        event = self.start.event if self.start.is_a(builtin.HistoryRecalled) else None
        if self._conversation is None and getattr(event, "turns", None) is not None:
            self._conversation = Conversation.recalled_by(self.start)
        return self._conversation

    @conversation.setter
    def conversation(self, read: Conversation) -> None:
        self._conversation = read

    @property
    def finished(self) -> bool:
        """Whether there is a result to serve."""
        if self.end is None:
            return False
        return self.end is self.start or not self.end.expect(builtin.CallEnded).cut_short

    @property
    def dispatches(self) -> int:
        """How often a tool may have begun to run."""
        again = sum(note.is_a(builtin.ToolDispatched) for note in self.notes)
        return again + (not self.start.expect(builtin.ToolCalled).held)

    @property
    def may_have_acted(self) -> bool:
        """Whether this is a tool call that succeeded, or whose outcome nobody knows."""
        if not self.start.is_a(builtin.ToolCalled):
            return False
        if self.end is None or not self.finished:
            return self.dispatches > 0
        ending = self.end.expect(builtin.ToolFinished)
        if ending.status == "error":
            return bool(_UNCERTAIN.match(str(ending.result)))
        return ending.status in ("ok", "unknown")

    @property
    def messages(self) -> Sequence[Message]:
        """What this call added to the conversation."""
        match self.end.event if self.end else None:
            case builtin.ModelReplied(message=message):
                return (message,)
            case builtin.HistoryRecalled(messages=messages):
                return self.conversation.messages if self.conversation else messages
            case builtin.MessagesJoined(messages=messages):
                return messages
            case builtin.HookReturned(message=Message() as message):
                return (message,)
            case (builtin.ToolFinished() as end) | builtin.HookReturned(
                result=builtin.ToolFinished() as end
            ):
                text = end.result if isinstance(end.result, str) else to_json(end.result).decode()
                text = text if end.status == "ok" else f"Error: {text}"
                text += f"\n\n{end.note}" if end.note else ""
                request = getattr(self.start.event, "request", None)
                return (Message("tool", text, end.attachments, answers=request),)
        return ()


class Recording:
    def __init__(
        self,
        trigger: Record,
        own: Sequence[Record],
        inherited: Sequence[Record] = (),
        controls: Sequence[Record] = (),
    ) -> None:
        self.trigger = trigger
        self.started = own[0]
        self.id = self.started.stream.removeprefix(RUN)
        self.inherited = inherited
        self.controls = controls
        self.own: list[Record] = []
        self.entries: dict[str, Entry] = {}
        self.given_up: set[str] = set()
        self.discarded: list[Entry] = []  # by retries, oldest first
        self.retries = 0
        self._discarded_at: dict[str | None, int] = {}  # the sequence number of the last such retry
        self._steps: set[str] = set()
        for record in inherited:
            self._index(record)
        for record in own:
            self.add(record)

    @classmethod
    def load(cls, log: Log, run_id: str, through: int = 2**31 - 1) -> "Recording":
        own = log.stream(RUN + run_id, last=through)
        if not own or own[0].seq != 1:  # a pruned run may have left its turn and its lessons
            raise NotFoundError(f"there is no run {run_id!r}")
        trigger = log.get(own[0].cause or "") or replace(
            own[0], payload=None, _event=None, damaged=True
        )
        inherited: list[Record] = []
        if own[0].fork and own[0].payload and (origin := own[0].expect(builtin.RunStarted).origin):
            inherited = cls.load(log, origin.run, origin.through).before(origin.at)
        return cls(trigger, own, inherited, log.stream(CONTROL + run_id))

    @property
    def edition(self) -> int:
        return self.started.expect(builtin.RunStarted).edition

    @cached_property
    def is_sparse(self) -> bool:
        """Then a phase after Perceive is on record only if it made a call or failed."""
        return bool(getattr(self.started.event, "sparse", None))

    def has_left(self, phase: Phase) -> bool:
        if entry := self.entries.get(phase):
            return entry.finished
        later = (*PHASES, OUTPUT)[PHASES.index(phase) + 1 :] if self.is_sparse else ()
        return bool(later) and (
            any(name in self.entries for name in later) or self.own[-1].is_a(builtin.RunCompleted)
        )

    @property
    def is_incomplete(self) -> bool:
        """Whether the last word before Learn was a model's reply that had been cut off."""
        for record in reversed(self.current):
            if record.phase != "learn":
                if record.is_a(builtin.ModelCalled):
                    break
                if record.is_a(builtin.ModelReplied) and (record.data or {})["finish"] == "length":
                    return True
        return False

    @property
    def resumes(self) -> int:
        """A queued run is claimed when its turn comes, which is no resumption."""
        begun = next((record.seq for record in self.own if record.call), len(self.own))
        return sum(record.is_a(builtin.RunResumed) for record in self.own[begun:])

    @property
    def askers(self) -> Mapping[str, str]:
        """The agents that wait for this run, outermost first, each with its run."""
        return {} if self.started.fork else self.trigger.askers or {}

    @property
    def asks(self) -> list[Entry]:
        """Its requests to other agents, but for erased ones."""
        name = builtin.AgentAsked.__wire_name__
        return [e for e in self.entries.values() if e.start.type == name and e.start.payload]

    def team(self, read: Callable[[str], list[Record]]) -> Iterator["Recording"]:
        """This run, those that it asked, and so on down. `read` gives a stream by its name."""
        yield self
        for ask in self.asks:
            if own := read(RUN + ask.start.expect(builtin.AgentAsked).run):
                yield from Recording(self.request_of(ask), own).team(read)

    def request_of(self, ask: Entry) -> Record:
        """The event that started an asked run. After a retry it may be a discarded call's."""
        entry = self.entries.get(f"{ask.start.call}{REQUEST}")
        if entry and entry.start.seq == ask.start.seq - 1:
            return entry.start
        run = ask.start.expect(builtin.AgentAsked).run
        return next(r for r in self.records if r.to and run_id_for(r.to, r.id) == run)

    @property
    def damage(self) -> str | None:
        """What is wrong with its record, if anything."""
        for record in (self.trigger, *self.records, *self.controls):
            if record.damaged:
                return f"event {record.position} of the log is damaged"
        return "one of its events is missing" if self.own[-1].seq != len(self.own) else None

    def check_whole(self) -> None:
        """Call before running code against the record."""
        if self.damage:
            raise UsageError(f"run {self.id} cannot be run again: {self.damage}")
        if any(record.payload is None for record in (self.trigger, *self.records)):
            raise UsageError(f"run {self.id} cannot be run again: part of it has been erased")

    @property
    def steps(self) -> int:
        return len(self._steps)

    def reserve_step(self, call: str) -> int:
        """Count a model call from now, since it may wait its turn before it starts."""
        self._steps.add(call)
        return len(self._steps)

    def release_step(self, call: str) -> None:
        if call not in self.entries:
            self._steps.discard(call)

    @property
    def records(self) -> list[Record]:
        return [*self.inherited, *self.own]

    @property
    def current(self) -> list[Record]:
        """The records that no retry has discarded."""
        gone = self._discarded_at
        return [r for r in self.records if r.seq > gone.get(r.call, 0)]

    def was_discarded(self, call: str) -> bool:
        return call in self._discarded_at

    @property
    def ended(self) -> Record | None:
        return self.own[-1] if self.own[-1].is_a(builtin.RunEnded) else None

    @property
    def cancel_reason(self) -> str | None:
        requests = (r for r in self.controls if r.is_a(builtin.CancelRequested))
        return next(((r.data or {}).get("reason", "cancelled") for r in requests), None)

    def verdict_on(self, question: str) -> Record | None:
        """The answer or timeout that reached this question first."""
        about = question, verdict_cause(self.entries[question].start)
        return next((r for r in self.controls if (r.call, r.cause) == about), None)

    def add(self, record: Record) -> None:
        self.own.append(record)
        if record.type == builtin.RunRetried.__wire_name__:
            self._discard((record.data or {}).get("discarded", ()), record.seq)
        self._index(record)

    def _discard(self, calls: Sequence[str], seq: int) -> None:
        outcome = self.entries.get(OUTCOME)
        had_failed = outcome and not (outcome.start.data or {}).get("succeeded")
        self.retries += 1
        self._discarded_at |= dict.fromkeys(calls, seq)
        self.given_up.difference_update(calls)
        self._steps.difference_update(calls)
        for call in calls:
            if entry := self.entries.pop(call, None):
                entry.is_about_failure = bool(had_failed) and phase_of(call) == "learn"
                self.discarded.append(entry)

    def _index(self, record: Record) -> None:
        if record.call is None:
            return
        entry = self.entries.get(record.call)
        if record.type in STARTS:
            self.entries[record.call] = Entry(record, None, [])
            if record.type == builtin.ModelCalled.__wire_name__ and SUMMARY not in record.call:
                self._steps.add(record.call)
        elif entry and record.type in ENDS:
            entry.end = record
            if record.type == builtin.HookReturned.__wire_name__ and _is_own_reply(record):
                self._steps.add(record.call)  # or a hook that asks for tools could go on for ever
        elif record.type == builtin.CallGivenUp.__wire_name__:
            self.given_up.add(record.call)
        elif record.type in _NOTES:
            if entry:
                entry.notes.append(record)
        else:
            self.entries[record.call] = Entry(record, record, [])

    @property
    def joined(self) -> str | None:
        """The run that took this one's message, once this one has ended."""
        return (self.own[-1].data or {}).get("joined") if self.ended else None

    def before(self, at: str) -> list[Record]:
        """The records that a fork at the call `at` shares with this run."""
        hidden = self.calls_inside(c for c, e in self.entries.items() if not e.finished)
        settled = self.given_up.union(call for call, e in self.entries.items() if e.finished)
        shared = {call for call in settled - hidden if is_independent(call, at)}
        return [
            record
            for record in self.current
            if record.call in shared
            or (
                record.call in self.entries
                and encloses(record.call, at)
                and record is self.entries[record.call].start
            )
        ]

    def branch_points(self) -> list[str]:
        """The phases and calls that a fork or a retry may start from."""
        inner = self.calls_inside(self.entries)
        calls = [call for call in self.entries if call in PHASES or "." in call]
        waits = (r.data or {} for r in self.own if r.is_a(builtin.RunWaiting))
        stalls = [wait["diverged_at"] for wait in waits if "diverged_at" in wait]
        return [*(call for call in calls if call not in inner), *stalls]

    def effects(self) -> list[str]:
        """Those of them that reach outside the run."""
        points = dict.fromkeys(self.branch_points())
        return [c for c in points if c in self.entries and self.entries[c].start.is_a(EFFECTS)]

    def checked_point(self, at: str, verb: str) -> str:
        if at in self.branch_points():
            return at
        effects = self.effects()
        shown = ", ".join(effects[:12]) + ", …" * (len(effects) > 12)
        raise UsageError(
            f"run {self.id} cannot be {verb} at {at!r}; name a phase or a call: {shown}"
        )

    def calls_inside(self, calls: Iterable[str]) -> set[str]:
        """The calls made within any of these tool, model or agent calls."""
        opaque = (builtin.ToolCalled, builtin.ModelCalled, builtin.AgentAsked)
        outer = tuple(f"{call}." for call in calls if self.entries[call].start.is_a(opaque))
        return {call for call in self.entries if call.startswith(outer)}

    def prompt(self, call: str, *, trimmed: bool = True) -> tuple[builtin.Setup, list[Message]]:
        """The exact request of a model call, put together from the calls it builds on."""
        if call not in self.entries or not self.entries[call].start.is_a(builtin.ModelCalled):
            raise UsageError(f"{call} is not a model call of run {self.id}")
        chain = [self.entries[call].start.expect(builtin.ModelCalled)]
        while base := chain[-1].base:
            chain.append(self.entries[base].start.expect(builtin.ModelCalled))
        messages: list[Message] = []
        for called in reversed(chain):
            messages[called.kept :] = [m for item in called.added for m in self._messages_in(item)]
        if trimmed:
            messages = list(map(with_text_files, messages))
            messages = chain[0].trim.apply(messages) if chain[0].trim else messages
        setup, field = next((it.setup, it.instructions_in) for it in chain if it.setup)
        return replace(setup, instructions=self._quoted(field)) if field else setup, messages

    def _messages_in(self, added: Any) -> Sequence[Message]:
        match added:
            case (call, start, *stop):
                return self.entries[call].messages[start : stop[0] if stop else start + 1]
            case builtin.Quote(before, field, None):
                return [Message("user", before + self._quoted(field))]
            case builtin.Quote(before, field, str(after), role):
                return [Message(role or "user", before + self._quoted(field).strip() + after)]
        assert isinstance(added, Message)
        return [added]

    def _quoted(self, field: str) -> str:
        return str((self.trigger.data or {}).get(field, "(erased)"))

    def reply_behind(self, call: str) -> builtin.ModelReplied:
        """The reply of a model call, or of the one that a hook passed on, if it did."""
        end = self.entries[call].end
        assert end is not None
        if not isinstance(hook := end.event, builtin.HookReturned):
            return end.expect(builtin.ModelReplied)
        if hook.source:
            return self.reply_behind(hook.source)
        return builtin.ModelReplied(message=Message("assistant"), usage=Usage(), finish="stop")

    def as_seen(self) -> dict[str, Entry]:
        """Its calls, but for those whose results a hook has replaced, or has yet to pass."""
        hooks = (
            (call, entry.end and entry.end.expect(builtin.HookReturned))
            for call, entry in self.entries.items()
            if entry.start.is_a(builtin.HookCalled)
        )
        hidden = tuple(f"{call}." for call, end in hooks if not (end and end.has_passed))
        return {call: e for call, e in self.entries.items() if not call.startswith(hidden)}

    def has_acted_in(self, outer: str) -> bool:
        """Whether a tool that was called inside this call may have taken effect."""
        return any(e.may_have_acted for call, e in self.entries.items() if encloses(outer, call))

    def earlier_turns(self) -> list[Record]:
        """Those of other runs, which its prompts refer to. It blocks."""
        recalled = filter(None, (entry.conversation for entry in self.entries.values()))
        return [turn for conversation in recalled for turn in conversation.records]


def _is_own_reply(returned: Record) -> bool:
    data = returned.data or {}
    return "message" in data and "source" not in data and SUMMARY not in (returned.call or "")


def verdict_cause(asked: Record) -> str | None:
    """Sets the answers to a question that is asked again apart from those to the earlier one."""
    return asked.id if (asked.data or {}).get("again") else None
