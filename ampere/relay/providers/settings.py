"""Which settings a provider and a model take."""

import re
from collections.abc import Mapping
from typing import Any

from ampere.relay.catalogue import ModelInfo
from ampere.relay.model import LOCAL, provider_of
from ampere.relay.providers.listings import Listing


def names(words: str) -> frozenset[str]:
    return frozenset(words.split())


_SAMPLING = names("logprobs temperature top_logprobs top_p")
_PENALTIES = names("frequency_penalty logit_bias presence_penalty")
# These tune a reply, and leaving one out still gives a reply of the same kind.
TUNING = _SAMPLING | _PENALTIES
TUNING |= names("n parallel_tool_calls reasoning_effort seed stop thinking verbosity")
_COMMON = TUNING
_COMMON |= names("drop_params max_completion_tokens max_tokens timeout tool_choice use_litellm")
_SELF_HOSTED = (LOCAL, "hosted_vllm/", "llamafile/", "lm_studio/", "ollama")
_WITH_TOP_K = ("anthropic", "gemini", "openrouter", "together_ai", "vertex_ai")
_REASONS = re.compile(r"(?:^|/)(?:o\d|gpt-[5-9](?!.*-chat))")


def for_another_provider(settings: Mapping[str, Any], name: str, info: ModelInfo) -> dict[str, Any]:
    """Those that mean the same to a provider that they were not written for."""
    taken = {*settings} if name.startswith(_SELF_HOSTED) else {*_COMMON}
    if provider_of(name) in _WITH_TOP_K:
        taken.add("top_k")
    if "reasoning" not in (info.capabilities or ()):
        taken.discard("reasoning_effort")
    if "claude" not in name:
        taken.discard("thinking")
    return {key: value for key, value in settings.items() if key in taken}


def effort_of(settings: Mapping[str, Any]) -> str | None:
    effort = settings.get("reasoning_effort")
    return effort.get("effort") if isinstance(effort, Mapping) else effort


def reasons(model: str, listing: Listing) -> bool:
    """Whether it is one of OpenAI's reasoning models."""
    return bool(listing.supports("reasoning") if listing.entry else _REASONS.search(model))


def refused_by_openai(settings: Mapping[str, Any], model: str, listing: Listing) -> set[str]:
    refused, effort = {"thinking"}, effort_of(settings)
    if listing.entry:  # or else the server may be anyone's
        refused |= {"top_k", "min_p", "repetition_penalty"}
    if not reasons(model, listing):
        return refused | {"reasoning_effort", "verbosity"} if listing.entry else refused
    is_taken = listing.supports(f"{effort}_reasoning_effort")
    if is_taken is False or (listing.entry and effort in ("max", "xhigh") and not is_taken):
        refused.add("reasoning_effort")
        effort = None
    if (effort or listing.entry.get("default_reasoning_effort")) != "none":
        refused |= _SAMPLING
    return refused | _PENALTIES | {"stop"} | ({"verbosity"} if model.startswith("o") else set())


def refused_by_claude(settings: Mapping[str, Any]) -> set[str]:
    refused = {*_PENALTIES, "logprobs", "top_logprobs", "n", "seed", "verbosity"}
    if is_thinking(settings):
        refused |= {"temperature", "top_p", "top_k"}
    elif settings.get("temperature", 0) > 1:
        refused.add("temperature")
    elif "temperature" in settings:
        refused.add("top_p")  # it takes one or the other
    return refused


def is_thinking(settings: Mapping[str, Any]) -> bool:
    """Whether these settings ask Claude to think."""
    asked = (settings.get("thinking") or {}).get("type") in ("enabled", "adaptive")
    return asked or effort_of(settings) not in (None, "none")
