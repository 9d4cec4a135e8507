"""What every component is, and the three kinds that users subclass."""

import asyncio
import functools
import inspect
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar, TypeVar, cast, overload

from pydantic import BaseModel, ConfigDict, InstanceOf

from ampere import Context, Runtime, ToolError, UsageError, tool
from ampere.plugins import Fetch, NetworkDomain, Permission
from ampere_meditator.archml.elements import Element
from ampere_meditator.archml.references import OFF, resolve
from ampere_meditator.archml.values import Count, Duration, Flag, Share
from ampere_meditator.events import Bid, Offered, Reported, Stirred, Worked
from ampere_meditator.files import slug
from ampere_meditator.models import Role, Voice
from ampere_meditator.setting import Setting
from ampere_meditator.words import without_reasoning

T = TypeVar("T")
C = TypeVar("C", bound="Component")


@dataclass(eq=False)
class Seat:
    """One mind or agent. `mind` is its name on the log, and `name` what it is called."""

    mind: str
    name: str
    home: Path
    setting: Setting
    parts: list["Component"] = field(default_factory=list)
    helpers: list["Seat"] = field(default_factory=list)  # its sub-agents
    lacking: dict[str, str] = field(default_factory=dict)  # why, by the id of the part
    runtime: Runtime[Any] = field(init=False)

    def all(self, kind: type[C]) -> list[C]:
        return [part for part in self.parts if isinstance(part, kind)]

    def first(self, kind: type[C]) -> C | None:
        return next(iter(self.all(kind)), None)

    def the(self, kind: type[C]) -> C:
        return self.all(kind)[0]

    def with_helpers(self) -> list["Seat"]:
        return [self, *(seat for helper in self.helpers for seat in helper.with_helpers())]


class Component(BaseModel):
    """An element of archml. Its fields are its attributes, whatever their case and underscores."""

    model_config = ConfigDict(
        alias_generator=lambda name: name.replace("_", ""),
        frozen=True,
        allow_inf_nan=False,
        defer_build=True,
    )

    tag: ClassVar[str]
    within: ClassVar[tuple[str, ...]] = ("m-mind",)
    topics: ClassVar[tuple[str, ...]] = ()  # what references to it may end in
    roles: ClassVar[tuple[Role, ...]] = ()  # of the models it calls, its own `model` first
    essential_needs: ClassVar[bool] = True  # or else it goes on with what it may do

    element: InstanceOf[Element]
    seat: InstanceOf[Seat]
    id: str
    name: str = ""
    prompt: str = ""
    model: str = ""
    utility_model: str = ""

    def needs(self) -> Sequence[Permission]:
        """The permissions that it cannot work without. A dry run holds none for the network."""
        return ()

    def obstacle(self) -> str | None:
        """Any other reason why it cannot work."""
        return None

    @property
    def bar(self) -> str | None:
        """Why no grant would let it work."""
        if self.seat.setting.dry and any(isinstance(need, NetworkDomain) for need in self.needs()):
            return "a dry run has no network"
        return self.obstacle()

    @property
    def works(self) -> bool:
        """Whether it has all that it needs."""
        return not (self.essential_needs and self.id in self.seat.lacking)

    @property
    def title(self) -> str:
        """Its name, or else its tag."""
        return self.name or self.tag.removeprefix("m-")

    def voice(self, role: Role | None = None) -> Voice:
        """The model and settings for one of its roles, by default the first."""
        own = self.roles[0] if self.roles else "utility"
        role = role or own
        inherited = self.element.inherited("model" if role == "voice" else "utilitymodel")
        return self.seat.setting.models.resolve(
            (role == own and self.model) or inherited or role, role
        )

    def wired(self, attribute: str, automatic: C | None) -> C | None:
        """The component that a `…Src` attribute leads to, or none if it is `off`."""
        written = self.element.attrs.get(attribute, "").strip()
        if not written or automatic is None:
            return automatic
        if written == OFF:
            return None
        target = resolve(self.element, attribute)[0]
        return next((p for p in self.seat.all(type(automatic)) if p.element is target), automatic)

    @overload
    async def ask(self, ctx: Context[Any], prompt: str, *, tokens: int = 200) -> str: ...
    @overload
    async def ask(
        self, ctx: Context[Any], prompt: str, output: type[T], *, tokens: int = 200
    ) -> T: ...
    async def ask(
        self, ctx: Context[Any], prompt: str, output: Any = str, *, tokens: int = 200
    ) -> Any:
        """Ask the utility model, for text or for any type that pydantic validates."""
        answer = await self.consult(ctx, self.voice("utility"), prompt, output, tokens)
        return without_reasoning(answer) if output is str else answer

    async def consult(
        self, ctx: Context[Any], voice: Voice, prompt: str, output: type[T], tokens: int
    ) -> T:
        """Like `ask`, with another `voice`. It waits for its turn at the models."""
        settings = {**voice.settings, "max_tokens": tokens, "temperature": 0.4}
        async with self.seat.setting.turns:
            return await ctx.ask(
                prompt, output, instructions="", model=voice.model, settings=settings
            )

    async def fetch(self, ctx: Context[Any], url: str) -> str:
        """A page's text, through the gate. Call it in a hand, or inside `ctx.step`."""
        if self.seat.setting.dry:
            raise ToolError("a dry run has no network")
        page = await Fetch().fetch(ctx, url)
        if not isinstance(page, str):
            raise ToolError(f"{url} is not text")
        return page

    async def report(self, ctx: Context[Any], topic: str, backstage: str = "", **data: Any) -> None:
        """Tell the mind's watchers something. `topic` is "process/kind"."""
        process, kind = topic.split("/")
        await ctx.emit(
            Reported(
                mind=self.seat.mind, process=process, kind=kind, data=data, backstage=backstage
            )
        )

    async def work(self, ctx: Context[Stirred]) -> Worked:
        """Its turn, as a run of the mind's agent."""
        return self.worked()

    def worked(self, fired: bool = False, **result: Any) -> Worked:
        """The result of its turn, for `work` to return."""
        return Worked(mind=self.seat.mind, fired=fired, result=result)


class Bidder(Component):
    salience: Share = 0.6
    urgent: Flag = False

    def bid(self, found: str | Bid, source: str = "Internal") -> Bid:
        """What it has found, as a bid for the mind's attention."""
        bid = Bid(found, source=source) if isinstance(found, str) else found
        return replace(
            bid,
            salience=self.salience if bid.salience is None else min(max(bid.salience, 0), 1),
            urgent=bid.urgent or self.urgent,
            type=bid.type or self.title,
        )

    async def offer(self, ctx: Context[Any], found: str | Bid, source: str = "Internal") -> None:
        """Bid for the mind's attention."""
        await ctx.emit(Offered(mind=self.seat.mind, part=self.id, bid=self.bid(found, source)))


@dataclass(frozen=True)
class Glimpse:
    """What an observer knows at a boundary. `fresh` and `rested` count from when it last fired."""

    boundaries: int
    text: str
    fresh: int
    rested: float
    energy: float
    addressed: bool
    cue: dict[str, Any]


class Observer(Bidder):
    """Reads the last `window` characters of thought after `every` so many bursts, and may bid."""

    least: ClassVar[int] = 1  # characters

    every: Count = 1
    window: Count = 1600
    cooldown: Duration = 60
    min_arousal: Share = 0

    async def observe(self, ctx: Context[Any], thought: str) -> str | Bid | None:
        """Look at the latest thought, and return what the mind should notice, if anything."""
        raise NotImplementedError(f"{type(self).__name__} needs a method `observe`")

    def is_due(self, glimpse: Glimpse) -> bool:
        """Whether it should look at the thought now."""
        return (
            glimpse.boundaries % self.every == 0
            and len(glimpse.text) >= min(self.least, self.window)
            and glimpse.rested >= self.cooldown
            and glimpse.energy >= self.min_arousal
        )

    async def work(self, ctx: Context[Stirred]) -> Worked:
        if found := await _outcome(self.observe(ctx, ctx.trigger.text), (str, Bid)):
            await self.offer(ctx, found)
        return self.worked(bool(found))


class Sense(Bidder):
    """Reads the world every `timeout`, give or take `sigma`."""

    timeout: Duration = 600
    sigma: Duration = 0
    salience: Share = 0.4
    salience_shift: Share = 0.6

    async def sense(self, ctx: Context[Any]) -> str | tuple[str, str] | None:
        """What the mind would notice, alone or with its category, such as the kind of sky."""
        raise NotImplementedError(f"{type(self).__name__} needs a method `sense`")

    async def work(self, ctx: Context[Stirred]) -> Worked:
        async def read() -> str | tuple[str, str] | None:
            return await _outcome(self.sense(ctx), (str, tuple))

        reading = await ctx.step(read, read_only=True)
        if not reading:
            return self.worked(**ctx.trigger.cue)
        text, category = (reading, None) if isinstance(reading, str) else reading
        salience = self.salience + (await ctx.random()).uniform(-0.08, 0.08)
        if category != ctx.trigger.cue.get("category"):
            salience = self.salience_shift
        await self.offer(ctx, Bid(text, salience, source="External", type=f"Sense-{self.title}"))
        felt = [*ctx.trigger.cue.get("felt", ())[-99:], text]
        return self.worked(True, category=category, felt=felt)


@dataclass(frozen=True)
class Grip:
    """One tool of a hand."""

    name: str
    function: Callable[..., Any]
    read_only: bool = False
    idempotent: bool = False
    seconds: float = 300
    gated: bool = True


class Hand(Bidder):
    """Give it a typed method `use`, whose docstring says what it is for.

    In a mind, what `use` returns is perceived. In an agent, it is the tool's result.
    """

    within: ClassVar[tuple[str, ...]] = ("m-mind", "m-agent")
    read_only: ClassVar[bool] = False

    felt: str = ""
    approval: Flag = False

    def grips(self) -> list[Grip]:
        """The tools that it gives the mind. By default there is one, its method `use`."""
        if not (use := getattr(self, "use", None)):
            raise self.element.fault(f"{type(self).__name__} needs a method `use`")
        return [Grip(self.tool_name, use, self.read_only)]

    @property
    def tool_name(self) -> str:
        """Its title, as a name that a model can call."""
        return slug(self.title).encode("ascii", "ignore").decode() or self.tag

    def tools(self) -> list[Callable[..., Any]]:
        """Its `grips`, as tools behind the gate."""
        needs = self.needs() if self.essential_needs else ()
        return [
            tool(
                requires=needs if grip.gated else (),
                read_only=grip.read_only,
                idempotent=grip.idempotent,
                approval=self.approval,
                timeout=grip.seconds,
            )(_named(grip.name, grip.function))
            for grip in self.grips()
            if not (grip.gated and self.essential_needs and self.bar)
        ]

    def usable(self) -> list[Grip]:
        """Those of its `grips` that it has the permissions for."""
        return [grip for grip in self.grips() if self.works or not grip.gated]


async def _outcome(result: Awaitable[T], kinds: tuple[type, ...]) -> T:
    """What a user's method gave, whether or not it was async."""
    value = await result if inspect.isawaitable(result) else cast(T, result)
    if not (value is None or isinstance(value, kinds)):
        wanted = ", ".join(kind.__name__ for kind in kinds)
        raise UsageError(f"it gave {type(value).__name__} where {wanted} or None is expected")
    return value


def _named(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    async def call(**arguments: Any) -> Any:
        if inspect.iscoroutinefunction(function):
            return await function(**arguments)
        return await asyncio.to_thread(function, **arguments)

    call.__name__ = name
    return call


def components_in(module: ModuleType) -> list[type[Component]]:
    classes = (value for value in vars(module).values() if isinstance(value, type))
    own = (kind for kind in classes if kind.__module__ == module.__name__)
    return [kind for kind in own if issubclass(kind, Component) and "tag" in vars(kind)]
