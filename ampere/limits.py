"""Every bound that Ampere enforces, in one place."""

from dataclasses import dataclass, fields

from ampere.errors import UsageError

MIB = 1024 * 1024
DEEPEST_JSON = 200  # pydantic's parser reads no deeper


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Pass as `Runtime(limits=Limits(steps=500))`. docs/limits.md explains each."""

    event_bytes: int = 8 * MIB
    attachment_bytes: int = 32 * MIB
    nesting: int = DEEPEST_JSON
    steps: int = 100
    causal_depth: int = 100
    cycle_runs: int = 1000
    crashes: int = 3
    reasks: int = 2
    model_retries: int = 2
    model_seconds: float = 300
    budgeted_reply_tokens: int = 8192
    tool_seconds: float = 300
    shutdown_seconds: float = 10
    takeover_seconds: float = 30

    def __post_init__(self) -> None:
        for field in fields(self):
            if not getattr(self, field.name) >= 0:
                raise UsageError(f"Limits.{field.name} cannot be negative")
        if self.takeover_seconds < 1:
            raise UsageError("Limits.takeover_seconds must be at least 1")
        if self.nesting > DEEPEST_JSON:
            raise UsageError(f"Limits.nesting can be at most {DEEPEST_JSON}")
