"""na.toml. Arguments beat the environment, which beats the file."""

import os
import tomllib
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, StrictBool, ValidationError, field_validator

from ampere import UsageError
from ampere.config import reading
from ampere_gamebrain import claude_code
from ampere_gamebrain.claude_code import ClaudeCode
from ampere_gamebrain.contract import Closed, hint
from ampere_gamebrain.surfaces import WITHOUT_NATIVE_ANSWER, known

Kind = Literal["scripted", "model", "agent"]

_CLAUDE = "claude-sonnet-5-5"
_TABLES = {
    "brain": "kind model command effort relay copilot turn_policy repair_attempts "
    "transient_attempts agent_timeout deadline_ms",
    "knowledge": "quipu_url engine token_budget guard doctrine follow_tactics",
    "run": "decision_log provider_log world_view_store plan otel game_dir dashboard_game_state",
}
_VARIABLES = {key: f"NA_{key.upper()}" for keys in _TABLES.values() for key in keys.split()} | {
    "kind": "NA_BRAIN",
    "model": "NA_BRAIN_MODEL",
    "effort": "NA_BRAIN_EFFORT",
    "guard": "NA_HANK_GUARD",
    "relay": "AMPERE_CONFIG",
}
_PATHS = {"relay", *_TABLES["run"].split()} - {"otel"}


class Settings(Closed):
    """docs/gamebrain.md explains each."""

    kind: Kind = "scripted"
    model: Any = None
    command: str = "claude"
    effort: str | None = None
    relay: Any = None
    copilot: bool = False
    turn_policy: bool = False
    repair_attempts: Annotated[int, Field(ge=0, le=2)] = 1
    transient_attempts: Annotated[int, Field(ge=1, le=10)] = 2
    agent_timeout: Annotated[float, Field(ge=0, le=1e6)] = 0
    deadline_ms: int = 2500
    quipu_url: str | None = None
    engine: str = "thinker"
    token_budget: Annotated[int, Field(ge=0)] = 0
    guard: bool = True
    doctrine: list[Path] | None = None
    follow_tactics: bool = False
    decision_log: Path | None = None
    provider_log: Path | None = None
    world_view_store: Path | None = None
    plan: Path | None = None
    otel: bool = False
    game_dir: Path | None = None
    dashboard_game_state: Path | None = None
    surface_default: StrictBool = True
    surfaces: dict[str, StrictBool] = {}

    @field_validator("surfaces", mode="before")
    @classmethod
    def _known(cls, switches: Any) -> Any:
        for name, on in switches.items() if isinstance(switches, dict) else ():
            if isinstance(on, dict):
                raise ValueError(f'put an id in quotes, as in "{name}.{next(iter(on), "")}" = true')
            if known(name) in WITHOUT_NATIVE_ANSWER and on is True:
                raise ValueError(f"{name} has no native answer to fall back on, so it stays off")
        return switches

    @property
    def brain_name(self) -> str:
        return claude_code.NAME if isinstance(self.model, ClaudeCode) else self.kind

    @property
    def model_name(self) -> str | None:
        name = self.model.name if isinstance(self.model, ClaudeCode) else self.model
        return name if self.kind == "model" and isinstance(name, str) else None

    def is_on(self, surface: str | None) -> bool:
        if not surface:
            return True
        default = self.surface_default and surface not in WITHOUT_NATIVE_ANSWER
        return self.surfaces.get(surface, default)


def load(config: str | PathLike[str] | None, **given: Any) -> Settings:
    """A model that is `given` implies the model brain."""
    given = {key: value for key, value in given.items() if value is not None}
    found = _from_file(config)
    outside = {key: value for key, name in _VARIABLES.items() if (value := os.environ.get(name))}
    found |= outside | ({"kind": "model"} if "model" in given else {}) | given
    if isinstance(found.get("doctrine"), str):
        found["doctrine"] = found["doctrine"].split(os.pathsep)
    try:
        settings = Settings.model_validate(_with_brain(found))
    except ValidationError as error:
        key, why = str(error.errors()[0]["loc"][0]), error.errors()[0]["msg"]
        name = _VARIABLES[key] if key in outside and key not in given else key
        raise UsageError(f"{name}: {why.removeprefix('Value error, ')}") from None
    if settings.kind == "model" and not (settings.model or settings.relay):
        raise UsageError("the model brain needs a model: pass --model, or set one under [brain]")
    return settings


def brain_named(config: Path | None) -> str | None:
    """By the environment or the file."""
    return os.environ.get("NA_BRAIN") or _from_file(config).get("kind")


def _from_file(config: str | PathLike[str] | None) -> dict[str, Any]:
    if not (config := config or os.environ.get("NA_CONFIG")):
        return {}
    with reading(path := Path(config)) as text:
        found: dict[str, Any] = {"surface_default": False}
        for table, content in tomllib.loads(text).items():
            if table in ("surface_default", "surfaces"):
                found[table] = content
            elif table in _TABLES and isinstance(content, dict):
                found |= _checked_table(table, content)
            else:
                raise ValueError(f"{table} is none of the tables {', '.join(_TABLES)} or surfaces")
        Settings.model_validate(_with_brain(found))
    for key in found.keys() & _PATHS:
        found[key] = path.parent / Path(str(found[key])).expanduser()
    if "/" in found.get("command", ""):  # a bare name is looked for on PATH
        found["command"] = str(path.parent.absolute() / Path(found["command"]).expanduser())
    if "doctrine" in found:
        found["doctrine"] = [path.parent / Path(name).expanduser() for name in found["doctrine"]]
    return found


def _checked_table(table: str, content: dict[str, Any]) -> dict[str, Any]:
    for key in content:
        if key == "surface_default":
            raise ValueError("surface_default goes at the top, before any table")
        if key not in _TABLES[table].split():
            raise ValueError(f"[{table}] has no key {key}{hint(key, _TABLES[table].split())}")
    return {key: value for key, value in content.items() if value != ""}


def _with_brain(found: dict[str, Any]) -> dict[str, Any]:
    """The original's names for its brains."""
    if found.get("kind") == claude_code.NAME:
        command, named = str(found.get("command") or "claude"), found.get("model")
        return found | {"kind": "model", "model": ClaudeCode(command, named and str(named))}
    if found.get("kind") != "claude":
        return found
    model = str(found.get("model") or _CLAUDE)
    return found | {"kind": "model", "model": model if "/" in model else f"anthropic/{model}"}
