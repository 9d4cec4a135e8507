"""Typed functions as tools."""

import copy
import inspect
import re
import typing
from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Callable,
    Generator,
    Iterable,
    Iterator,
    Sequence,
)
from dataclasses import dataclass, replace
from functools import cached_property, partial
from types import GenericAlias, SimpleNamespace
from typing import Any

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PydanticUserError,
    TypeAdapter,
    ValidationError,
    create_model,
)
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import from_json, to_json, to_jsonable_python

from ampere.bus.events.attachment import AttachmentMap, AttachmentSources
from ampere.bus.events.builtin import ToolFinished
from ampere.bus.events.messages import ToolSchema
from ampere.errors import ToolError, UsageError, describe
from ampere.plugins.permissions.kinds import Derived, Permission
from ampere.plugins.tools.json_text import validate_decoding

Approval = bool | Callable[..., bool]
Approvers = Sequence[str] | Callable[..., Sequence[str]]

MARK = "__ampere_tool__"
SCHEMA = "__ampere_schema__"
_GENERATORS = (Iterator, Generator, AsyncIterator, AsyncGenerator)
_ARGUMENTS = ConfigDict(extra="forbid", allow_inf_nan=False)


class ToolContext:
    """A parameter of this type receives the run's context, and the model never sees it."""

    def allows(self, permission: Permission) -> bool:
        """Inside a tool: whether the gate would let it use this permission."""
        raise NotImplementedError

    async def require(self, permission: Permission) -> None:
        """Inside a tool: record a denial and raise `ToolError`, unless the gate allows this."""
        raise NotImplementedError

    async def _cosines(self, query: str, texts: Sequence[str]) -> Sequence[float] | None:
        raise NotImplementedError


async def cosines_to(query: str, texts: Sequence[str], ctx: ToolContext) -> Sequence[float] | None:
    """For `Documents`: how near each text is in meaning, if an embedding model is set."""
    return await ctx._cosines(query, texts)  # noqa: SLF001


@dataclass(frozen=True)
class Policy:
    requires: tuple[Permission | Derived, ...] = ()
    idempotent: bool = False
    read_only: bool = False
    approval: Approval = False
    approval_timeout: float | None = None
    timeout: float | None = None
    approvers: Approvers = ()

    @property
    def repeatable(self) -> bool:
        return self.idempotent or self.read_only


def policy_of(function: object) -> Policy | None:
    policy = getattr(function, MARK, None)
    if policy is None and isinstance(function, partial):
        return policy_of(function.func)
    return policy if isinstance(policy, Policy) else None


def name_of(function: object) -> str:
    """Never its `repr`, which shows what a `partial` has bound."""
    if isinstance(function, partial) and not hasattr(function, "__name__"):
        return name_of(function.func)
    return getattr(function, "__name__", f"a {type(function).__name__} object")


def _unbound(function: Callable[..., Any]) -> "partial[Any]":
    """One `partial` of the innermost function, however many are around it, or none."""
    if not isinstance(function, partial):
        return partial(function)
    inner = _unbound(function.func)
    return partial(inner.func, *inner.args, *function.args, **inner.keywords | function.keywords)


def tool_for(function: Callable[..., Any]) -> "Tool":
    if schema := getattr(function, SCHEMA, None):
        return SchemaTool(function, schema, policy_of(function) or Policy())
    return Tool(function)


def marked_methods(owner: object) -> list[Callable[..., Any]]:
    """An override that is not marked itself is a tool on its parent's terms."""
    policies = {
        name: policy
        for base in reversed(type(owner).__mro__)
        for name in vars(base)
        if (policy := policy_of(getattr(base, name, None)))
    }
    methods = {name: method for name in policies if callable(method := getattr(owner, name))}
    for name, method in methods.items():
        setattr(getattr(method, "__func__", method), MARK, policies[name])
    return list(methods.values())


class Tool:
    """A function, with the checks and schema that its signature implies."""

    context_parameter: str | None = None
    plugin: str | None = None

    def __init__(
        self,
        function: Callable[..., Any],
        plugin: str | None = None,
        requires: Iterable[Permission] = (),
    ) -> None:
        self.function, self.plugin = function, plugin
        own = policy_of(function) or Policy()
        self.policy = replace(own, requires=tuple(dict.fromkeys([*requires, *own.requires])))
        self.name = checked_name(name_of(function))
        self._bound = _unbound(function)
        self._names: dict[str, str] = {}
        try:
            self._arguments = self._read_signature(self._open_hints())
            parameters = self._arguments.model_json_schema(schema_generator=UntitledSchema)
        except (NameError, PydanticUserError) as error:
            reason = describe(error).split(". ")[0]
            raise UsageError(f"the tool {self.name} has a type it cannot use: {reason}") from None
        described = function if "__doc__" in getattr(function, "__dict__", ()) else self._bound.func
        self.schema = ToolSchema(self.name, inspect.getdoc(described) or "", parameters)
        self._read_rules(list(self._names.values()))

    def _read_rules(self, names: list[str]) -> None:
        rules = [p.function for p in self.policy.requires if isinstance(p, Derived)]
        rules += filter(callable, (self.policy.approval, self.policy.approvers))
        self._takes = {rule: self._read_rule(rule, names) for rule in rules}

    def _open_hints(self) -> dict[str, Any]:
        """A bound argument's type is never needed, and may be known only to a type checker."""
        function = self._bound.func
        if not isinstance(self.function, partial):
            return typing.get_type_hints(function, include_extras=True)
        declared = inspect.get_annotations(function).items()
        wanted = SimpleNamespace(
            __annotations__={k: v for k, v in declared if k not in self._fixed}
        )
        scope = getattr(inspect.unwrap(function), "__globals__", {})
        return typing.get_type_hints(wanted, scope, include_extras=True)

    def _read_signature(self, hints: dict[str, Any]) -> type[BaseModel]:
        fields: dict[str, Any] = {}
        for name, parameter in inspect.signature(self._bound).parameters.items():
            is_rest = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            if name in self._bound.keywords or (is_rest and isinstance(self.function, partial)):
                continue
            hint = hints.get(name, Any)
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise UsageError(f"the tool {self.name} must take {name} as a named parameter")
            if _is_context(name, hint):
                self.context_parameter = name
                continue
            # Under an alias, a parameter may have a name that BaseModel uses, such as `json`.
            field = f"argument_{len(fields)}"
            default = ... if parameter.default is parameter.empty else parameter.default
            fields[field] = (typing.Annotated[hint, Field(alias=name)], default)
            self._names[field] = name
        return create_model(self.name, __config__=_ARGUMENTS, **fields)

    def _read_rule(self, rule: Callable[..., object], names: list[str]) -> list[str]:
        """The arguments that an approval rule or a derived permission takes."""
        if inspect.iscoroutinefunction(rule):
            raise UsageError(f"a rule of {self.name} is async; it must be a plain function")
        parameters = inspect.signature(rule).parameters.values()
        takes = [p.name for p in parameters if p.kind is not p.VAR_KEYWORD]
        if unknown := set(takes) - {*names, *self._fixed}:
            raise UsageError(
                f"a rule of {self.name} takes {', '.join(sorted(unknown))}; "
                f"the tool's arguments are {', '.join(names)}"
            )
        return takes if len(takes) == len(parameters) else [*takes, *names]

    def _apply(self, rule: Callable[..., object], arguments: dict[str, Any]) -> Any:
        given = {name: copy.deepcopy(arguments.get(name)) for name in self._takes[rule]}
        return rule(**{name: self._fixed.get(name, value) for name, value in given.items()})

    @cached_property
    def _fixed(self) -> dict[str, Any]:
        """What a rule may take besides the model's arguments: `self`, and what is bound."""
        function, bound = self._bound.func, self._bound
        fixed = dict(zip(_parameter_names(function), bound.args, strict=False))
        fixed |= {"self": function.__self__} if inspect.ismethod(function) else {}
        return fixed | bound.keywords

    def validate(self, arguments: str, context: object = None) -> dict[str, Any]:
        """Raises `ValueError` unless this is a JSON object that fits the signature."""
        arguments = arguments.strip() or "{}"
        try:
            from_json(arguments, allow_inf_nan=False)  # also where the type is Any
        except ValueError as error:
            raise ValueError(f"not valid JSON: {error}") from None
        check = partial(self._arguments.model_validate_json, context=context)
        checked = validate_decoding(arguments, check)
        return {name: getattr(checked, field) for field, name in self._names.items()}

    def needs_approval(self, arguments: dict[str, Any]) -> bool:
        if isinstance(self.policy.approval, bool):
            return self.policy.approval
        return bool(self._apply(self.policy.approval, arguments))

    def approvers(self, arguments: dict[str, Any]) -> Sequence[str]:
        """Who alone may approve the call. If none is named, anyone may."""
        rule = self.policy.approvers
        names = self._apply(rule, arguments) if callable(rule) else rule
        return [names] if isinstance(names, str) else list(names or ())

    def required(self, arguments: dict[str, Any]) -> Iterator[Permission]:
        """Lazy, so that a rule which raises does so inside the gate, and denies."""
        for required in self.policy.requires:
            if isinstance(required, Permission):
                yield required
                continue
            found = self._apply(required.function, arguments)
            for value in found if isinstance(found, list) else [found]:
                yield value if isinstance(value, required.kind) else required.kind(value)

    def as_json(self, arguments: dict[str, Any]) -> Any:
        """Validated arguments, as a person should see them before approving."""
        return to_jsonable_python(
            arguments, context=AttachmentMap(), bytes_mode="base64", fallback=str
        )

    def check_result(self, value: object) -> None:
        """Raises `ValueError` if the caller could not be given this value back."""

    def read_result(self, ending: ToolFinished) -> Any:
        """A recorded result, as the type that the function declares."""
        files = {file.sha256: file.data for file in ending.attachments}
        read = partial(self._returns.validate_json, context=AttachmentSources(files.__getitem__))
        try:
            try:
                return read(to_json(ending.result))
            except ValidationError:
                if not (ending.supplied and isinstance(ending.result, str)):
                    raise
                return read(ending.result)  # a person types JSON as text
        except ValidationError as error:
            raise ToolError(f"the result of {self.name} does not fit: {describe(error)}") from None

    @cached_property
    def is_async(self) -> bool:
        function = self.function
        return inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)

    @cached_property
    def _returns(self) -> TypeAdapter[Any]:
        return TypeAdapter(self.return_type)

    @property
    def return_type(self) -> Any:
        bound = getattr(self, "_bound", None)  # a tool that a schema describes has none
        return _return_type(bound.func) if bound else Any


class SchemaTool(Tool):
    """A function whose keyword arguments a JSON schema describes."""

    def __init__(self, function: Callable[..., Any], schema: ToolSchema, policy: Policy) -> None:
        self.function, self.schema, self.policy = function, schema, policy
        self.name, self._bound = schema.name, _unbound(function)
        parameters = _parameter_names(self._bound)
        hints = _hints(self._bound.func)
        named = schema.parameters.get("properties", {})
        contexts = (n for n in parameters if n not in named and _is_context(n, hints.get(n, Any)))
        self.context_parameter = next(contexts, None)
        self._read_rules(list(named))

    def validate(self, arguments: str, context: object = None) -> dict[str, Any]:
        given = validate_decoding(arguments.strip() or "{}", self.validator)
        if fixed := given.keys() & self._fixed.keys() - {"self"}:
            raise ValueError(f"{', '.join(sorted(fixed))} cannot be given")
        return given

    @cached_property
    def validator(self) -> Callable[[str], dict[str, Any]]:
        """Raises `ValueError` if the schema is none."""
        from ampere.plugins.tools.json_schema import SchemaValidator  # slow to import

        return SchemaValidator(self.schema.parameters)


class Step(Tool):
    """A function of no arguments that a hook calls for itself, and no model is offered."""

    def __init__(self, function: Callable[[], Any], policy: Policy, returns: Any) -> None:
        named = function.func if isinstance(function, partial) else function
        self.function, self.policy = function, policy
        self.name = getattr(named, "__name__", "step").replace("<lambda>", "step")
        self._declared = returns or _return_type(named)
        self._returns = TypeAdapter(self._declared)

    def validate(self, arguments: str, context: object = None) -> dict[str, Any]:
        return {}

    def check_result(self, value: object) -> None:
        plain = (str, int, float, list, tuple, dict, type(None))
        if self._declared is Any and not isinstance(value, plain):
            raise ValueError(f"pass returns={type(value).__name__} to read it back from JSON")


def checked_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise UsageError(f"{name} cannot name a tool: use up to 64 ASCII letters and digits")
    return name


def _is_context(name: str, hint: Any) -> bool:
    kind = typing.get_origin(hint) or hint
    return (isinstance(kind, type) and issubclass(kind, ToolContext)) or (
        name == "ctx" and hint is Any
    )


def _parameter_names(function: Callable[..., Any]) -> list[str]:
    try:
        return list(inspect.signature(function).parameters)
    except ValueError:  # it is written in C
        return []


def _hints(function: Callable[..., Any]) -> dict[str, Any]:
    try:
        return typing.get_type_hints(function)
    except (NameError, TypeError):
        return {}


def _return_type(function: Callable[..., Any]) -> Any:
    """What a generator yields is kept as a list."""
    returns = _hints(function).get("return", Any)
    if (typing.get_origin(returns) or returns) in _GENERATORS:
        return GenericAlias(list, typing.get_args(returns)[:1] or Any)
    return returns


class UntitledSchema(GenerateJsonSchema):
    """Leaves out titles, which repeat names and cost tokens."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False

    def model_schema(self, schema: Any) -> dict[str, Any]:
        generated = super().model_schema(schema)
        generated.pop("title", None)
        return generated
