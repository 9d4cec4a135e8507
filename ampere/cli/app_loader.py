"""Finds the agents in a Python file or module, or in an arc."""

import importlib
import importlib.util
import re
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from ampere.arcs.arc import Arc
from ampere.arcs.definition.files import SUFFIXES, arc_names
from ampere.bus.encoding.registry import Registry
from ampere.bus.events.attachment import AttachmentSources
from ampere.bus.events.base import Builtin, Event
from ampere.bus.events.user_message import UserMessage
from ampere.cli.exit_deadline import EXIT_DEADLINE
from ampere.cli.output.terminal import complain
from ampere.cli.session import default_config
from ampere.errors import UsageError, describe
from ampere.limits import Limits
from ampere.propel.agent import Agent
from ampere.propel.spec import AgentSpec, names_its_trigger
from ampere.relay.config import Config
from ampere.relay.model import Model
from ampere.runtime.runtime import Runtime

# An earlier release printed this name in a command for replaying the demo.
_RENAMED = {"ampere.cli.mailroom": "ampere.cli.demo_agents"}


class App:
    """The module may also set `agents`, `model`, `config`, `deps`, `grants` and the like."""

    def __init__(self, name: str) -> None:
        self.name = name
        if re.fullmatch(r"[\w.]{2,}:\w+", name):
            raise UsageError(f"APP is a file or module alone: {name.partition(':')[0]}")
        if "://" in name:
            raise UsageError("APP is a Python file or module, or an arc; give a log with --db")
        try:
            is_arc = Path(name).suffix.lower() in SUFFIXES or (
                "." not in name and name in arc_names(Path())
            )
            self._names = {"arc": Arc.load(name)} if is_arc else vars(_import(name))
            self.arcs = self._instances(Arc)
            self.agents = self._find_agents()
        except UsageError:
            raise
        except (Exception, SystemExit) as error:
            raise UsageError(
                f"cannot load {name}{_line_in(name, error)}: {describe(error)}"
            ) from None
        if not self.agents:
            raise UsageError(f"{name} has no agent: define a subclass of Agent[Trigger, Output]")
        self.specs = [AgentSpec(agent) for agent in self.agents]
        self.deps = self._names.get("deps")
        self.scores = self._setting("scores", dict) or {}
        self.limits = self._setting("limits", Limits) or Limits()
        EXIT_DEADLINE.seconds = self.limits.shutdown_seconds
        own = [kind for kind in self._classes(Event) if not issubclass(kind, Builtin)]
        self._registry = Registry([*own, *(kind for b in self.specs for kind in b.event_types)])

    @property
    def is_one_team(self) -> bool:
        return any(len(arc.agents) == len(self.agents) for arc in self.arcs)

    def runtime(self, db: str, model: str | None, config: Path | None, **options: Any) -> Runtime:
        own = self._setting("config", Config | str | Path)
        if not config and isinstance(own, Config) and (file := default_config()):
            complain(f"{self.name} sets `config`, so {file} is not read", "note")
        granted = self._setting("grants", dict) or {}
        options["grants"] = granted | {
            subject: [*granted.get(subject, ()), *more]
            for subject, more in options.get("grants", {}).items()
        }
        return Runtime(
            db,
            agents=self.agents,
            model=model or self._setting("model", str | Model | list | tuple),
            config=config or own or default_config(),
            deps=self.deps,
            projections=self._setting("projections", list | tuple) or (),
            limits=self.limits,
            **options,
        )

    @property
    def has_chats(self) -> bool:
        """In any other app, the names `triggers` and `authenticate` may mean something else."""
        mapped = self._setting("triggers", dict) or {}
        return any(UserMessage in it.triggers or callable(mapped.get(it.name)) for it in self.specs)

    def serving(self) -> dict[str, Any]:
        """The module's `triggers` and `authenticate`."""
        return {
            "triggers": self._setting("triggers", dict),
            "authenticate": self._setting("authenticate", Callable),
        }

    def event(self, name: str, text: str) -> Event:
        known = self._registry.user_types()
        kind = known.get(name) or {kind.__name__: kind for kind in known.values()}.get(name)
        if kind is None:
            raise UsageError(f"{self.name} has no event type {name}; it has {', '.join(known)}")
        try:
            return kind.model_validate_json(text, context=AttachmentSources(paths=True))
        except ValueError as error:
            raise UsageError(f"that is not a valid {name}: {describe(error)}") from None

    def _find_agents(self) -> list[Agent[Any, Any]]:
        teams = [agent for arc in self.arcs for agent in arc.agents]
        if listed := self._setting("agents", list | tuple):
            return [*listed, *(agent for agent in teams if agent not in listed)]
        cast = [role.agent for arc in self.arcs for role in arc.roles]
        made = [agent for agent in self._instances(Agent) if agent not in [*cast, *teams]] + teams
        unmade = [
            kind
            for kind in self._classes(Agent)
            if names_its_trigger(kind) and kind not in map(type, made)
        ]
        return [*made, *(kind() for kind in unmade)]

    def _instances(self, kind: type) -> list[Any]:
        return [*{id(v): v for v in self._names.values() if isinstance(v, kind)}.values()]

    def _classes(self, base: type) -> list[Any]:
        public = (value for name, value in self._names.items() if not name.startswith("_"))
        return [*dict.fromkeys(v for v in public if isinstance(v, type) and issubclass(v, base))]

    def _setting(self, name: str, kind: Any) -> Any:
        value = self._names.get(name)
        return value if isinstance(value, kind) else None


def _import(name: str) -> ModuleType:
    path = Path(name)
    if path.suffix != ".py":
        sys.path.insert(0, str(Path.cwd()))
        return importlib.import_module(_RENAMED.get(name, name))
    if not path.is_file():
        raise UsageError(f"there is no file {name}")
    sys.path.insert(0, str(path.resolve().parent))
    # A file named like a module that is in use, such as queue.py, must not replace it.
    module_name = f"{path.stem}_app" if path.stem in sys.modules else path.stem
    spec = importlib.util.spec_from_file_location(module_name, path)
    assert spec and spec.loader
    module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _line_in(name: str, error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename.endswith(Path(name).name)]
    return f", line {lines[-1]}" if lines else ""
