"""Finds the conversation and the run's own request in a prompt, which a hook may have made."""

from collections.abc import Sequence
from dataclasses import dataclass

from ampere.bus.events.messages import CORRECTION, Message


@dataclass(frozen=True, slots=True)
class Layout:
    """`history` is where the recalled messages are, if the prompt has them all as they came."""

    history: range | None
    request: int | None

    @classmethod
    def of(cls, prompt: Sequence[Message], history: Sequence[Message], asked: str) -> "Layout":
        end = next((n for n, m in enumerate(prompt, 1) if history and m is history[-1]), 0)
        start = end - len(history)
        has_history = start >= 0 and list(prompt[start:end]) == list(history)
        requests = [
            index
            for index in range(end, len(prompt))
            if prompt[index].role == "user"
            and asked in prompt[index].text
            and (asked.startswith(CORRECTION) or not prompt[index].text.startswith(CORRECTION))
        ]
        # What comes before a conversation's first request may be examples that quote it.
        request = (requests[0] if end else requests[-1]) if requests else None
        if not history:
            start = end = request or 0
        return cls(range(start, end) if has_history else None, request)

    def opening(self, prompt: Sequence[Message]) -> int | None:
        """The conversation's first request."""
        places = self.history or ()
        first = next((index for index in places if prompt[index].role == "user"), None)
        return self.request if first is None and self.history is not None else first
