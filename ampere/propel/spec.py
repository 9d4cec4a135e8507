"""What an agent's class declares, read and checked once."""

import inspect
import logging
import typing
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import timedelta
from inspect import iscoroutinefunction
from itertools import chain
from typing import Any, cast, get_args

from ampere.bus.events.base import Event
from ampere.bus.events.builtin import HookName, PermissionDenied
from ampere.bus.events.user_message import UserMessage
from ampere.errors import UsageError
from ampere.plugins.mcp.plugin import Mcp
from ampere.plugins.plugin import BrokenPlugin, Plugin, load, tools_of
from ampere.plugins.tools.tool import Tool, marked_methods, tool_for
from ampere.propel.agent import Agent
from ampere.propel.loop.config import LoopConfig
from ampere.propel.loop.summaries import Summarize
from ampere.propel.overrides import LATER_NAMES, overridden_in
from ampere.propel.sparks.spark import Spark
from ampere.relay.budgets.budget import Budget
from ampere.relay.model import FINAL_ANSWER, checked_chain
from ampere.relay.output_schema import members, output_schema_of

logger = logging.getLogger("ampere")

_CONCURRENT_CHATS = 1000
_OVERLAPS = ("queue", "parallel", "supersede", "join")


class AgentSpec:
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
        self.overridden = overridden_in(agent)
        self._check()
        self.memory_mode = _memory_mode(agent)
        owners = (agent, *kind.__mro__[: kind.__mro__.index(Agent)])
        is_set = any("max_concurrent" in vars(owner) for owner in owners)
        self._is_default_chat = UserMessage in self.triggers and not is_set
        named: object = inspect.getattr_static(agent, "conversation")
        self.conversation = named if isinstance(named, str) and named else None
        self.outage_seconds = _outage_seconds(agent)
        self.sparse_log = inspect.getattr_static(agent, "sparse_log") is True
        self.output = output_schema_of(output)
        self.models = checked_chain(agent.model)
        self.sparks = tuple(agent.sparks)
        self.budgets = tuple(replace(budget, agent=self.name) for budget in agent.budgets)
        self.broken_plugins: list[PermissionDenied] = []
        self.plugins = list(self._load_plugins())
        self.tools = self._find_tools()
        self.servers = [plugin for plugin in self.plugins if isinstance(plugin, Mcp)]

    @property
    def event_types(self) -> list[type[Event]]:
        return [kind for kind in (*self.triggers, *self.outputs) if issubclass(kind, Event)]

    @property
    def max_concurrent(self) -> int:
        """A chat has a person waiting for each run, so by default it has more of them at once."""
        return _CONCURRENT_CHATS if self._is_default_chat else self.agent.max_concurrent

    @property
    def needs_model(self) -> bool:
        """Whether it is sure to call the runtime's model."""
        return not self.agent.model and "plan" not in self.overridden

    def loop_config(self) -> LoopConfig:
        agent = self.agent
        return LoopConfig(
            name=self.name,
            overridden=self.overridden,
            docstring=self.docstring,
            instructions=agent.instructions,
            hooks={name: getattr(agent, name) for name in self.overridden & {*get_args(HookName)}},
            model_settings=agent.model_settings if "model_settings" in self.overridden else None,
            output=self.output,
            models=self.models,
            settings=agent.settings,
            tags=agent.tags,
            needs=agent.needs,
            priority=agent.priority,
            max_steps=agent.max_steps,
            compaction=agent.compaction if isinstance(agent.compaction, Summarize) else None,
            memory_mode=self.memory_mode,
            outage_seconds=self.outage_seconds,
            overlap=agent.overlap,
            conversation=self.conversation,
            tools=self.tools,
            servers=self.servers,
            broken_plugins=self.broken_plugins,
            sparks=self.sparks,
            teams=agent.teams,
        )

    def declines(self, event: Callable[[], Event]) -> bool:
        """An error declines nothing: it fails the run, where it can be seen."""
        try:
            return "accepts" in self.overridden and not self.agent.accepts(event())
        except Exception:
            return False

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
        if agent.overlap not in _OVERLAPS:
            raise UsageError(f"{name}.overlap must be one of {', '.join(map(repr, _OVERLAPS))}")
        least = {
            "max_concurrent": 1,
            "max_steps": 1,
            "max_memories": 0,
            "max_history": 0,
            "max_memory_tokens": 0,
        }
        for setting, bound in least.items():
            if (value := getattr(agent, setting)) is not None and value < bound:
                raise UsageError(f"{name}.{setting} must be at least {bound}")
        lists: dict[str, Any] = {
            "sparks": Spark,
            "plugins": (str, Plugin),
            "budgets": Budget,
            "teams": str,
            "tags": str,
        }
        for setting, kind in lists.items():
            items = getattr(agent, setting)
            if not (isinstance(items, list | tuple) and all(isinstance(i, kind) for i in items)):
                wanted = "names or Plugin instances" if setting == "plugins" else kind.__name__
                raise UsageError(f"{name}.{setting} must be a list of {wanted}")
        judged = (kind for kind in self.outputs if kind is not type(None))
        lacking = [kind for kind in judged if not _has_confidence(kind)]
        if agent.escalate_below is not None and "confidence" not in self.overridden and lacking:
            raise UsageError(
                f"{name} sets escalate_below, so its output needs a `confidence` field, "
                "or the agent a `confidence` method"
            )
        if cast(object, agent.compaction) is Summarize:
            raise UsageError(f"{name}.compaction must be an instance: write Summarize()")
        for hook in self.overridden & {"key", "accepts", "tenant"}:
            if iscoroutinefunction(getattr(agent, hook)):
                raise UsageError(f"{name}.{hook} cannot be async")
        if not callable(agent.instructions):
            raise UsageError(f"{name}.instructions must be a method; fixed text is the docstring")

    def _find_tools(self) -> dict[str, Tool]:
        methods = marked_methods(self.agent)
        for method in methods:
            name = method.__name__
            if name == "name" or (hasattr(Agent, name) and name not in LATER_NAMES):
                raise UsageError(f"the tool {name} hides Agent's own; rename it")
        own = map(tool_for, [*methods, *self.agent.tools])
        tools: dict[str, Tool] = {}
        for tool in chain(own, *map(tools_of, self.plugins)):
            if tool.name in tools or tool.name == FINAL_ANSWER:
                raise UsageError(f"the tool name {tool.name} is already taken in {self.name}")
            tools[tool.name] = tool
        return tools

    def _load_plugins(self) -> Iterator[Plugin]:
        for plugin in self.agent.plugins:
            try:
                yield load(plugin) if isinstance(plugin, str) else plugin
            except BrokenPlugin as error:
                logger.warning("%s", error)
                self.broken_plugins.append(
                    PermissionDenied(target=f"plugin {plugin}", reason="error", detail=str(error))
                )


def names_its_trigger(kind: type) -> bool:
    """False for a base class that leaves the trigger to its subclasses."""
    return all(map(_is_event, members((_type_arguments(kind) or [None])[0])))


def _memory_mode(agent: Agent[Any, Any]) -> str | None:
    mode: object = agent.memory_mode
    if not isinstance(mode, str):
        return None
    if mode not in ("shared", "off"):
        logger.warning('%s.memory_mode is neither "shared" nor "off", so it is ignored', agent.name)
        return None
    return mode


def _outage_seconds(agent: Agent[Any, Any]) -> float:
    seconds: object = agent.outage_seconds
    if isinstance(seconds, int | float):
        return seconds
    if isinstance(seconds, str | timedelta):
        logger.warning("%s.outage_seconds is not a number, so its runs do not wait", agent.name)
    return 0


def _has_confidence(kind: type) -> bool:
    return hasattr(kind, "confidence") or "confidence" in getattr(kind, "model_fields", ())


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
