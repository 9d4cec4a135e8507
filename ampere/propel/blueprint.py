"""What an agent's class declares, read and checked once."""

import inspect
import typing
from typing import Any

from ampere.bus.event import Event
from ampere.errors import UsageError
from ampere.journal.calls import PHASES
from ampere.plugins.tools import Tool, policy_of
from ampere.propel.agent import Agent
from ampere.relay.chat import FINAL_ANSWER
from ampere.relay.shape import members, shape_of


class Blueprint:
    def __init__(self, agent: Agent[Any, Any]) -> None:
        if not isinstance(agent, Agent):
            hint = f": write {agent.__name__}()" if isinstance(agent, type) else ""
            raise UsageError(f"{agent!r} is not an instance of an Agent{hint}")
        kind = type(agent)
        self.agent = agent
        self.name = agent.name
        self.docstring = _docstring(kind)
        trigger, output = _type_arguments(kind) or (None, None)
        self.triggers: tuple[type[Event], ...] = members(trigger)
        self.outputs: tuple[type, ...] = members(output)
        self.overridden = {
            phase
            for phase in PHASES
            if getattr(getattr(agent, phase), "__func__", None) is not getattr(Agent, phase)
        }
        self._check()
        self.output = shape_of(output)
        self.tools = self._find_tools()

    @property
    def event_types(self) -> list[type[Event]]:
        return [kind for kind in (*self.triggers, *self.outputs) if issubclass(kind, Event)]

    @property
    def needs_model(self) -> bool:
        """Whether it is sure to call the runtime's model."""
        return not self.agent.model and "plan" not in self.overridden

    def _check(self) -> None:
        agent, name = self.agent, self.name
        if not (isinstance(name, str) and name and name.isprintable()):
            raise UsageError(f"the name of {type(agent).__name__} must be printable text")
        if not names_its_trigger(type(agent)):
            raise UsageError(
                f"{name} must say which events wake it: class {name}(Agent[SomeEvent, Output])"
            )
        if not all(_is_event(kind) or kind in (str, type(None)) for kind in self.outputs):
            raise UsageError(f"the output of {name} must be an Event, str, None or a union of them")
        if agent.overlap not in ("queue", "parallel", "supersede"):
            raise UsageError(f"{name}.overlap must be 'queue', 'parallel' or 'supersede'")
        least = {"max_concurrent": 1, "max_steps": 1, "max_memories": 0, "max_history": 0}
        for setting, bound in least.items():
            if (value := getattr(agent, setting)) is not None and value < bound:
                raise UsageError(f"{name}.{setting} must be at least {bound}")
        if not callable(agent.instructions):
            raise UsageError(f"{name}.instructions must be a method; fixed text is the docstring")

    def _find_tools(self) -> dict[str, Tool]:
        names = dict.fromkeys(n for kind in reversed(type(self.agent).__mro__) for n in vars(kind))
        methods = [
            getattr(self.agent, name)
            for name in names
            if policy_of(getattr(type(self.agent), name, None))
        ]
        tools: dict[str, Tool] = {}
        for method in methods:
            if method.__name__ == "name" or hasattr(Agent, method.__name__):
                raise UsageError(f"the tool {method.__name__} hides Agent's own; rename it")
        for tool in map(Tool, [*methods, *self.agent.tools]):
            if tool.name in tools or tool.name == FINAL_ANSWER:
                raise UsageError(f"the tool name {tool.name} is already taken in {self.name}")
            tools[tool.name] = tool
        return tools


def names_its_trigger(kind: type) -> bool:
    """False for a base class that leaves the trigger to its subclasses."""
    return all(map(_is_event, members((_type_arguments(kind) or [None])[0])))


def _is_event(kind: object) -> bool:
    return isinstance(kind, type) and issubclass(kind, Event)


def _docstring(kind: type) -> str:
    below_agent = (k for k in kind.__mro__ if issubclass(k, Agent) and k is not Agent)
    return inspect.cleandoc(next((k.__doc__ for k in below_agent if k.__doc__), ""))


def _type_arguments(kind: type) -> tuple[Any, ...] | None:
    """The arguments that reach `Agent[...]`, through any generic classes on the way."""
    if kind is Agent:
        return Agent.__parameters__  # type: ignore[attr-defined, no-any-return]
    for base in vars(kind).get("__orig_bases__", kind.__bases__):
        origin = typing.get_origin(base) or base
        if issubclass(origin, Agent) and (found := _type_arguments(origin)):
            given = dict(zip(origin.__parameters__, typing.get_args(base), strict=False))
            return tuple(given.get(argument, argument) for argument in found)
    return None
