"""Decides which models a call may go to, in what order, and why."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ampere.errors import ModelError, UsageError
from ampere.relay.catalogue import Capability, ModelInfo, Needs, overridden, shortfall
from ampere.relay.config import Config, Route
from ampere.relay.model import (
    CHOICES,
    REPLY_LIMITS,
    Model,
    ModelRequest,
    NoModelError,
    name_of,
    provider_of,
)
from ampere.relay.providers.registry import Providers
from ampere.relay.providers.settings import for_another_provider
from ampere.relay.trimming import estimate

# Other settings that are not numbers say where and as whom to connect. They stay off the log,
# and go only to the provider they were written for.
_PORTABLE = frozenset({"reasoning_effort", "stop", "thinking", "tool_choice", "verbosity"})
_TYPICAL_OUTPUT_TOKENS = 500

Chain = Sequence[str | Model]


@dataclass(frozen=True, slots=True)
class RouteQuery:
    """What a call says about itself. `named` is a chain that it, or its fork, insists on."""

    phase: str
    roles: Collection[str]
    tags: Collection[str]
    needs: Needs | None
    named: Chain
    named_by: str
    own: Chain


@dataclass(frozen=True, slots=True)
class Choice:
    model: str | Model
    name: str
    info: ModelInfo
    reason: str
    settings: Mapping[str, Any]
    is_repriced: bool

    def for_embedding(self) -> "Choice":
        """It writes no reply, and its context bounds each text rather than their sum."""
        info = replace(self.info, context_tokens=None)
        return replace(self, info=info, settings={"max_tokens": 0})


def portable(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in settings.items() if isinstance(v, int | float) or k in _PORTABLE}


def has_models(default: Chain, config: Config) -> bool:
    return bool(default or config.model or config.routes)


def no_model(agent: str) -> UsageError:
    return NoModelError(
        f"{agent} needs a model, and none is set. Pass model= (or --model, or AMPERE_MODEL "
        f"on the command line): {CHOICES}"
    )


class Router:
    def __init__(self, providers: Providers, default: Chain, config: Callable[[], Config]) -> None:
        self._providers = providers
        self._default = default
        self._config = config

    @property
    def config(self) -> Config:
        """It is replaced whole, so that a call never sees half of a change."""
        return self._config()

    @property
    def has_models(self) -> bool:
        return has_models(self._default, self.config)

    def shares_provider(self, chain: Chain, own: Chain) -> bool:
        """Whether a chain begins at the provider that an agent's settings are written for."""
        default: Any = self._default or self.config.model
        return _shares_provider(chain[0], own or default)

    async def choose(self, query: RouteQuery, request: ModelRequest) -> list[Choice]:
        """The first chain that has a model good enough. Raises rather than go below the floor."""
        config = self.config
        unmet: dict[str, str] = {}
        for chain, reason, home, cheapest in self._chains(config, query, request):
            choices = [
                await self.describe(model, reason, request.settings, config, home)
                for model in chain
            ]
            if query.needs or cheapest:
                for choice in choices:
                    if why := _unfit(choice.info, query.needs, request if cheapest else None):
                        unmet[choice.name] = why
                    else:
                        unmet.pop(choice.name, None)
                passed = f", passing over {', '.join(unmet)}" * bool(unmet)
                choices = [
                    replace(c, reason=reason + passed) for c in choices if c.name not in unmet
                ]
            if choices:
                return sorted(choices, key=lambda c: _price(c, request)) if cheapest else choices
        if not unmet:
            raise no_model(request.agent)
        reasons = "; ".join(f"{name} {why}" for name, why in unmet.items())
        raise ModelError(f"no model is good enough for {request.agent}: {reasons}", code="no_model")

    async def describe(
        self,
        model: str | Model,
        reason: str,
        settings: Mapping[str, Any],
        config: Config,
        home: Chain = (),
    ) -> Choice:
        """`home` is the chain whose first model the settings were written for."""
        name, info = name_of(model), await self._providers.describe(model)
        if override := config.models.get(name):
            info = overridden(info, override)
        if not _shares_provider(model, home):
            settings = portable(settings)
            if isinstance(model, str):
                settings = for_another_provider(settings, model, info)
        if home and model != home[0] and (most := info.output_tokens):
            limits = (key for key in REPLY_LIMITS if (settings.get(key) or 0) > most)
            settings = {**settings, **dict.fromkeys(limits, most)}
        if override:
            settings = {**override.settings, **settings}
        context = settings.get("num_ctx") or (override and override.context_tokens)
        if context and name.startswith("ollama"):  # which silently cuts a prompt past `num_ctx`
            settings = {**settings, "num_ctx": context}
            info = replace(info, context_tokens=context)
        repriced = bool(override and (override.input_price, override.output_price) != (None, None))
        return Choice(model, name, info, reason, settings, repriced)

    def _chains(
        self, config: Config, query: RouteQuery, request: ModelRequest
    ) -> Iterator[tuple[Chain, str, Chain, bool]]:
        """Each chain, its reason, the chain that the settings were written for, and `cheapest`."""
        default: Any = self._default or config.model
        home = query.own or default
        if query.named:
            yield query.named, query.named_by, home or query.named, False
            return
        for route in config.routes:
            if reason := _match(route, query, request):
                chain: Any = route.model
                yield chain, reason, home, route.cheapest
        yield home, f"agent:{request.agent}" if query.own else "default", home, False


def _shares_provider(model: str | Model, home: Chain) -> bool:
    return bool(home) and provider_of(name_of(model)) == provider_of(name_of(home[0]))


def _match(route: Route, query: RouteQuery, request: ModelRequest) -> str | None:
    """Why the route applies, if it does."""
    needed = query.needs.capabilities if query.needs else ()
    conditions: dict[str, tuple[str | None, Collection[str]]] = {
        "phase": (route.phase, [query.phase]),
        "agent": (route.agent, [request.agent]),
        "role": (route.role, query.roles),
        "tag": (route.tag, query.tags),
        "capability": (route.capability, [*needed, *_used(request)] if route.capability else []),
    }
    if any(value is not None and value not in among for value, among in conditions.values()):
        return None
    reasons = [f"{name}:{value}" for name, (value, _) in conditions.items() if value is not None]
    return " ".join([*reasons, *["cheapest capable"] * route.cheapest]) or "route"


def _unfit(info: ModelInfo, needs: Needs | None, request: ModelRequest | None) -> str | None:
    return shortfall(info, needs or Needs(), _used(request) if request else ())


def _used(request: ModelRequest) -> list[Capability]:
    files = {file.media_type for message in request.messages for file in message.attachments}
    used: dict[Capability, object] = {
        "tools": request.tools,
        "structured_output": request.output.schema and not request.tools,
        "pdf": "application/pdf" in files,
        "images": files - {"application/pdf"},
    }
    return [name for name, is_used in used.items() if is_used]


def _price(choice: Choice, request: ModelRequest) -> tuple[bool, float, str]:
    """One that would have the prompt trimmed comes after any that takes it whole."""
    tokens = estimate(request)
    cost = choice.info.cost(tokens, _TYPICAL_OUTPUT_TOKENS)
    too_small = tokens > (choice.info.context_tokens or math.inf)
    return too_small, math.inf if cost is None else cost, choice.name
