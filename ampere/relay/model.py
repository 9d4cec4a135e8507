"""The seam between the relay and whatever produces replies."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, Protocol, runtime_checkable

from ampere.bus.events.messages import Citation, Message, ToolSchema
from ampere.errors import ModelError, UsageError, needs_extra
from ampere.journal.recording import Recording
from ampere.relay.output_schema import OutputSchema

LOCAL = "local/"
TINY_MODEL = f"{LOCAL}HuggingFaceTB/SmolLM2-135M-Instruct"
CHOICES = (
    "a hosted model such as anthropic/claude-sonnet-5-5 or openai/gpt-6-luna, "
    f"a local server's such as ollama_chat/qwen3, or an embedded one such as {TINY_MODEL}"
)
NEEDS_EMBEDDINGS = needs_extra("embeddings need", "embeddings")

# Several providers cannot take tools and a response format together, but all take one more tool.
FINAL_ANSWER = "final_answer"

REPLY_LIMITS = "max_tokens", "max_completion_tokens", "max_output_tokens", "num_predict"

PieceKind = Literal["text", "thinking", "output"]


class OnText(Protocol):
    def __call__(self, piece: str, kind: PieceKind = "text", /) -> None:
        """Takes the next piece of a reply. An "output" is JSON, and replaces the text before it."""


@dataclass(frozen=True, slots=True)
class ModelRequest:
    """What a model is asked. `step` counts the run's model calls, from 1.

    `output.schema` is the JSON schema of a typed answer, and `None` for text. `enforce_output` says
    that the last answer did not fit it, so that this one should be held to it, and call no tool.
    `continues` says that a later request is likely to begin with this one, which is worth caching.
    """

    instructions: str
    messages: Sequence[Message]
    tools: Sequence[ToolSchema]
    output: OutputSchema = field(repr=False)
    settings: Mapping[str, Any] = field(repr=False)
    run: str
    agent: str
    step: int
    enforce_output: bool = False
    continues: bool = False


@dataclass(frozen=True, slots=True)
class ModelReply:
    """What a model answered. `cost` is in US dollars, and `None` when it is unknown.

    `finish` is "stop", "tool_calls", "length" (cut off), "refusal", "content_filter", or "paused"
    (to be continued by a request that ends with this message).
    """

    message: Message
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = 0.0
    finish: str = "stop"
    _: KW_ONLY
    cached_tokens: int = 0
    reasoning_tokens: int = 0
    thinking: str = ""
    searches: Sequence[str] = ()
    citations: Sequence[Citation] = ()


@dataclass(frozen=True, slots=True)
class Caller:
    """Whose call it is. `askers` are the agents that wait for its run, each with its own run.

    Their per-run budgets pay for the call too, and all their budgets if its run is `isolated`.
    """

    agent: str
    run: str | None = None
    askers: Mapping[str, str] = field(default_factory=dict)
    priority: int = 0
    tenant: str | None = None
    key: str | None = None
    isolated: bool = False


def caller_of(run: Recording, priority: int = 0) -> Caller:
    first = run.started
    whose = first.tenant, first.key, first.isolated
    return Caller(first.agent or "", run.id, run.askers, priority, *whose)


@runtime_checkable
class Model(Protocol):
    """Anything with these two members can be given wherever a model is named."""

    name: str

    async def complete(self, request: ModelRequest, on_text: OnText | None) -> ModelReply:
        """Reply once, or raise `ModelError`. Give `on_text` each new piece as it comes."""


class Unbilled:
    """A `Model` whose replies report no cost of their own."""


Models = str | Model | Sequence[str | Model]
"""A model, or a fallback chain of them."""


def chain_of(models: object) -> tuple[str | Model, ...]:
    chain = tuple(models) if isinstance(models, list | tuple) else (models,) if models else ()
    if not all(model and isinstance(model, str | Model) for model in chain):
        raise ValueError("a model is a name such as openai/gpt-6-luna, or a list of names")
    return chain


def checked_chain(models: Models | None) -> tuple[str | Model, ...]:
    try:
        return chain_of(models)
    except ValueError as error:
        raise UsageError(str(error)) from None


def name_of(model: str | Model) -> str:
    return model if isinstance(model, str) else model.name


def provider_of(name: str) -> str:
    return name.partition("/")[0]


def reply_limit(settings: Mapping[str, Any]) -> int | None:
    limits = map(settings.get, REPLY_LIMITS)
    return next((limit for limit in limits if limit is not None and limit >= 0), None)


@dataclass(frozen=True, slots=True)
class Embedded:
    vectors: Sequence[Sequence[float]]
    tokens: int
    cost: float | None


class NoModelError(UsageError):
    """An agent needs a model, and none is set."""

    code = "no_model"


class BilledError(ModelError):
    """The provider took the request, and then failed. `received` is what had come, if anything."""

    received: ModelReply | None = None
