"""Decides which models a call may go to, in what order, and why."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ampere.errors import ModelError
from ampere.relay.catalogue import Capability, ModelInfo, Needs, overridden, shortfall
from ampere.relay.config import Config, Route
from ampere.relay.model import Model, ModelRequest, name_of
from ampere.relay.relay import Relay, no_model
from ampere.relay.trimming import estimate

# Other settings that are not numbers say where and as whom to connect. They stay off the log,
# and go only to the provider they were written for.
_PORTABLE = frozenset({"reasoning_effort", "stop", "thinking", "tool_choice", "verbosity"})
_TYPICAL_OUTPUT_TOKENS = 500

Chain = Sequence[str | Model]


@dataclass(frozen=True, slots=True)
class Wanted:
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


class Router:
    def __init__(self, relay: Relay, default: Chain, config: Callable[[], Config]) -> None:
        self._relay = relay
        self._default = default
        self._config = config

    @property
    def config(self) -> Config:
        """It is replaced whole, so that a call never sees half of a change."""
        return self._config()

    @property
    def has_models(self) -> bool:
        return has_models(self._default, self.config)

    async def choose(self, wanted: Wanted, request: ModelRequest) -> list[Choice]:
        """The first chain that has a model good enough. Raises rather than go below the floor."""
        config = self.config
        unmet: dict[str, str] = {}
        for chain, reason, home, cheapest in self._chains(config, wanted, request):
            choices = [
                await self.describe(model, reason, _settings_for(model, home, request), config)
                for model in chain
            ]
            if wanted.needs or cheapest:
                for choice in choices:
                    if why := _unfit(choice.info, wanted.needs, request if cheapest else None):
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
        raise ModelError(f"no model is good enough for {request.agent}: {reasons}")

    async def describe(
        self, model: str | Model, reason: str, settings: Mapping[str, Any], config: Config
    ) -> Choice:
        name, info = name_of(model), await self._relay.describe(model)
        if (override := config.models.get(name)) is None:
            return Choice(model, name, info, reason, settings, False)
        repriced = (override.input_price, override.output_price) != (None, None)
        settings = {**override.settings, **settings}
        return Choice(model, name, overridden(info, override), reason, settings, repriced)

    def _chains(
        self, config: Config, wanted: Wanted, request: ModelRequest
    ) -> Iterator[tuple[Chain, str, Chain, bool]]:
        """Each chain, its reason, the chain that the settings were written for, and `cheapest`."""
        default: Any = self._default or config.model
        home = wanted.own or default
        if wanted.named:
            yield wanted.named, wanted.named_by, home or wanted.named, False
            return
        for route in config.routes:
            if reason := _match(route, wanted, request):
                chain: Any = route.model
                yield chain, reason, home, route.cheapest
        yield home, f"agent:{request.agent}" if wanted.own else "default", home, False


def _settings_for(model: str | Model, home: Chain, request: ModelRequest) -> Mapping[str, Any]:
    if home and (model is home[0] or provider_of(name_of(model)) == provider_of(name_of(home[0]))):
        return request.settings
    return portable(request.settings)


def provider_of(name: str) -> str:
    return name.partition("/")[0]


def _match(route: Route, wanted: Wanted, request: ModelRequest) -> str | None:
    """Why the route applies, if it does."""
    needed = wanted.needs.capabilities if wanted.needs else ()
    conditions: dict[str, tuple[str | None, Collection[str]]] = {
        "phase": (route.phase, [wanted.phase]),
        "agent": (route.agent, [request.agent]),
        "role": (route.role, wanted.roles),
        "tag": (route.tag, wanted.tags),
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
