"""Which model a role stands for: models.yaml, and what overrides it."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ampere import ModelError, UsageError
from ampere_meditator.archml.elements import suggestion
from ampere_meditator.files import read_text

Role = Literal["voice", "utility"]

DEFAULT_FILE = Path("config/models.yaml")

_OPENROUTER = "https://openrouter.ai/api/v1"
_STANDARD_PROVIDERS = {
    "openrouter": {"baseURL": _OPENROUTER, "apiKey": "${OPENROUTER_API_KEY}"},
    "local": {
        "baseURL": "${LOCAL_LLM_BASE_URL:http://localhost:1248}",
        "apiKey": "${LOCAL_LLM_API_KEY:none}",
        "thinking": "${LOCAL_LLM_THINKING:0}",
    },
}
_CONTINUE_A_REPLY = ("anthropic/", "openrouter/", "ollama_chat/")
_GO_ON: dict[str, Any] = {"continue_final_message": True, "add_generation_prompt": False}
_LENIENT = {"drop_params": True}  # or a model that takes no temperature would refuse every call
_NO_MODEL = "pass --model, or --dry-run for none, or name the roles in config/models.yaml"


@dataclass(frozen=True)
class Voice:
    """A model as the relay knows it. `prefill` says that it may go on from a begun reply."""

    model: Any
    settings: Mapping[str, Any] = field(default_factory=dict, repr=False)
    prefill: bool = False
    # More settings, for a burst without prefill and for one with it.
    beginning: Mapping[str, Any] = field(default_factory=dict)
    continuing: Mapping[str, Any] = field(default_factory=dict)

    @property
    def is_embedded(self) -> bool:
        return isinstance(self.model, str) and self.model.startswith("local/")


class _Section(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, str_strip_whitespace=True)


class _Provider(_Section):
    base_url: str = Field("", alias="baseURL")
    api_key: str | None = Field(None, alias="apiKey")
    thinking: bool | Literal[""] = False


class _Choice(_Section):
    provider: str
    model: str = Field(min_length=1)


class _Profile(_Section):
    roles: dict[str, str] = {}


class _Registry(_Section):
    default_profile: str | None = Field(None, alias="defaultProfile")
    providers: dict[str, _Provider] = {}
    roles: dict[str, _Choice] = {}
    presets: dict[str, _Choice] = {}
    profiles: dict[str, _Profile] = {}


class Models:
    """`fixed` stands for both roles, unless `overrides` has a reference for one."""

    def __init__(
        self, file: Path | None, profile: str | None, fixed: Any, overrides: Mapping[Role, str]
    ) -> None:
        self._fixed = fixed
        self._overrides = overrides
        needed = not fixed or overrides
        self._file = file or (DEFAULT_FILE if needed and DEFAULT_FILE.exists() else None)
        self._registry = registry = _load(self._file)
        profile = profile or registry.default_profile
        if profile and needed and profile not in registry.profiles:
            raise self._fault(f"no profile {profile}; {suggestion(profile, registry.profiles)}")
        self._profile = registry.profiles.get(profile or "", _Profile()).roles

    def resolve(self, reference: str, role: Role) -> Voice:
        if self._fixed and role not in self._overrides:
            named = isinstance(self._fixed, str)
            return Voice(
                self._fixed, _LENIENT, not named or self._fixed.startswith(_CONTINUE_A_REPLY)
            )
        choice = self._choose(self._overrides.get(role, reference).strip())
        providers = self._registry.providers
        if choice.provider not in providers:
            raise self._fault(
                f"no provider {choice.provider}; {suggestion(choice.provider, providers)}"
            )
        return self._voice(choice, providers[choice.provider])

    def _choose(self, reference: str) -> _Choice:
        registry = self._registry
        if reference not in registry.presets:
            reference = self._profile.get(reference, reference)
        if reference.startswith("local/"):
            return _Choice(provider="local", model=reference.removeprefix("local/") or "default")
        if "/" in reference:
            return _Choice(provider="openrouter", model=reference)
        known = registry.roles | registry.presets
        if reference not in known:
            advice = suggestion(reference, known) if known else _NO_MODEL
            raise self._fault(f"no model is named {reference}; {advice}")
        return known[reference]

    def _voice(self, choice: _Choice, provider: _Provider) -> Voice:
        connection = {
            "api_base": provider.base_url,
            "api_key": provider.api_key or "none",
            **_LENIENT,
        }
        if choice.provider == "openrouter":
            if not provider.api_key:
                raise self._fault(f"openrouter has no key; set OPENROUTER_API_KEY, or {_NO_MODEL}")
            connection["api_base"] = provider.base_url or _OPENROUTER
            # Hidden reasoning would use up a burst's tokens, and show nothing.
            quiet = {"extra_body": {"reasoning": {"enabled": bool(provider.thinking)}}}
            return Voice(f"openrouter/{choice.model}", connection | quiet, not provider.thinking)
        if not provider.base_url:
            raise self._fault(f"the provider {choice.provider} needs a baseURL")
        plain = {"chat_template_kwargs": {"enable_thinking": False}}
        thinking = {"chat_template_kwargs": {"enable_thinking": bool(provider.thinking)}}
        return Voice(
            f"hosted_vllm/{choice.model}",
            connection | {"extra_body": plain},
            not provider.thinking,
            {"extra_body": thinking},
            {"extra_body": plain | _GO_ON},
        )

    def _fault(self, what: str) -> UsageError:
        return UsageError(f"{self._file}: {what}" if self._file else what)


def _load(file: Path | None) -> _Registry:
    try:
        # Every scalar stays text, or a model named 1.10 or no would become something else.
        written = yaml.load(read_text(file), yaml.BaseLoader) if file else {}
        if not isinstance(written, dict):
            raise UsageError(f"{file} must have the sections providers, roles and profiles")
        written = {section: value for section, value in written.items() if value}
        if isinstance(own := written.get("providers", {}), dict):
            written["providers"] = _STANDARD_PROVIDERS | own
        return _Registry.model_validate(_expanded(written))
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{file}, line {mark.line + 1}" if mark else file
        raise UsageError(f"{place}: {getattr(error, 'problem', 'it is not YAML')}") from None
    except RecursionError:
        raise UsageError(f"{file} is nested too deeply") from None
    except ValidationError as error:
        fault = error.errors()[0]
        what = "write key: value lines under it" if "type" in fault["type"] else fault["msg"]
        raise UsageError(f"{file}: {'.'.join(map(str, fault['loc']))}: {what}") from None


def _expanded(value: object, depth: int = 0) -> object:
    if isinstance(value, dict) and depth < 4:
        return {key: _expanded(inner, depth + 1) for key, inner in value.items()}
    if not isinstance(value, str):
        return value
    return re.sub(r"\$\{(\w+)(?::([^}]*))?\}", lambda m: os.environ.get(m[1]) or m[2] or "", value)


@contextmanager
def allowing_silence() -> Iterator[None]:
    """A mind may have nothing to add, which the relay takes for a failure."""
    try:
        yield
    except ModelError as error:
        if error.code != "empty":
            raise
