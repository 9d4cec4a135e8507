"""Plans how to cut a prompt down: rarely and by much, so that its prefix can stay cached."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace

from ampere.bus.events.messages import CORRECTION, Message, with_text_files
from ampere.bus.events.trims import Trim, as_stub, shortened
from ampere.relay.trimming import tokens_of

_OVERSIZED = 1 / 4  # of the room, for one result
_ENOUGH = 3 / 4  # of the room, if shortening the oversized results is all that it takes
_KEPT = 1 / 3  # of the room that the request and the latest exchange leave
_KEPT_WHOLE = 2 / 3  # of that; the rest is for stubs
_SHORTEST = 200  # characters


def plan(
    messages: Sequence[Message],
    room: int,
    earlier: Trim | None,
    opening: int | None,
    request: int | None,
    *,
    stubs: bool,
) -> Trim:
    """All up to the `opening` request stays, and so do the current one and the latest exchange.

    They are the first and the last of the user's messages, unless their indices are given.
    What the `earlier` trim has cut stays cut. Without `stubs`, old results go with their calls.
    """
    span = range(opening or 0, len(messages) if request is None else request + 1)
    asked = [
        index
        for index in span
        if messages[index].role == "user" and not messages[index].text.startswith(CORRECTION)
    ] or [0]
    trim = earlier or Trim(0, 0, 1, opening=asked[0] + 1)
    results = max(_SHORTEST, int(room * _OVERSIZED * _characters_a_token(messages[-20:])))
    trim = replace(trim, results=min(results, trim.results or results))
    if trim != earlier and _size(trim, messages) <= room * _ENOUGH:
        return trim
    replies = (index for index, message in enumerate(messages) if message.role == "assistant")
    latest = max([asked[-1], *replies])
    trim = replace(trim, clip=None, summary=None)
    least = _cut_at(max(latest, asked[0]), trim, asked)
    if (spare := room - _size(least, messages)) < 0:
        return _clipped(least, messages, room)
    if latest == asked[-1] > asked[0] + 1 and messages[latest - 1].role == "assistant":
        # A new request is often about the answer before it.
        size = _size(_cut_at(latest - 1, trim, asked), messages)
        if size <= room * _ENOUGH and latest > trim.resume:
            latest, spare = latest - 1, room - size
    return _extended(trim, messages, asked, latest, int(spare * _KEPT), stubs)


def _extended(
    trim: Trim, messages: Sequence[Message], asked: list[int], latest: int, budget: int, stubs: bool
) -> Trim:
    """Goes back from the latest exchange for as long as the budget lasts."""
    oldest = (trim.resume - (trim.resume == trim.task + 1)) if trim.dropped else asked[0]
    cut, stubbed, used = latest, trim.stubbed or 0, 0
    for index in reversed(range(oldest, latest)):
        message = messages[index]
        if message.role == "tool":
            message = shortened(message, trim.results or 0)
            if stubs and index >= stubbed and used + tokens_of(message) > budget * _KEPT_WHOLE:
                stubbed = index + 1
            message = as_stub(message) if index < stubbed else message
        used += 0 if index == asked[-1] else tokens_of(message)
        if used > budget:
            break
        task = _task_of(index, asked)
        is_paid_for = task in (index, asked[0], asked[-1])
        can_begin = message.role == "assistant" or index == task
        if can_begin and (is_paid_for or used + tokens_of(messages[task]) <= budget):
            cut = index
    return replace(_cut_at(max(cut, asked[0]), trim, asked), stubbed=stubbed or None)


def _cut_at(index: int, trim: Trim, asked: list[int]) -> Trim:
    """A turn that is cut in the middle keeps its request."""
    task = _task_of(index, asked)
    resume = max(index, task + 1)
    if task <= asked[0] + 1 and resume == task + 1:
        return replace(trim, first=0, task=0, resume=1)
    return replace(trim, first=task, task=task, resume=resume)


def _task_of(index: int, asked: list[int]) -> int:
    return asked[max(0, bisect_right(asked, index) - 1)]


def _clipped(trim: Trim, messages: Sequence[Message], room: int) -> Trim:
    clip = max(map(_longest_text, trim.apply(messages)))
    # If results are to blame, then more will follow, and need room too.
    target = room * (_ENOUGH if messages[-1].role == "tool" else 1)
    while clip > _SHORTEST and _size(trim, messages) > target:
        clip = max(_SHORTEST, clip * 9 // 10)
        trim = replace(trim, clip=clip, stubbed=len(messages))
    return trim


def _longest_text(message: Message) -> int:
    return max([len(with_text_files(message).text), *(len(c.arguments) for c in message.calls)])


def _size(trim: Trim, messages: Sequence[Message]) -> int:
    return sum(map(tokens_of, trim.apply(messages)))


def _characters_a_token(messages: Sequence[Message]) -> float:
    text = "".join(message.text[:2000] for message in messages) or " "
    return len(text) / max(1, tokens_of(Message("user", text)))
