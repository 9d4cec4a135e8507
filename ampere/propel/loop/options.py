"""What a model call is made with, besides its messages."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ampere.bus.events.builtin import PermissionDenied, Setup
from ampere.bus.events.messages import Message
from ampere.relay.catalogue import Needs
from ampere.relay.output_schema import OutputSchema
from ampere.relay.router import Chain


@dataclass(frozen=True, slots=True)
class Prepared:
    """A request that `around_model` has passed on, from a call in `scope` that had `messages`."""

    setup: Setup
    denials: Sequence[PermissionDenied]
    scope: str
    messages: Sequence[Message]


@dataclass(frozen=True, slots=True)
class ModelCallOptions:
    """What stays the same through one conversation with a model.

    A `private` call is not streamed. The text of a `side` call is no part of the answer.
    """

    instructions: Callable[[], Awaitable[str]]
    tools: bool
    output: OutputSchema
    settings: Mapping[str, Any]
    tags: Sequence[str]
    needs: Needs | None
    model: Chain = ()
    enforce_output: bool = False
    private: bool = False
    side: bool = False
    prepared: Prepared | None = None
