"""Typed functions as tools."""

import copy
import inspect
import re
import typing
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeVar, overload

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

from ampere.bus.attachment import Mentioned, Sources
from ampere.bus.builtin import ToolFinished
from ampere.bus.messages import ToolSchema
from ampere.errors import ToolError, UsageError, describe
from ampere.plugins.permissions import Derived, Permission

F = TypeVar("F", bound=Callable[..., Any])

Approval = bool | Callable[..., bool]

_MARK = "__ampere_tool__"
_ARGUMENTS = ConfigDict(extra="forbid", allow_inf_nan=False)


class ToolContext:
    """A parameter of this type receives the run's context, and the model never sees it."""

    def allows(self, permission: Permission) -> bool:
        """Inside a tool: whether the gate would let it use this permission."""
        raise NotImplementedError

    async def require(self, permission: Permission) -> None:
        """Inside a tool: record a denial and raise `ToolError`, unless the gate allows this."""
        raise NotImplementedError


@dataclass(frozen=True)
class Policy:
    requires: tuple[Permission | Derived, ...] = ()
    idempotent: bool = False
    read_only: bool = False
    approval: Approval = False
    approval_timeout: float | None = None
    timeout: float | None = None

    @property
    def repeatable(self) -> bool:
        return self.idempotent or self.read_only


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(
    *,
    requires: Iterable[Permission | Derived] = (),
    idempotent: bool = False,
    read_only: bool = False,
    approval: Approval = False,
    approval_timeout: float | None = None,
    timeout: float | None = None,
) -> Callable[[F], F]: ...
def tool(function: F | None = None, /, **options: Any) -> F | Callable[[F], F]:
    """Offer a method or function to the model. Its docstring and annotations describe it.

    requires: permissions the agent must hold. `Kind.of(function)` derives one from the arguments.
    idempotent: safe to run again after a crash.
    read_only: changes nothing, so it is idempotent and a fork need not ask first.
    approval: ask a person first; always, or when a function of the arguments says so.
    approval_timeout: seconds after which an unanswered approval counts as a refusal.
    timeout: seconds the tool may take.
    """
    requires = options.pop("requires", ())
    if isinstance(requires, str | Permission | Derived):
        raise UsageError(f"`requires` takes a list of permissions: requires=[{requires!r}]")
    required = (p if isinstance(p, Derived) else Permission.parse(p) for p in requires)
    policy = Policy(tuple(required), **options)

    def mark(marked: F) -> F:
        setattr(marked, _MARK, policy)
        return marked

    return mark if function is None else mark(function)


def policy_of(function: object) -> Policy | None:
    policy = getattr(function, _MARK, None)
    return policy if isinstance(policy, Policy) else None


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
        setattr(getattr(method, "__func__", method), _MARK, policies[name])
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
        self.name: str = getattr(function, "__name__", repr(function))
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", self.name):
            raise UsageError(
                f"{self.name} cannot name a tool: use up to 64 ASCII letters and digits"
            )
        self._names: dict[str, str] = {}
        try:
            self._arguments = self._read_signature(
                typing.get_type_hints(function, include_extras=True)
            )
            parameters = self._arguments.model_json_schema(schema_generator=UntitledSchema)
        except (NameError, PydanticUserError) as error:
            reason = describe(error).split(". ")[0]
            raise UsageError(f"the tool {self.name} has a type it cannot use: {reason}") from None
        self.schema = ToolSchema(self.name, inspect.getdoc(function) or "", parameters)
        rules = [p.function for p in self.policy.requires if isinstance(p, Derived)]
        rules += [self.policy.approval] if callable(self.policy.approval) else []
        self._takes = {rule: self._read_rule(rule) for rule in rules}

    def _read_signature(self, hints: dict[str, Any]) -> type[BaseModel]:
        fields: dict[str, Any] = {}
        for name, parameter in inspect.signature(self.function).parameters.items():
            hint = hints.get(name, Any)
            kind = typing.get_origin(hint) or hint
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise UsageError(f"the tool {self.name} must take {name} as a named parameter")
            if (isinstance(kind, type) and issubclass(kind, ToolContext)) or (
                name == "ctx" and hint is Any
            ):
                self.context_parameter = name
                continue
            # Under an alias, a parameter may have a name that BaseModel uses, such as `json`.
            field = f"argument_{len(fields)}"
            default = ... if parameter.default is parameter.empty else parameter.default
            fields[field] = (typing.Annotated[hint, Field(alias=name)], default)
            self._names[field] = name
        return create_model(self.name, __config__=_ARGUMENTS, **fields)

    def _read_rule(self, rule: Callable[..., object]) -> list[str]:
        """The arguments that an approval rule or a derived permission takes."""
        if inspect.iscoroutinefunction(rule):
            raise UsageError(f"a rule of {self.name} is async; it must be a plain function")
        names = list(self._names.values())
        parameters = inspect.signature(rule).parameters.values()
        takes = [p.name for p in parameters if p.kind is not p.VAR_KEYWORD]
        if unknown := set(takes) - {*names, *["self"] * inspect.ismethod(self.function)}:
            raise UsageError(
                f"a rule of {self.name} takes {', '.join(sorted(unknown))}; "
                f"the tool's arguments are {', '.join(names)}"
            )
        return takes if len(takes) == len(parameters) else [*takes, *names]

    def _apply(self, rule: Callable[..., object], arguments: dict[str, Any]) -> Any:
        owner = getattr(self.function, "__self__", None)
        takes = self._takes[rule]
        return rule(**{n: copy.deepcopy(arguments[n]) if n in arguments else owner for n in takes})

    def validate(self, arguments: str, context: object = None) -> dict[str, Any]:
        """Raises `ValueError` unless this is a JSON object that fits the signature."""
        arguments = arguments.strip() or "{}"
        try:
            from_json(arguments, allow_inf_nan=False)  # also where the type is Any
        except ValueError as error:
            raise ValueError(f"not valid JSON: {error}") from None
        checked = self._arguments.model_validate_json(arguments, context=context)
        return {name: getattr(checked, field) for field, name in self._names.items()}

    def needs_approval(self, arguments: dict[str, Any]) -> bool:
        if isinstance(self.policy.approval, bool):
            return self.policy.approval
        return bool(self._apply(self.policy.approval, arguments))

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
        return to_jsonable_python(arguments, context=Mentioned(), bytes_mode="base64", fallback=str)

    def check_result(self, value: object) -> None:
        """Raises `ValueError` if the caller could not be given this value back."""

    def read_result(self, ending: ToolFinished) -> Any:
        """A recorded result, as the type that the function declares."""
        files = {file.sha256: file.data for file in ending.attachments}
        read = partial(self._returns.validate_json, context=Sources(files.__getitem__))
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
        return inspect.iscoroutinefunction(self.function)

    @cached_property
    def _returns(self) -> TypeAdapter[Any]:
        return TypeAdapter(_return_type(self.function))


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


def _return_type(function: Callable[..., Any]) -> Any:
    try:
        return typing.get_type_hints(function).get("return", Any)
    except (NameError, TypeError):
        return Any


class UntitledSchema(GenerateJsonSchema):
    """Leaves out titles, which repeat names and cost tokens."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False

    def model_schema(self, schema: Any) -> dict[str, Any]:
        generated = super().model_schema(schema)
        generated.pop("title", None)
        return generated
