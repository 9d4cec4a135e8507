"""Records each prompt as what is new since an earlier one, so a run's size grows linearly."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pydantic import TypeAdapter

from ampere.bus.encoding.record import Record
from ampere.bus.events.attachment import AttachmentMap
from ampere.bus.events.builtin import Quote, Setup
from ampere.bus.events.messages import Message

_MESSAGES = TypeAdapter(Message)
_dump = _MESSAGES.serializer.to_json
_SHORTEST_QUOTE = 100  # characters
_SETUPS = TypeAdapter(Setup)


@dataclass(slots=True)
class Prompt:
    call: str
    messages: list[Message]
    digests: list[bytes]  # of the first 0, 1, 2, … messages
    base: "str | None"
    kept: int
    scope: str
    setup_digest: str = ""

    @property
    def digest(self) -> str:
        return self.digests[-1].hex()


class Prompts:
    """One run's latest prompt in each scope, and where its messages are already recorded."""

    def __init__(self, trigger: Record, *, sparse: bool = False) -> None:
        self._trigger = trigger
        self._sparse = sparse
        self._latest: dict[str, Prompt] = {}
        self._sources: dict[int, tuple[Message, tuple[str, int]]] = {}
        self._setup: tuple[Setup, str] | None = None

    def recorded_at(self, call: str, messages: Sequence[Message]) -> None:
        for index, message in enumerate(messages):
            self._sources[id(message)] = (message, (call, index))

    def base_of(self, scope: str) -> Prompt | None:
        # Never another branch's, which a fork may not share.
        return self._latest.get(scope) or self._latest.get("")

    def compose(self, call: str, messages: Sequence[Message], scope: str) -> Prompt:
        messages = list(messages)
        base = self.base_of(scope)
        kept = _shared_length(base.messages, messages) if base else 0
        digests = base.digests[: kept + 1] if base else [b""]
        for message in messages[kept:]:
            digests.append(_hash(digests[-1] + _dump(message, context=AttachmentMap())))
        return Prompt(call, messages, digests, base.call if base else None, kept, scope)

    def added(self, prompt: Prompt) -> list[Any]:
        """As `ModelCalled.added` has them."""
        added: list[Any] = []
        for message in prompt.messages[prompt.kept :]:
            _, place = self._sources.get(id(message), (None, None))
            match place, added[-1] if added else None:
                case None, _:
                    added.append(self._as_quote(message) or message)
                case (call, index), (before, start, *stop) if (
                    before,
                    *(stop or [start + 1]),
                ) == place:
                    added[-1] = call, start, index + 1
                case _:
                    added.append(place)
        return added

    def stored_setup(self, setup: Setup) -> dict[str, Any]:
        """As `ModelCalled` has it."""
        for field, value in self._quotable() if self._sparse else ():
            if value == setup.instructions:
                return {"setup": replace(setup, instructions=""), "instructions_in": field}
        return {"setup": setup}

    def _as_quote(self, message: Message) -> Quote | None:
        text, role = message.text, message.role
        if len(text) < _SHORTEST_QUOTE or role == "tool" or message != Message(role, text):
            return None
        for field, value in self._quotable():
            if role == "user" and text.endswith(value):
                return Quote(text.removesuffix(value), field)
            if self._sparse and (words := value.strip()) and words in text:
                before, _, after = text.partition(words)
                return Quote(before, field, after, "assistant" if role == "assistant" else None)
        return None

    def _quotable(self) -> Iterator[tuple[str, str]]:
        for field, value in (self._trigger.data or {}).items():
            if isinstance(value, str) and len(value) >= _SHORTEST_QUOTE:
                yield field, value

    def digest_setup(self, setup: Setup) -> str:
        if self._setup is None or self._setup[0] is not setup:
            self._setup = (setup, _hash(_SETUPS.dump_json(setup)).hex())
        return self._setup[1]

    def build_on(self, prompt: Prompt) -> None:
        self._latest[prompt.scope] = prompt


def as_data(setup: Setup, messages: Sequence[Message]) -> dict[str, Any]:
    """A whole request as JSON values."""
    return {**_SETUPS.dump_python(setup, mode="json"), "messages": _messages_as_data(messages)}


def _messages_as_data(messages: Sequence[Message]) -> list[Any]:
    return [
        _MESSAGES.dump_python(m, mode="json", context=AttachmentMap(), exclude_defaults=True)
        for m in messages
    ]


def scope_of(call: str) -> str:
    """The branch or tool that a call is in. All phases share the outermost scope, ""."""
    return call.rpartition(".")[0] if call.count(".") > 1 else ""


def _shared_length(before: list[Message], after: list[Message]) -> int:
    if after[: len(before)] == before:  # the usual case, compared by identity in C
        return len(before)
    pairs = enumerate(zip(before, after, strict=False))
    return next((index for index, (a, b) in pairs if a != b), len(after))


def _hash(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=8).digest()
