"""Plain work on text: its stems, its seams and its length."""

import re
from itertools import pairwise

_SHORTEST_ECHO = 4
_COMMON = frozenset(
    """about after again also because been before being between both could does doing down each
    even every from have having here into itself just like more most much myself only other over
    same should some something such than that their them then there these they this those through
    under very were what when where which while will with would your""".split()  # noqa: SIM905
)


def stems(text: str) -> set[str]:
    return {word[:5] for word in _words(text) if len(word) >= 4 and word not in _COMMON}


def containment(first: set[str], second: set[str]) -> float:
    return len(first & second) / (min(len(first), len(second)) or 1)


def repetition(text: str) -> float:
    """How much the second half repeats the first, from 0 to 1."""
    first, second = text[: len(text) // 2], text[len(text) // 2 :]
    before, after = (set(pairwise(_words(half))) for half in (first, second))
    jaccard = len(before & after) / (len(before | after) or 1)
    return max(jaccard, 0.75 * containment(stems(first), stems(second)))


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", text.lower())


def clipped(text: str, length: int) -> str:
    """At most `length` characters: the start and the end, which say the most."""
    if len(text) <= length:
        return text
    half = (length - 3) // 2
    return f"{text[:half]} … {text[-half:]}" if half > 0 else text[:length]


def without_reasoning(reply: str) -> str:
    """Some servers leave a model's reasoning in its reply, between tags."""
    start = reply.lstrip()
    if start.startswith("<think>"):
        return start.partition("</think>")[2]
    return "" if start and "<think>".startswith(start) else reply


def continuation(tail: str, reply: str, *, prefilled: bool, whole: bool = True) -> str:
    """What a reply adds to the tail, without any echo of the tail's end.

    Until the reply is `whole`, nothing is given that more of it could show to be an echo.
    """
    end, start = tail.rstrip(), reply.lstrip()
    if not whole and start in end:
        return ""
    places = re.finditer(f"(?={re.escape(start[:_SHORTEST_ECHO])})", end)
    echo = next((len(end) - at.start() for at in places if start.startswith(end[at.start() :])), 0)
    if echo >= _SHORTEST_ECHO:
        reply = start[echo:]
    elif not prefilled:
        reply = f" {start}" if start else ""
    return reply.lstrip() if end != tail or not tail else reply


def in_words(seconds: float) -> str:
    for unit, size in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if seconds >= 2 * size:
            return f"{round(seconds / size)} {unit}s"
    return "a second" if seconds < 1.5 else f"{round(seconds)} seconds"
