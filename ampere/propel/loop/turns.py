"""Writes a run's part of its conversation: what was said, and how the model was sent it."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pydantic_core import to_json

from ampere.bus.events.attachment import AttachmentMap
from ampere.bus.events.builtin import HistoryExtended, Memory
from ampere.bus.events.messages import Message
from ampere.bus.events.trims import STUB, Trim, shortened
from ampere.limits import MIB, Limits
from ampere.propel.loop.compaction import Compactor
from ampere.propel.loop.layout import Layout
from ampere.relay.output_schema import OutputSchema


@dataclass(frozen=True, slots=True)
class Exchange:
    """The last model call that Plan or Execute made for the conversation."""

    prompt: Sequence[Message]
    reply: Message
    trim: Trim | None
    output: OutputSchema


def turn_event(
    said: Sequence[Message],
    output: object,
    exchange: Exchange | None,
    compactor: Compactor,
    observed: str | None,
    memories: Iterable[Memory],
    limits: Limits,
) -> HistoryExtended:
    """`said` is the request, the use of tools and the answer. `observed` is Observe's request.

    A prompt is kept as it was sent only if it went on from the conversation. One that a hook has
    made otherwise, say with the history written into its text, would grow at every turn.
    """
    conversation, sent, trim, offset = compactor.conversation, list(said), None, 0
    at = compactor.layout(exchange.prompt) if exchange else Layout(None, None)
    if exchange and at.history is not None and at.request == at.history.stop:
        is_as_observed = exchange.prompt[at.request].text == observed
        if (at.history or is_as_observed) and (
            kept := _as_sent(said, exchange, at.request, output)
        ):
            sent, trim, offset = kept, exchange.trim, at.history.start
    places = {id(message): index for index, message in enumerate(said)}
    places |= {id(sent[end]): end % len(said) for end in (0, -1) if sent[end] == said[end]}
    stored = [places.get(id(message), message) for message in sent]
    added = sent[0].text.removesuffix(said[0].text)
    recalled = {m.id: None for m in memories if added and not m.in_history and m.lesson in added}
    event = HistoryExtended(
        messages=tuple(said),
        sent=None if stored == list(range(len(said))) else tuple(stored),
        recalled=tuple(recalled) or None,
        after=conversation.links or None if conversation else None,
        compaction=conversation.compaction_after(trim, offset, len(sent)) if conversation else None,
    )
    return within_limits(event, limits)


def _as_sent(
    said: Sequence[Message], exchange: Exchange, start: int, output: object
) -> list[Message] | None:
    """`None` if the prompt was not the whole turn, as when a hook has run several loops."""
    sent, (*tool_use, answer) = list(exchange.prompt[start:]), said[1:]
    shown = set(map(id, sent))
    later = [message for message in tool_use if id(message) not in shown]
    if tool_use and later != tool_use[len(tool_use) - len(later) :]:
        return None
    return [*sent, *later, exchange.reply if _is_answer(exchange, answer, output) else answer]


def _is_answer(exchange: Exchange, answer: Message, output: Any) -> bool:
    """The model's own words stay, with its signed reasoning, unless a hook has changed them."""
    if exchange.reply.calls or exchange.output.is_text:
        return not exchange.reply.calls and exchange.reply.text == answer.text
    with suppress(ValueError):
        return output is not None and bool(exchange.output.parse(exchange.reply.text) == output)
    return False


def within_limits(event: HistoryExtended, limits: Limits) -> HistoryExtended:
    """The run's own record keeps whole what is shortened here."""
    most_bytes = min(MIB, limits.event_bytes * 7 // 8)
    said, sent, characters = event.messages, event.sent, most_bytes
    while len(to_json(event, context=AttachmentMap(), exclude_none=True)) > most_bytes:
        if (characters := characters // 2) < STUB:
            ends = said[0], said[-1]
            return HistoryExtended(messages=ends, after=event.after, abridged=True)
        tool_use = (shortened(message, characters) for message in said[1:-1])
        changes = {
            "messages": (said[0], *tool_use, said[-1]),
            "sent": sent
            and tuple(m if isinstance(m, int) else shortened(m, characters) for m in sent),
            "abridged": True,
        }
        event = event.model_copy(update=changes)
    return event
