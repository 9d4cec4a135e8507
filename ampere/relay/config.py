"""Routes, models, limits, budgets, webhooks and retention: in code, or in `ampere.toml`."""

import os
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, field, replace
from datetime import timedelta
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, get_args
from urllib.parse import urlsplit

from pydantic import Field, PlainValidator, PositiveInt, TypeAdapter
from pydantic.dataclasses import dataclass

from ampere.declarations import STRICT, duration, reading
from ampere.errors import UsageError
from ampere.journal.call_ids import Phase
from ampere.relay.budgets.budget import Budget
from ampere.relay.catalogue import Capability, ModelInfo
from ampere.relay.model import Models, chain_of

if TYPE_CHECKING:
    import standardwebhooks

_Chain = Annotated[Models, PlainValidator(chain_of)]
_WebhookEvent = Literal["question.opened", "run.failed"]
_SECRET = re.compile(r"whsec_([A-Za-z0-9+/]{4}){8,}([A-Za-z0-9+/]{2,3}={0,2})?")


@dataclass(frozen=True, config=STRICT)
class Route:
    """It matches a call for which all its conditions hold. A list of models is a fallback chain.

    With `cheapest`, the chain is those of them that can do what the call asks, by price.
    """

    model: _Chain
    _: KW_ONLY
    phase: Phase | None = None
    agent: str | None = None
    role: str | None = None
    tag: str | None = None
    capability: Capability | None = None  # that the call uses or needs
    cheapest: bool = False


@dataclass(frozen=True, kw_only=True, config=STRICT)
class ProviderLimit:
    """What this process may ask of one provider. A call past it waits its turn."""

    concurrent: PositiveInt | None = None
    calls_per_minute: PositiveInt | None = None
    tokens_per_minute: PositiveInt | None = None


@dataclass(frozen=True, config=STRICT)
class Webhook:
    """An address to tell of `events`. `secret` is "whsec_" and base64, or "env:" and a variable."""

    url: Annotated[str, Field(pattern=r"^https?://[^\s/]\S*$", repr=False)]
    secret: Annotated[str, Field(repr=False)]
    events: Annotated[Sequence[_WebhookEvent], Field(min_length=1)] = get_args(_WebhookEvent)

    def __post_init__(self) -> None:
        try:
            is_sound = bool((parts := urlsplit(self.url)).hostname) and parts.port != 0
        except ValueError:
            is_sound = False
        if not is_sound:
            raise ValueError("its url has no valid host and port")
        if not self.secret.startswith("env:"):  # which a process that sends nothing may lack
            try:
                signer_of(self)
            except UsageError as error:
                raise ValueError(str(error)) from None


def signer_of(webhook: Webhook) -> "standardwebhooks.Webhook":
    import standardwebhooks

    secret, what = webhook.secret, "a webhook's secret"
    if secret.startswith("env:"):
        secret, what = os.environ.get(secret[4:], ""), f"the variable {secret[4:]}"
    if not _SECRET.fullmatch(secret := secret.strip()):
        raise UsageError(f'{what} must be "whsec_" and the base64 of 24 random bytes or more')
    return standardwebhooks.Webhook(secret)


@dataclass(frozen=True, config=STRICT)
class Retention:
    """Prune the runs that ended longer ago than this. `archive` is a folder for their files."""

    older_than: Annotated[timedelta | str, PlainValidator(duration)]
    archive: Path | str | None = None


@dataclass(frozen=True, kw_only=True, config=STRICT)
class Config:
    """`model` is the default, and `embeddings` the model that memory is also searched with."""

    model: _Chain = ()
    embeddings: str | None = None
    routes: Sequence[Route] = ()
    models: Mapping[str, ModelInfo] = field(default_factory=dict)
    providers: Mapping[str, ProviderLimit] = field(default_factory=dict)
    budgets: Sequence[Budget] = ()
    webhooks: Sequence[Webhook] = ()
    retention: Retention | None = None

    def __post_init__(self) -> None:
        if len({webhook.url for webhook in self.webhooks}) < len(self.webhooks):
            raise ValueError("two webhooks have the same url; list all its events in one")

    @staticmethod
    def load(path: str | PathLike[str]) -> "Config":
        """Read an `ampere.toml`. A fault raises `UsageError`, with the file's name."""
        with reading(path) as text:
            config = TypeAdapter(Config).validate_python(tomllib.loads(text))
        if (policy := config.retention) and policy.archive:  # it is relative to the file
            folder = Path(path).resolve().parent / Path(policy.archive).expanduser()
            return replace(config, retention=Retention(policy.older_than, folder))
        return config
