"""What litellm's catalogue says of a model: its limits, what it supports, and its prices.

The catalogue is read as a file, which takes a hundredth of the time that importing litellm does.
"""

import importlib
import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from ampere.relay.catalogue import Capability, ModelInfo

_FILE = "model_prices_and_context_window_backup.json"
_CAPABILITIES: dict[Capability, str] = {
    "tools": "function_calling",
    "structured_output": "response_schema",
    "images": "vision",
    "pdf": "pdf_input",
    "reasoning": "reasoning",
}
_INPUT, _OUTPUT = "input_cost_per_token", "output_cost_per_token"
_CACHE_READ, _CACHE_WRITE = "cache_read_input_token_cost", "cache_creation_input_token_cost"
_CACHE_WRITE_FOR_AN_HOUR = f"{_CACHE_WRITE}_above_1hr"
_LONG_PROMPT = re.compile(rf"{_INPUT}(_above_(\d+)k_tokens)")


@dataclass(slots=True)
class Bill:
    """What a provider counted. `input` and `output` are totals, and the rest are parts of them."""

    input: int = 0
    output: int = 0
    cached: int = 0
    cache_written: int = 0
    cache_written_for_an_hour: int = 0
    reasoning: int = 0
    searches: int = 0
    service_tier: str | None = None
    speed: str | None = None
    inference_geo: str | None = None
    dollars: float | None = None  # as OpenRouter and other gateways report


def catalogue() -> Mapping[str, Any]:
    """It blocks. A program may have added to litellm's own, or asked it for the latest."""
    is_bundled = os.environ.get("LITELLM_LOCAL_MODEL_COST_MAP", "true").lower() == "true"
    if is_bundled and "litellm" not in sys.modules:
        return _bundled()
    client = importlib.import_module(f"{__package__}.clients.through_litellm")  # which sets it up
    prices: Mapping[str, Any] = client.litellm.model_cost
    return prices


@cache
def _bundled() -> Mapping[str, Any]:
    spec = find_spec("litellm")
    assert spec and spec.origin
    table: Mapping[str, Any] = from_json(Path(spec.origin).with_name(_FILE).read_bytes())
    return table


class Listing:
    """One model's entry, which is empty for an unknown model."""

    def __init__(self, table: Mapping[str, Any], provider: str, model: str) -> None:
        provider = "ollama" if provider.startswith("ollama") else provider
        entry = table.get(f"{provider}/{model}") or {}
        bare = table.get(model, {})
        bare = table.get(bare.get("alias_of"), bare)
        if not entry and bare.get("litellm_provider", "").startswith(provider):
            entry = bare
        self.entry: dict[str, Any] = dict(table.get(entry.get("alias_of", ""), entry))
        if provider == "ollama" and not model.endswith("cloud"):
            self.entry |= {_INPUT: 0, _OUTPUT: 0}
        steps = filter(None, map(_LONG_PROMPT.fullmatch, self.entry))
        self._long_prompts = sorted(((int(s[2]) * 1000, s[1]) for s in steps), reverse=True)
        fees = self.entry.get("search_context_cost_per_query") or {}
        self._search_fee = float(fees.get("search_context_size_medium", 0))
        self.info = self._info(self._price(_INPUT, 0, None), self._price(_OUTPUT, 0, None))

    def supports(self, feature: str) -> bool | None:
        """`None` if the catalogue does not say."""
        return self.entry.get(f"supports_{feature}")

    def cost(self, bill: Bill) -> float | None:
        if bill.dollars:
            return bill.dollars
        if not self.info.is_priced:
            return None

        def cost_of(tokens: int, *names: str) -> float:
            """At the first of these prices that the model has."""
            for name in names if tokens else ():
                if (price := self._price(name, bill.input, bill.service_tier)) is not None:
                    return tokens * price
            return 0

        lasting = bill.cache_written_for_an_hour
        tokens = (
            cost_of(bill.input - bill.cached - bill.cache_written, _INPUT)
            + cost_of(bill.cached, _CACHE_READ, _INPUT)
            + cost_of(bill.cache_written - lasting, _CACHE_WRITE, _INPUT)
            + cost_of(lasting, _CACHE_WRITE_FOR_AN_HOUR, _CACHE_WRITE, _INPUT)
            + cost_of(bill.output, _OUTPUT)
            + bill.reasoning * self._reasoning_premium()
        )
        searches = bill.searches * self._search_fee
        return tokens * self._multiplier(bill.speed, bill.inference_geo) + searches

    def most_fees(self, settings: Mapping[str, Any]) -> float:
        """For the searches that these settings allow. Only Anthropic's tool can bound them."""
        searching = (tool for tool in settings.get("tools") or () if "search" in str(tool).lower())
        return self._search_fee * sum(int(tool.get("max_uses") or 1) for tool in searching)

    def dearest(self, settings: Mapping[str, Any], input_tokens: int) -> ModelInfo | None:
        """With the prompt written to the cache, and a cheap tier served as the ordinary one."""
        if not self.info.is_priced:
            return None
        settings = {**settings, **(settings.get("extra_body") or {})}
        times = self._multiplier(settings.get("speed"), settings.get("inference_geo"))

        def most(*names: str) -> float:
            tiers = None, settings.get("service_tier")
            return max(self._price(n, input_tokens, tier) or 0 for n in names for tier in tiers)

        writes = [_CACHE_WRITE, *[_CACHE_WRITE_FOR_AN_HOUR] * ("cache_control" in settings)]
        written = most(_OUTPUT) + max(0, self._reasoning_premium())
        return self._info(most(_INPUT, *writes) * times, written * times)

    def _price(self, name: str, input_tokens: int, service_tier: str | None) -> float | None:
        entry = self.entry
        if steps := entry.get("tiered_pricing"):
            fitting = (step for step in steps if input_tokens <= step.get("range", [0, 0])[1])
            entry = entry | next(fitting, steps[-1])
        size = next((suffix for least, suffix in self._long_prompts if input_tokens > least), "")
        tier = "_priority" if service_tier == "fast" else f"_{service_tier}"
        for key in name + size + tier, name + size, name + tier, name:
            if (price := entry.get(key)) is not None:
                return float(price)
        return None

    def _reasoning_premium(self) -> float:
        reasoning = self.entry.get("output_cost_per_reasoning_token")
        return float(reasoning - self.entry.get(_OUTPUT, reasoning)) if reasoning else 0

    def _multiplier(self, speed: str | None, geography: str | None) -> float:
        factors = self.entry.get("provider_specific_entry") or {}
        return float(factors.get(speed, 1) * factors.get(geography, 1))

    def _info(self, input_price: float | None, output_price: float | None) -> ModelInfo:
        return ModelInfo(
            input_price=None if input_price is None else input_price * 1e6,
            output_price=None if output_price is None else output_price * 1e6,
            context_tokens=self.entry.get("max_input_tokens") or None,
            output_tokens=self.entry.get("max_output_tokens") or None,
            capabilities=[name for name, key in _CAPABILITIES.items() if self.supports(key)],
        )
