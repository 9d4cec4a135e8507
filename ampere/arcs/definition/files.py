"""Arcs as YAML, and a project's overlay on a built-in one."""

from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, Field, PositiveFloat, field_validator

from ampere.arcs.definition import builtin_arcs
from ampere.arcs.definition.role import SPELT_EITHER_WAY, Name, Names, Role
from ampere.arcs.definition.spec import MOST_STEPS
from ampere.arcs.definition.steps import Orchestration
from ampere.errors import UsageError
from ampere.relay.budgets.budget import Budget
from ampere.relay.catalogue import Quality
from ampere.yaml_files import reading_yaml

T = TypeVar("T")

OVERLAY = Path(".ampere/arc.yaml")
SUFFIXES = (".yaml", ".yml")


def _lower(value: object) -> object:
    return value.lower() if isinstance(value, str) else value


class _Orchestration(BaseModel):
    model_config = SPELT_EITHER_WAY

    type: Annotated[Orchestration, BeforeValidator(_lower)] = "sequential"
    order: Names = ()


class _File(BaseModel):
    model_config = SPELT_EITHER_WAY

    name: Name
    description: str = ""
    agents: list[Role] = Field(min_length=1, max_length=MOST_STEPS)
    orchestration: _Orchestration = Field(default_factory=_Orchestration)
    minimum_rung: Quality | None = None
    budget: Budget | None = None
    workspace: Path = Path("workspace")
    command_seconds: PositiveFloat = 120

    @field_validator("budget", mode="before")
    @classmethod
    def _per_run(cls, caps: object) -> object:
        return {"per": "run"} | caps if isinstance(caps, dict) else caps

    @field_validator("orchestration", mode="before")
    @classmethod
    def _type_alone(cls, written: object) -> object:
        return {"type": written} if isinstance(written, str) else written


def arc_names(project: Path) -> list[str]:
    """The built-in arcs, and the project's own if its overlay declares one."""
    return [*dict.fromkeys([*builtin_arcs.NAMES, *filter(None, [_overlaid_name(project)])])]


def load_arc(source: str | PathLike[str], project: Path, make: Callable[..., T]) -> T:
    name = str(source)
    if Path(name).suffix.lower() in SUFFIXES or not isinstance(source, str):
        with reading_yaml(Path(source)) as data:
            return _build(data, project, make)
    if name == _overlaid_name(project):
        with reading_yaml(project / OVERLAY) as data:
            return _build(
                _over(builtin_arcs.written(name), data) if name in builtin_arcs.NAMES else data,
                project,
                make,
            )
    if name not in builtin_arcs.NAMES:
        known = ", ".join(arc_names(project))
        raise UsageError(f"there is no arc {name!r}; name a .yaml file, or one of {known}")
    return _build(builtin_arcs.written(name), project, make)


def _overlaid_name(project: Path) -> str | None:
    if not (project / OVERLAY).exists():
        return None
    with reading_yaml(project / OVERLAY) as data:
        if not isinstance(name := data.get("name"), str):
            raise ValueError("name: say which arc this is for")
        return name.strip()


def _over(base: dict[str, Any], overlay: dict[str, Any]) -> dict[str, Any]:
    """Roles are merged by name, and new ones follow."""
    theirs = overlay.get("agents", [])
    if not (isinstance(theirs, list) and all(isinstance(role, dict) for role in theirs)):
        return base | overlay  # for the fault to be named
    roles = {role["role"]: role for role in base["agents"]}
    seen, added = set(), []
    for role in theirs:
        name = str(role.get("role")).strip().casefold()
        if name in roles and name not in seen:
            # A role that becomes a command keeps nothing of the model that played it.
            roles[name] = ({} if "command" in role else roles[name]) | role | {"role": name}
        else:
            added.append(role)
        seen.add(name)
    return base | overlay | {"agents": [*roles.values(), *added]}


def _build(data: dict[str, Any], project: Path, make: Callable[..., T]) -> T:
    roles = data.get("agents")
    for role in roles if isinstance(roles, list) else ():
        if isinstance(role, dict) and "agent" in role:
            raise UsageError("`agent` takes a class, so only an arc in Python can have it")
    fields = dict(file := _File.model_validate(data))
    # A file may come from anywhere, and --allow opens up whatever it names here.
    if not (project / file.workspace.expanduser()).resolve().is_relative_to(project.resolve()):
        raise UsageError(f"workspace: {file.workspace} is outside the project")
    fields |= {"orchestration": file.orchestration.type, "order": file.orchestration.order}
    return make(roles=fields.pop("agents"), project=project, **fields)
