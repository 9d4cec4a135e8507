"""Writes a superseded run into its conversation, so that the next run knows what it did."""

from contextlib import suppress

from ampere.bus.events import builtin
from ampere.bus.events.base import Builtin
from ampere.bus.events.messages import Message
from ampere.errors import AmpereError
from ampere.journal.call_ids import phase_of
from ampere.journal.recording import OUTCOME, Entry, Recording
from ampere.journal.writer import RunWriter
from ampere.memory.history import turn
from ampere.propel.editions import history_limit
from ampere.propel.loop.turns import within_limits
from ampere.propel.phases import Perception
from ampere.propel.spec import AgentSpec

_REPLYING = builtin.ModelCalled, builtin.HookCalled
_UNSURE = "Error: it was interrupted, and may still have taken effect"


def append_turn(writer: RunWriter, perception: Perception | None, spec: AgentSpec) -> None:
    """Every call must have been closed."""
    recording = writer.recording
    outcome = recording.entries.get(OUTCOME)
    if outcome and outcome.start.expect(builtin.OutcomeRecorded).succeeded:
        return  # Learn has added its turn
    if recording.started.isolated or not _was_admitted(recording, spec):
        return
    inner = recording.calls_inside(recording.entries)
    entries = [e for c, e in recording.entries.items() if c not in inner and phase_of(c) != "learn"]
    seen = recording.as_seen()
    with suppress(AmpereError):  # its trigger is erased or unreadable, and it must still end
        perception = perception or Perception.of(recording.trigger.event)
        asked = Message("user", perception.text, perception.attachments)
        summary = _summary([*recording.discarded, *entries])
        messages = turn(
            asked,
            _tool_use(recording, [e for e in entries if e.start.call in seen]),
            summary,
            history_limit(recording, spec.agent.max_history),
        )
        event = builtin.HistoryExtended(messages=messages, conversation=spec.conversation)
        writer.append(within_limits(event, writer.bus.codec.limits))


def _was_admitted(recording: Recording, spec: AgentSpec) -> bool:
    """Text that `check_input` has not passed must reach no prompt."""
    if "check_input" not in spec.overridden:
        return True
    entry = recording.entries.get("perceive.1")
    ending = entry.end.event if entry and entry.end else None
    return isinstance(ending, builtin.HookReturned) and ending.error is None


def _tool_use(recording: Recording, entries: list[Entry]) -> list[Message]:
    """Each reply that asked for tools, and a result for every one of them, as providers require."""
    messages: list[Message] = []
    slots: dict[str | None, int] = {}
    for entry in entries:
        start = entry.start.event
        if isinstance(start, builtin.HookCalled) and start.request in slots:
            if entry.messages:
                messages[slots[start.request]] = entry.messages[0]
            elif recording.has_acted_in(entry.start.call or ""):
                messages[slots[start.request]] = Message("tool", _UNSURE, answers=start.request)
        elif entry.start.is_a(_REPLYING) and entry.messages and entry.messages[0].calls:
            messages.append(reply := entry.messages[0])
            for request in reply.calls:
                slots[request.id] = len(messages)
                messages.append(Message("tool", "Error: it was not run", answers=request.id))
        elif isinstance(start, builtin.ToolCalled) and start.request in slots:
            if entry.finished:
                messages[slots[start.request]] = entry.messages[0]
            elif start.repeats:
                why = "Error: it was not run again. An earlier call like it may have taken effect."
                messages[slots[start.request]] = Message("tool", why, answers=start.request)
            elif entry.may_have_acted:
                messages[slots[start.request]] = Message("tool", _UNSURE, answers=start.request)
    return messages


def _summary(entries: list[Entry]) -> str:
    """It names what the agent's own code did too, but not the results, which no model was shown."""
    done, unsure = [], []
    for entry in entries:
        match entry.start.event, entry.end and entry.end.event:
            case builtin.ToolCalled(name=name), builtin.ToolFinished(status="ok"):
                done.append(name)
            case builtin.ToolCalled(name=name), _ if entry.may_have_acted:
                unsure.append(name)
            case builtin.AgentAsked(agent=agent), builtin.AgentAnswered(status=status):
                (done if status == "completed" else unsure).append(f"a request to {agent}")
            case event, _ if not (isinstance(event, Builtin) or entry.start.to):
                done.append(f"publishing {entry.start.type}")
    lists = ("Already done", done), ("Perhaps done", unsure)
    said = "".join(
        f" {label}: {', '.join(dict.fromkeys(names))}." for label, names in lists if names
    )
    return f"(The next message came before I could answer.{said})"
