"""A teacher writes a lesson, and it is kept only if the student does better with it."""

import asyncio
from collections.abc import Sequence

import sqlalchemy as sa

from ampere import Context, Lesson, Observation, Outcome, Plan, Record
from ampere.projections import Projection
from ampere_amplifier.base import LOW, TEAM, Part, write
from ampere_amplifier.events import Study, Tried
from ampere_amplifier.scoring import score, unborrowed

DOMAINS = {
    "roblox": ("Roblox game loops", "Luau scripts and remote events", "Roblox level design"),
    "digital-twin": ("digital twin sensors", "simulation drift", "predictive maintenance"),
    "maritime": ("tides and currents", "ship stability", "navigation at sea"),
    "cognition": ("attention", "memory and forgetting", "biases in judgement"),
}
_TASKS = (
    "What do beginners get wrong about {}?",
    "Describe one hard decision that involves {}.",
    "What would you check first in a problem with {}, and why?",
    "Explain one trade-off in {}.",
)
_TRIES = 3
_TEACHER = "You teach a small model. Write a lesson of 200 to 400 words, with concrete principles."
_STUDENT = "Answer in two to four sentences, in your own words."

trials = sa.Table(
    "amplifier_trials",
    sa.MetaData(),
    sa.Column("domain", sa.Text, primary_key=True),
    sa.Column("tried", sa.Integer),
    # The lesson on trial, until it loses or is promoted.
    sa.Column("topic", sa.Text),
    sa.Column("lesson", sa.Text),
    sa.Column("wins", sa.Integer),
)


class Trials(Projection):
    metadata = trials.metadata
    handles = (Tried,)

    def apply(self, db: sa.Connection, record: Record) -> None:
        trial = record.expect(Tried)
        before = db.scalar(trials.delete().filter_by(domain=trial.domain).returning(trials.c.tried))
        wins = 0 if trial.promoted else trial.wins
        row = trial.domain, (before or 0) + 1, trial.topic, trial.lesson, wins
        db.execute(trials.insert().values(row))


def topics_of(domain: str) -> Sequence[str]:
    return DOMAINS.get(domain, (domain,))


class Distiller(Part[Study, Tried]):
    name = "amplifier.Distiller"
    max_concurrent = 1
    priority = LOW

    async def plan(self, ctx: Context[Study], observation: Observation) -> Plan[Tried]:
        domain = ctx.trigger.domain
        rows = await ctx.query(Trials, trials.select().filter_by(domain=domain))
        tried, wins = (rows[0]["tried"], rows[0]["wins"]) if rows else (0, 0)
        if wins:
            topic, lesson = rows[0]["topic"], rows[0]["lesson"]
        else:
            topic = topics_of(domain)[tried % len(topics_of(domain))]
            lesson = (await write(ctx, "cloud", _TEACHER, f"Teach: {topic}", 0.7, 600)).text
        task = _TASKS[tried % len(_TASKS)].format(topic)

        async def quality(prompt: str) -> float:
            answer = await write(ctx, "local", _STUDENT, prompt, 0.3, 200)
            return await asyncio.to_thread(_marks, answer.text, lesson)

        # With one try on each side, a useless lesson would win half the time.
        unaided = max([await quality(task) for _ in range(_TRIES)])
        aided = min([await quality(f"{lesson}\n\n{task}") for _ in range(_TRIES)])
        wins = wins + 1 if aided > unaided else 0
        return Plan(
            Tried(
                session=ctx.trigger.session,
                domain=domain,
                topic=topic,
                lesson=lesson,
                task=task,
                unaided=unaided,
                aided=aided,
                wins=wins,
                promoted=wins >= ctx.trigger.promote_threshold,
            )
        )

    async def learn(self, ctx: Context[Study], outcome: Outcome[Tried]) -> Sequence[Lesson]:
        """A winner is this agent's knowledge. Once promoted, the thinker recalls it too."""
        if (trial := outcome.output) is None or not trial.wins:
            return await super().learn(ctx, outcome)
        scope = f"team:{TEAM}" if trial.promoted else "agent"
        return [Lesson(trial.topic, trial.lesson, tags=[trial.domain], scope=scope)]


def _marks(answer: str, lesson: str) -> float:
    """Using the lesson's ideas is the point, but copying its sentences earns nothing."""
    return round(score(answer).overall * unborrowed(answer, [lesson]), 4)
