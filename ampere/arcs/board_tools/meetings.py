"""A meeting: each participant speaks once to each topic, and the chair writes the minutes."""

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, Field

from ampere.arcs.board import changes, rules
from ampere.arcs.board.board import Board
from ampere.arcs.board.run_store import RunBoardStore
from ampere.arcs.events import Turn
from ampere.errors import AmpereError, ToolError, describe
from ampere.propel.context import Context, loop_of
from ampere.propel.phases import as_text

_MOST_ACTIONS = 20
_MINUTES = "Write the minutes of this meeting. Record only what was said."


class ActionItem(BaseModel, defer_build=True):
    title: changes.Title
    assignee: str | None = Field(None, description="One of those present, by their full name.")


class Minutes(BaseModel, defer_build=True):
    summary: str
    settled: bool = Field(description="Whether the meeting found an answer to every topic.")
    decisions: list[str] = []
    actions: list[ActionItem] = Field([], max_length=_MOST_ACTIONS)


class MeetingChair:
    """One meeting, chaired by the agent of `ctx`."""

    def __init__(self, ctx: Context[Any, Any], title: str, participants: Sequence[str]) -> None:
        self._ctx = ctx
        self._board = Board(ctx)
        self._store = RunBoardStore(ctx)
        self._chair = loop_of(ctx).config.name
        self._title = title
        self._participants = tuple(participants)
        self._said: list[str] = []
        self.id = ""
        self.actions: list[str] = []

    async def hold(self, agenda: Sequence[str], ticket: str | None = None) -> Minutes:
        about: dict[str, Any] = {"title": self._title, "participants": self._participants}
        about |= {"ticket": ticket, "run": self._ctx.run_id}
        self.id = await self._store.add(
            "meeting",
            lambda id: [changes.MeetingBegan(item=id, **about), rules.in_sequence(id, agenda)],
        )
        try:
            for number, topic in enumerate(agenda, 1):
                await self._discuss(str(number), topic)
            minutes = await self._ctx.ask("\n\n".join([_MINUTES, *self._said]), Minutes)
            await self._open_actions(minutes.actions)
        except AmpereError as error:
            await self._end("cancelled", describe(error))
            raise
        await self._end("completed", minutes.summary, minutes.decisions)
        return minutes

    async def _discuss(self, number: str, topic: str) -> None:
        await self._advance(number, "in_progress")
        self._said.append(f"Topic {number}: {topic}")
        absent = [await self._ask_speaker(speaker, topic) for speaker in self._participants]
        if all(absent):
            raise ToolError(f"nobody spoke to topic {number}: {absent[0]}")
        await self._advance(number, "completed")

    async def _ask_speaker(self, speaker: str, topic: str) -> str | None:
        """Returns why the speaker said nothing, if so."""
        chairs = self._chair, getattr(self._ctx.trigger, "task", "")
        place = " ".join([*map(str, chairs), loop_of(self._ctx).journal.next_call])
        turn = Turn(task=place, title=self._title, topic=topic, said=self._said)
        author, absence = speaker, None
        try:
            said = await self._ctx.ask_agent(turn, agent=speaker)
            text = as_text(said or "").strip() or "Nothing to add."
        except ToolError as error:
            author, text, absence = self._chair, str(error), str(error)
        self._said.append(f"{author}: {text}")
        await self._store.change(self.id, lambda item, _: rules.post(item, text, author))
        return absence

    async def _advance(self, number: str, status: changes.TaskStatus) -> None:
        await self._store.change(
            self.id, lambda item, agenda: rules.move_task(item, agenda, number, status, "")
        )

    async def _open_actions(self, actions: Sequence[ActionItem]) -> None:
        present = [*self._participants, self._chair]
        for action in actions:
            assignee = agent_named(action.assignee or "", present)
            about = f"An action item of meeting {self.id}: {self._title}"
            self.actions.append(await self._board.open(action.title, about, assignee=assignee))

    async def _end(
        self, status: changes.MeetingStatus, summary: str, decisions: Sequence[str] = ()
    ) -> None:
        fields: dict[str, Any] = {"decisions": decisions, "actions": self.actions}
        ended = changes.MeetingEnded(item=self.id, status=status, summary=summary, **fields)

        def decide(meeting: Any, _: object) -> list[changes.BoardChanged]:
            changes.check_move(self.id, changes.MEETING_MOVES, meeting.status, status)
            return [ended]

        await self._store.change(self.id, decide)


def agent_named(name: str, agents: Sequence[str]) -> str | None:
    """The agent that goes by this name, or by this role in its arc."""
    return next((agent for agent in agents if name in (agent, agent.partition(".")[2])), None)
