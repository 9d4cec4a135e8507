"""`@tool`, and `tool.from_schema`."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, Protocol, TypedDict, TypeVar, Unpack, cast, overload

from ampere.bus.events.messages import ToolSchema
from ampere.errors import UsageError
from ampere.plugins.permissions.kinds import Derived, Permission
from ampere.plugins.tools.tool import (
    MARK,
    SCHEMA,
    Approval,
    Approvers,
    Policy,
    SchemaTool,
    checked_name,
    policy_of,
)

F = TypeVar("F", bound=Callable[..., Any])


class ToolOptions(TypedDict, total=False):
    requires: Iterable[Permission | Derived]
    idempotent: bool
    read_only: bool
    approval: Approval
    approvers: Approvers
    approval_timeout: float | None
    timeout: float | None


class _Decorator(Protocol):
    """Offer a method or function to the model. Its docstring and annotations describe it.

    - `requires`: permissions that the agent must hold. `Kind.of(function)` derives one from the
      arguments.
    - `idempotent`: safe to run again after a crash. `ctx.idempotency_key` stays the same.
    - `read_only`: changes nothing, so it is idempotent, and a fork runs it without asking.
    - `approval`: ask a person first, always or when a function of the arguments says so.
    - `approvers`: who alone may answer: names, or a function of the arguments that gives them.
    - `approval_timeout`: seconds after which an unanswered approval counts as a refusal.
    - `timeout`: seconds that the tool may take, in place of `Limits.tool_seconds`.
    """

    @overload
    def __call__(self, function: F, /) -> F: ...
    @overload
    def __call__(self, **options: Unpack[ToolOptions]) -> Callable[[F], F]: ...

    def from_schema(
        self,
        name: str,
        description: str,
        schema: Mapping[str, Any],
        function: Callable[..., Any],
        **options: Unpack[ToolOptions],
    ) -> Callable[..., Any]:
        """A tool for `Agent.tools`, whose arguments must fit a JSON schema and come by keyword."""


def _tool(function: F | None = None, /, **options: Any) -> F | Callable[[F], F]:
    policy = _policy(**options)

    def mark(marked: F) -> F:
        setattr(marked, MARK, policy)
        return marked

    return mark if function is None else mark(function)


def _from_schema(
    name: str,
    description: str,
    schema: Mapping[str, Any],
    function: Callable[..., Any],
    **options: Any,
) -> Callable[..., Any]:
    if not isinstance(schema, Mapping) or schema.get("type", "object") != "object":
        raise UsageError(f"the schema of {name} must describe an object: its arguments by name")
    described = ToolSchema(checked_name(name), description, dict(schema))
    made = partial(function)  # a copy to mark, since one function may serve many tools
    policy = _policy(**options) if options else policy_of(function) or Policy()
    vars(made).update({"__name__": name, SCHEMA: described, MARK: policy})
    try:
        _ = SchemaTool(made, described, policy).validator
    except ValueError as error:
        raise UsageError(f"the schema of {name} is not valid: {error}") from None
    return made


def _policy(requires: Any = (), **options: Any) -> Policy:
    if isinstance(requires, str | Permission | Derived):
        raise UsageError(f"`requires` takes a list of permissions: requires=[{requires!r}]")
    required = (p if isinstance(p, Derived) else Permission.parse(p) for p in requires)
    return Policy(tuple(required), **options)


# It stays a function, which a type checker cannot give a member.
vars(_tool)["from_schema"] = _from_schema
_tool.__name__ = _tool.__qualname__ = "tool"
_tool.__doc__, _from_schema.__doc__ = _Decorator.__doc__, _Decorator.from_schema.__doc__
tool = cast(_Decorator, _tool)
