"""A key's conversation as a run recalled it, put together from the turns on the log.

A run records only which turns it saw. Each turn names those that it followed, so the latest one
stands for all of them, and a run's record does not grow with its conversation.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property

from ampere.bus.encoding.record import Record, linked
from ampere.bus.events.builtin import Compaction, HistoryExtended, HistoryRecalled
from ampere.bus.events.messages import CORRECTION, Message, with_text_files
from ampere.bus.events.trims import GAP, Trim

MOST_CHARACTERS = 200_000
USUAL_WINDOW = 40


class Conversation:
    """`turns` are the latest ones, and `opening` the first ones, if there is a gap between.

    With a `limit` it is a window on the last messages. Otherwise the latest compaction holds,
    unless one is given. Turns that are `plain` lose what Recall had added to them.
    """

    def __init__(
        self,
        turns: Sequence[Record],
        opening: Sequence[Record] = (),
        limit: int | None = None,
        plain: Collection[str] = (),
        compaction: Compaction | None = None,
    ) -> None:
        self.turns = turns
        self.opening = opening
        self.limit = limit
        self.plain = plain
        self._given = compaction
        self.records = [*opening, *turns]
        self.sent = {record.id: self._as_sent(record) for record in self.records}
        parts = list(self.sent.values())
        parts.insert(len(opening), [Message("assistant", GAP)] * bool(opening))
        self._whole = [message for messages in parts for message in messages]

    @classmethod
    def recalled_by(cls, record: Record) -> "Conversation":
        """It blocks."""
        recalled = record.expect(HistoryRecalled)
        turns, ids, count = list[Record](), recalled.turns, recalled.count or 0
        while ids and len(turns) < count:
            turns[:0] = [linked(record, turn) for turn in ids[len(turns) - count :]]
            ids = turn_in(turns[0]).after
        opening = [linked(record, turn) for turn in recalled.opening or ()]
        return cls(turns, opening, recalled.limit, recalled.plain or (), recalled.compaction)

    def as_event(self) -> HistoryRecalled:
        return HistoryRecalled(
            size=len(self.messages),
            turns=self.links,
            count=len(self.turns),
            opening=tuple(turn.id for turn in self.opening) or None,
            limit=self.limit,
            plain=tuple(self.plain) or None,
            compaction=self._given,
        )

    def changed(
        self, *, plain: Collection[str] = (), compaction: Compaction | None = None
    ) -> "Conversation":
        return Conversation(self.turns, self.opening, self.limit, plain or self.plain, compaction)

    @cached_property
    def links(self) -> tuple[str, ...]:
        """The last turn that leads back through all before it, and those after that one."""
        ids, leading = tuple(turn.id for turn in self.turns), {0}
        for index, turn in enumerate(self.turns):
            after = (turn_in(turn).after or ())[-index:]
            start = index - len(after)
            if after and start in leading and after == ids[start:index]:
                leading.add(index)
        return ids[max(leading) :]

    @cached_property
    def messages(self) -> Sequence[Message]:
        """What a model is sent."""
        if self.limit is not None:
            return window(self._whole, self.limit)
        trim, end = self._trim
        return [*trim.apply(self._whole[:end]), *self._whole[end:]] if trim else self._whole

    @property
    def is_compacted(self) -> bool:
        return self._trim[0] is not None

    @property
    def is_incomplete(self) -> bool:
        """Whether the log has more of it than a model is sent."""
        is_abridged = self.limit is None and any(turn_in(turn).abridged for turn in self.turns)
        return self.is_compacted or is_abridged

    @property
    def summary(self) -> str | None:
        return self._trim[0].summary if self._trim[0] else None

    def compaction_after(self, trim: Trim | None, offset: int, added: int) -> Compaction | None:
        """How to send it once it has `added` more messages, if that differs from how it is stored.

        `trim` cut down a prompt that had these messages from `offset` on, and then the new ones.
        """
        if self.limit is not None or not (trim or self._given):
            return None
        before, end = self._trim
        length = len(self._whole) + added
        sources = [*(before.sources(end) if before else range(end)), *range(end, length)]

        def index_of(place: int) -> int:
            later = sources[max(0, place - offset) :]
            return next((index for index in later if index is not None), length)

        now = before or Trim(0, 0, 1)
        if trim and trim.dropped and trim.resume > offset:
            task, resume = index_of(trim.task), index_of(trim.resume)
            now = replace(now, first=task, task=task, resume=resume)
        if trim:
            stubbed = max(index_of(trim.stubbed) if trim.stubbed else 0, now.stubbed or 0)
            now = replace(
                now,
                stubbed=stubbed,
                clip=trim.clip or (now.clip if stubbed == now.stubbed else None),
                results=trim.results,
                summary=trim.summary or now.summary,
            )
        has_gap = now.first > 0 or now.resume > 1
        return Compaction(
            length - now.task if has_gap else None,
            length - now.resume,
            length - now.stubbed if now.stubbed else None,
            now.results,
            now.clip,
            now.summary,
        )

    @cached_property
    def _trim(self) -> tuple[Trim | None, int]:
        """The trim that holds, and for how many of the messages."""
        end, compaction = len(self._whole), self._given
        for turn in reversed(self.turns if self.limit is None and not compaction else ()):
            if compaction := turn_in(turn).compaction:
                break
            end -= len(self.sent[turn.id])
        if compaction is None:
            return None, len(self._whole)
        # Runs that overlapped may have put a turn in between, so no count is taken on trust.
        roles = [message.role for message in self._whole[:end]]
        asked = [index for index, role in enumerate(roles) if role == "user"] or [0]
        task, resume = 0, 1
        if compaction.task is not None:
            task = max(i for i in (asked[0], *asked) if i <= max(asked[0], end - compaction.task))
            later = range(max(task + 1, end - compaction.resume), end)
            resume = next((index for index in later if roles[index] != "tool"), end)
        stubbed = None if compaction.stubbed is None else end - compaction.stubbed
        how = compaction.clip, asked[0] + 1, stubbed, compaction.results, compaction.summary
        return Trim(task, task, resume, *how), end

    def _as_sent(self, record: Record) -> Sequence[Message]:
        turn = turn_in(record)
        said = messages = turn.messages
        if turn.sent:
            messages = tuple(said[it] if isinstance(it, int) else it for it in turn.sent)
        if record.id in self.plain:
            messages = said[0], *messages[1:]
        if self.limit is not None and len(messages) > self.limit:
            messages = said  # a window must not open on a correction
        if self.limit is not None and record.run and len(messages) > max(self.limit, USUAL_WINDOW):
            return messages[0], messages[-1]  # or it would leave nothing in the window
        return messages


_ERASED = HistoryExtended(messages=())


def turn_in(record: Record) -> HistoryExtended:
    return record.event if isinstance(record.event, HistoryExtended) else _ERASED


def characters_in(message: Message) -> int:
    size = len((with_text_files(message) if message.attachments else message).text)
    return size + sum(len(call.arguments) for call in message.calls) if message.calls else size


def window(messages: Sequence[Message], most: int) -> tuple[Message, ...]:
    """The longest ending within the bounds that opens with a user's message.

    No user's message falls between a call and its results, so those stay or go together.
    """
    start, characters = len(messages), 0
    for index in reversed(range(max(0, len(messages) - most), len(messages))):
        characters += characters_in(messages[index])
        if characters > MOST_CHARACTERS:
            break
        if messages[index].role == "user" and not messages[index].text.startswith(CORRECTION):
            start = index
    return tuple(messages[start:])
