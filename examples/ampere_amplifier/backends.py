"""Which models there are, and the schedule that they are used on. The relay enforces all of it."""

import os
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any
from urllib.parse import urlsplit

from ampere import UsageError
from ampere.config import Budget, Config, ModelInfo, ProviderLimit, Retention, Route

EMBEDDED = "local/HuggingFaceTB/SmolLM2-135M-Instruct"

_GLM_KEYS = ("ZAI_API_KEY", "Z_AI_API_KEY", "ZHIPUAI_API_KEY")
_CLOUD_CALLS_A_DAY = 1000  # for each model, since one with no known price escapes a dollar cap


@dataclass(frozen=True)
class Backends:
    """`chain` is tried in order, and `cloud` is the part of it to escalate to."""

    chain: Sequence[Any]
    cloud: Sequence[Any]

    @classmethod
    def available(
        cls, ollama: str, glm: str, deepseek: str, cloud: list[Any] | None, budget: float
    ) -> "Backends":
        """`cloud` stands in for GLM and DeepSeek."""
        keyed = {f"zai/{glm}": _glm_key(), f"deepseek/{deepseek}": os.getenv("DEEPSEEK_API_KEY")}
        if cloud is None:
            cloud = [name for name, key in keyed.items() if key and budget]
        chain = [f"ollama_chat/{ollama}"] * _ollama_listens() + cloud
        chain += [EMBEDDED] * bool(find_spec("mistralrs"))
        if not chain:
            raise UsageError(
                "there is no model: pass --model, start Ollama, set ZAI_API_KEY or "
                'DEEPSEEK_API_KEY, or in a clone of Ampere run pip install ".[local]"'
            )
        return cls(chain, cloud)

    def config(self, dollars_a_day: float, retention: Retention | None) -> Config:
        local = [model for model in self.chain if model not in self.cloud]
        return Config(
            routes=[Route([*self.cloud, *local], tag="cloud"), Route(self.chain, tag="local")],
            models={m: ModelInfo(settings=_settings(m)) for m in self.chain if isinstance(m, str)},
            # With one call at a time, priority and then taking turns decide whose it is.
            providers={name_of(model): ProviderLimit(concurrent=1) for model in local},
            budgets=[
                Budget(dollars=dollars_a_day, per="day", allow_unpriced=True),
                *(
                    Budget(calls=_CLOUD_CALLS_A_DAY, per="day", model=name_of(m))
                    for m in self.cloud
                ),
            ],
            retention=retention,
        )


def name_of(model: Any) -> str:
    return model if isinstance(model, str) else str(model.name)


def _settings(model: str) -> dict[str, Any]:
    key = _glm_key() if model.startswith("zai/") else None
    return {"api_key": key} if key else {}


def _glm_key() -> str | None:
    return next(filter(None, map(os.getenv, _GLM_KEYS)), None)


def _ollama_listens() -> bool:
    """Asked once, or every thought would wait out the retries of a server that is not there."""
    try:
        address = urlsplit(os.getenv("OLLAMA_API_BASE") or "http://localhost:11434")
        if not address.hostname:
            raise UsageError("OLLAMA_API_BASE must begin with http:// or https://")
        port = address.port or (443 if address.scheme == "https" else 80)
        socket.create_connection((address.hostname, port), timeout=1).close()
    except (OSError, ValueError):
        return False
    return True
