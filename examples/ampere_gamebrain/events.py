"""All that the game brain puts on the log. Names and fields are its stored format."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel

from ampere import Event
from ampere_gamebrain.contract import Choice, Orders
from ampere_gamebrain.settings import Kind
from ampere_gamebrain.standing import Intent, Seat, StandingAnswer, TurnPlan

DECIDER = "gamebrain.Decider"

Tier = Literal["llm", "deterministic", "plan", "queued", "policy", "deferred", "person"]


class DecisionWanted(Event, name="gamebrain.DecisionWanted"):
    """A view that has passed the fog gate, and the settings that it is to be decided under."""

    id: str
    game: str
    view: dict[str, Any]
    redacted_deltas: int
    fog_enforced: bool
    arrived: datetime
    due: datetime | None
    is_on: bool
    brain: Kind
    effort: str | None
    copilot: bool
    guard: bool
    repairs: int
    number: int | None = None  # among the log's decisions; the first release had none
    is_crowded: bool = False  # too many wait for the attached agent already
    turn_policy: bool = False


class KnowledgeUse(BaseModel):
    """In the contract's names, quipu is retrieval and hank is the guards."""

    quipu_hits: int = 0
    quipu_facts: list[str] = []
    quipu_cited: list[str] = []
    quipu_absent: bool = True
    quipu_degraded: bool = False
    quipu_latency_ms: float = 0
    hank_verdict: Literal["allow", "deny"] | None = None
    hank_absent: bool = True
    hank_degraded: bool = False
    hank_latency_ms: float = 0
    plan_cited: list[str] = []
    stripped: list[str] = []
    advisories: list[str] = []


class PlanUse(BaseModel):
    in_force: list[str] = []
    followed: list[str] = []
    overrode: list[str] = []
    unmeasurable: list[str] = []
    unsatisfied: list[str] = []
    entities_cited: list[str] = []
    issued: list[str] = []
    rejected: list[str] = []
    conflicts: list[str] = []
    not_shown: list[str] = []
    plan_absent: bool = True


class DecisionRecord(BaseModel):
    """A line of the JSONL log, but for the model and tokens that the read model adds."""

    schema_version: str
    decision_id: str
    trace_id: str | None
    game_id: str
    turn: int
    year: int | None
    faction: str
    faction_id: int | None
    base_id: int | None
    engine: str
    surface_id: str | None
    scope: str
    brain: Kind
    tier: Tier
    world_view_hash: str
    action_space_size: int
    chosen: list[Choice]
    native_choice: str | None
    reason: str | None
    degraded: bool
    degrade_reason: str | None
    fairness_profile: list[str]
    redacted_deltas: int
    fog_enforced: bool
    adherence_violations: int = 0
    repeated_actions: int = 0
    repairs: int = 0
    repair_inputs: list[str] = []
    knowledge: KnowledgeUse = KnowledgeUse()
    plan: PlanUse = PlanUse()


class Decided(Event, name="gamebrain.Decided"):
    """`added` turns the view that was sent into the one that the brain saw.

    `repairs` has the advisories of each further asking. `missed` and `retired` are the plan
    entries and standing answers that failed, by slot, with why.
    """

    orders: Orders
    record: DecisionRecord
    added: dict[str, Any] = {}
    repairs: list[list[str]] = []
    missed: dict[str, str] = {}
    retired: dict[str, str] = {}


class Overtaken(Decided, name="gamebrain.Overtaken"):
    """The engine got this instead of whatever the run came to."""


class AnswerQueued(Event, name="gamebrain.AnswerQueued"):
    answer: StandingAnswer
    seat: Seat


class TurnPlanned(Event, name="gamebrain.TurnPlanned"):
    plan: TurnPlan
    seat: Seat


class TurnAnnounced(Event, name="gamebrain.TurnAnnounced"):
    game: str
    turn: int
    run_id: str | None
    faction_id: int | None
    expected: list[dict[str, Any]]


class OutcomeReported(Event, name="gamebrain.OutcomeReported"):
    traceparent: str
    diverged: bool
    report: dict[str, Any]


class CommandsSent(Event, name="gamebrain.CommandsSent"):
    commands: list[str]


class CommandsAnswered(Event, name="gamebrain.CommandsAnswered"):
    """`built` has the bases whose `build` was confirmed. Only confirmed orders leave `intents`."""

    reply: dict[str, Any]
    built: list[int]
    intents: list[tuple[Intent, Seat]]


class StudyWanted(Event, name="gamebrain.StudyWanted"):
    """Learn from one side's decisions, up to the log's position `through`."""

    side: str
    through: int


class Studied(Event, name="gamebrain.Studied"):
    side: str
    through: int
