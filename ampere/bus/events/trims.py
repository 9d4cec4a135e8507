"""How a prompt was cut down to be sent.

A stored trim is applied again whenever its prompt is read, so this wording is part of the format.
"""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ampere.bus.events.messages import Message, ToolRequest, with_text_files

STUB = 160  # characters

GAP = "[Earlier messages are left out here, for lack of room.]"
_CUT = "\n[Shortened from {} characters, for lack of room. Its id is {}.]\n"
_WAS_CUT = re.compile(re.escape(_CUT).replace(r"\{\}", r"(\w+)"))
_LEAST_SAVING = 100  # characters, and more than the mark takes


@dataclass(frozen=True, slots=True)
class Trim:
    """Keeps the `opening` messages, those from `first` to `task`, and those from `resume` on.

    A tool's result keeps `results` characters at most. Before the message `stubbed`, results are
    stubs, or if there is a `clip`, every text keeps that many characters.
    Before edition 3 there was no `opening`, and `clip` held for all messages.
    """

    first: int
    task: int
    resume: int
    clip: int | None = None
    opening: int | None = None
    stubbed: int | None = None
    results: int | None = None
    summary: str | None = None

    @property
    def dropped(self) -> int:
        return self.first - self._head + self.resume - self.task - 1

    @property
    def _head(self) -> int:
        return min(self.opening or 0, self.first)

    def without_first(self, count: int) -> "Trim":
        """The same cut of the prompt that remains without its first so many messages."""
        places = ((n, getattr(self, n)) for n in ("first", "task", "resume", "opening", "stubbed"))
        moved: dict[str, Any] = {name: at and max(at - count, 0) for name, at in places}
        return replace(self, **moved)

    def sources(self, length: int) -> list[int | None]:
        """For each message that is sent, its index in the prompt. A note has none."""
        note = [None] if self.opening is not None and self.first > self.opening else []
        ranges = range(self.first, self.task + 1), range(self.resume, length)
        return [*range(self._head), *note, *ranges[0], *ranges[1]]

    def apply(self, messages: Sequence[Message]) -> list[Message]:
        if self.opening is None:
            return self._apply_as_before_edition_3(messages)
        has_gap_after_task = self.resume > self.task + 1
        note = GAP + (f" In summary:\n{self.summary}" if self.summary else "")
        sent = []
        for index in self.sources(len(messages)):
            if index is None:
                sent.append(Message("assistant", GAP if has_gap_after_task else note))
            elif index < self._head:
                sent.append(self._kept(index, _without_note(messages[index]), self.results))
            elif index == self.task and has_gap_after_task:
                task = self._kept(index, _without_note(messages[index]))
                sent.append(replace(task, text=f"{task.text}\n\n{note}"))
            else:
                sent.append(self._kept(index, messages[index]))
        return sent

    def _kept(self, index: int, message: Message, most: int | None = None) -> Message:
        is_old, is_result = index < (self.stubbed or 0), message.role == "tool"
        if is_old and is_result and not self.clip:
            return as_stub(message)
        if is_old and self.clip and message.calls:
            calls = (_with_short_arguments(call, self.clip) for call in message.calls)
            message = replace(message, calls=tuple(calls))
        limits = most, is_old and self.clip, is_result and self.results
        return shortened(message, min(filter(None, limits))) if any(limits) else message

    def _apply_as_before_edition_3(self, messages: Sequence[Message]) -> list[Message]:
        kept = [*messages[self.first : self.task + 1], *messages[self.resume :]]
        for index, message in enumerate(kept):
            text = message.text
            if self.clip and len(text) > self.clip:
                half, gap = self.clip // 2, f"[{len(text) - self.clip} characters left out]"
                text = f"{text[:half]}\n{gap}\n{text[-half:]}"
            if index == self.task - self.first and (skipped := self.resume - self.task - 1):
                text += f"\n\n[The next {skipped} messages are left out, for lack of room.]"
            kept[index] = replace(message, text=text)
        return kept


def id_of(message: Message) -> str:
    """What a shortened message is looked up by."""
    files = "".join(file.sha256 for file in message.attachments)
    return hashlib.sha256((message.text + files).encode(errors="replace")).hexdigest()[:8]


def shortened(message: Message, characters: int) -> Message:
    """Its beginning and its end. Shortening that again gives what shortening the whole would."""
    whole = with_text_files(message)
    return _cut(whole, characters) if len(whole.text) > characters + _LEAST_SAVING else message


def as_stub(result: Message) -> Message:
    if (whole := with_text_files(result)).attachments:
        return replace(_cut(whole, STUB), attachments=())
    return shortened(result, STUB)


def _with_short_arguments(call: ToolRequest, characters: int) -> ToolRequest:
    """They must stay a JSON object."""
    short = shortened(whole := Message("assistant", call.arguments), characters)
    if short is whole or call.arguments.startswith('{"shortened": '):
        return call
    return replace(call, arguments=json.dumps({"shortened": short.text}, ensure_ascii=False))


def _cut(message: Message, characters: int) -> Message:
    head = tail = text = message.text
    earlier = _WAS_CUT.match(text, max(0, text.find(_CUT[:16])))
    if earlier and earlier.start() == 3 * (len(text) - earlier.end()):
        head, mark, tail = text[: earlier.start()], earlier[0], text[earlier.end() :]
    else:
        mark = _CUT.format(len(text), id_of(message))
    quarter = min(characters, len(text)) // 4
    return replace(message, text=head[: 3 * quarter] + mark + tail[len(tail) - quarter :])


def _without_note(message: Message) -> Message:
    message = with_text_files(message)
    text, note, _ = message.text.partition(f"\n\n{GAP}")
    return replace(message, text=text) if note else message
