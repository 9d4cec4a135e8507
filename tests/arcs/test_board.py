"""Tickets, tasks, threads, meetings and blockers."""

import asyncio
import itertools
from datetime import timedelta

import pytest

from ampere import Agent, Plan, Runtime, ToolError, UsageError
from ampere.arcs import Arc, Board, BoardTools, Role, TicketAssigned, TicketMoved, Turn
from ampere.plugins import NativeAction
from ampere.testing import ManualClock, ScriptedModel, ToolCall
from tests.support.shop import Said, planning, results_of, stored_bytes, using
from tests.support.teams import order, playing

WAYS_TO = {
    "backlog": [],
    "ready": ["ready"],
    "in_progress": ["ready", "in_progress"],
    "blocked": ["ready", "in_progress", "blocked"],
    "in_review": ["ready", "in_progress", "in_review"],
    "done": ["done"],
}
LEGAL = [
    "backlog>ready",
    "backlog>done",
    "ready>in_progress",
    "in_progress>blocked",
    "in_progress>in_review",
    "in_progress>done",
    "blocked>in_progress",
    "in_review>in_progress",
    "in_review>done",
]
MAY = [NativeAction("board")]


@pytest.fixture
async def board():
    async with Runtime(":memory:") as runtime:
        yield Board(runtime)


async def statuses(board, item):
    return [task.status for task in await board.tasks(item)]


async def test_a_ticket_makes_exactly_the_legal_moves(board):
    for now, wanted in itertools.product(WAYS_TO, repeat=2):
        ticket = await board.open("Boil water")
        for status in WAYS_TO[now]:
            await board.move(ticket, status, "because")
        if is_legal := f"{now}>{wanted}" in LEGAL:
            await board.move(ticket, wanted, "because")
        else:
            with pytest.raises(UsageError, match=f"{ticket} cannot go from {now} to {wanted}"):
                await board.move(ticket, wanted, "because")
        assert (await board.get(ticket)).status == (wanted if is_legal else now)


async def test_changes_are_told_in_the_thread_which_closes_with_the_ticket(board):
    ticket = await board.open("Boil water", type="bug", priority="high")
    await board.assign(ticket, "Cook")
    await board.post(ticket, "Use the kettle.")
    assert (await board.get(ticket)).status == "backlog"
    await board.move(ticket, "done", "it was hot")
    assert [(post.text, post.change) for post in await board.thread(ticket)] == [
        ("opened it", True),
        ("assigned it to Cook", True),
        ("Use the kettle.", False),
        ("moved it to done: it was hot", True),
    ]
    with pytest.raises(UsageError, match="the thread of T1 is resolved"):
        await board.post(ticket, "Too late.")


async def test_a_plan_is_done_in_order_and_a_failure_defers_the_rest(board):
    ticket = await board.open("Make tea")
    await board.plan(ticket, ["boil", "steep", "pour", "drink"])
    for task, status, reason in [
        ("2", "in_progress", "task 2 of T1 must wait for task 1"),
        ("1", "completed", "task 1 of T1 cannot go from pending to completed"),
        ("9", "deferred", "T1 has no task '9'"),
    ]:
        with pytest.raises(UsageError, match=reason):
            await board.move_task(ticket, task, status)
    with pytest.raises(UsageError, match="cannot be done while its task 1 is open"):
        await board.move(ticket, "done")
    for task, status in (
        ("1", "in_progress"),
        ("1", "completed"),
        ("2", "in_progress"),
        ("2", "failed"),
    ):
        await board.move_task(ticket, task, status)
    assert await statuses(board, ticket) == ["completed", "failed", "deferred", "deferred"]
    with pytest.raises(UsageError, match="failed is final"):
        await board.move_task(ticket, "2", "in_progress")


@pytest.mark.parametrize(
    ("wish", "reason"),
    [
        (lambda board: board.open(" "), "title"),
        (lambda board: board.open("x", priority="asap"), "priority"),
        (lambda board: board.move("T9", "ready"), "no ticket or meeting 'T9'"),
        (lambda board: board.move("T1", "finished"), "cannot go from backlog to finished"),
        (lambda board: board.post("T1", ""), "text"),
        (lambda board: board.plan("T1", "boil"), "a list"),
        (lambda board: board.plan("T1", ["boil", " "]), "description"),
        (lambda board: board.tickets("open"), "no ticket is open"),
    ],
)
async def test_a_wrong_wish_is_refused_and_changes_nothing(board, wish, reason):
    await board.open("Boil water")
    with pytest.raises(UsageError, match=reason):
        await wish(board)
    assert (len(await board.tickets()), len(await board.thread("T1"))) == (1, 1)
    assert await board.tasks("T1") == []


async def test_the_state_machine_cannot_be_gone_around_by_publishing():
    async with Runtime(":memory:") as runtime:
        with pytest.raises(UsageError, match="only Ampere itself writes"):
            await runtime.publish(TicketMoved(item="T1", status="done"))


async def test_of_racing_changes_one_wins_and_the_board_rebuilds_the_same(db):
    async with Runtime(db) as first, Runtime(db) as second:
        boards = [Board(first), Board(second)] * 4
        opened = await asyncio.gather(*(board.open("Boil") for board in boards))
        assert sorted(opened) == [f"T{n}" for n in range(1, 9)]
        moves = (board.move("T1", "ready") for board in boards)
        assert (await asyncio.gather(*moves, return_exceptions=True)).count(None) == 1
        before = await boards[0].tickets()
        await first.rebuild()
        assert await boards[1].tickets() == before


async def test_agents_work_on_the_board_only_through_the_gate():
    opening = ToolCall("open_ticket", {"title": "Boil"})
    assert (await results_of(BoardTools(), [], opening))[0][0] == "denied"
    results = await results_of(
        BoardTools(),
        MAY,
        opening,
        ToolCall("plan_ticket", {"id": "T1", "steps": ["fill", "heat"]}),
        ToolCall("move_task", {"id": "T1", "task": "1", "status": "in_progress"}),
        ToolCall("move_ticket", {"id": "T1", "status": "in_review"}),
        ToolCall("post_message", {"id": "T1", "text": "On it."}),
        ToolCall("read_board", {"id": "T1"}),
    )
    assert ("ok", ["1", "2"]) in results
    assert (
        "error",
        "T1 cannot go from backlog to in_review; it can go to ready or done",
    ) in results
    seen = results[-1][1]
    assert (seen["tasks"][0]["status"], seen["thread"][-1]["author"]) == ("in_progress", "User")


async def test_only_creator_or_assignee_may_change_a_ticket_and_assigning_wakes_an_agent():
    class Cook(Agent[TicketAssigned, str]):
        def accepts(self, trigger):
            return trigger.assignee == self.name

        async def plan(self, ctx, observation):
            await Board(ctx).move(ctx.trigger.item, "ready")
            return Plan((await Board(ctx).get(ctx.trigger.item)).status)

    meddler = planning(lambda ctx: Board(ctx).assign("T1", "Planner"))
    async with Runtime(":memory:", agents=[Cook(), meddler]) as runtime:
        await Board(runtime).assign(await Board(runtime).open("Boil"), "Cook")
        await runtime.idle()
        (run,) = await runtime.runs()
        assert run.output == (await runtime.replay(run.id)).output == "ready"
        refused = await runtime.run(Said(text="mine"))
        assert refused.reason == "only its creator or assignee may change T1, not Planner"


async def test_forgetting_a_key_takes_its_tickets_and_no_number_is_used_again(db):
    opener = planning(lambda ctx: Board(ctx).open(ctx.trigger.text), key=lambda self, e: "ada")
    async with Runtime(db, agents=[opener]) as runtime:
        board = Board(runtime)
        await runtime.run(Said(text="Ada's gout"))
        await board.move("T1", "ready")
        await runtime.forget("ada")
        assert await board.tickets() == [] and await board.open("Boil") == "T2"
    assert b"gout" not in stored_bytes(db)


# Meetings and blockers

TEAM = Arc("a", [Role("code", plugins=["board"]), Role("design"), Role("ops")], order=["code"])


def minutes(settled=True):
    actions = (
        '[{"title": "Add an index", "assignee": "ops"}, {"title": "Tell all", "assignee": "Zed"}]'
    )
    about = f'"summary": "Use SQLite.", "settled": {str(settled).lower()}, "decisions": ["No ORM."]'
    return f'{{{about}, "actions": {actions}}}'


def blocked(kind):
    return ToolCall("block_ticket", {"id": "T1", "reason": "Which store?", "kind": kind})


def team(model, db=":memory:"):
    return Runtime(db, agents=TEAM.agents, model=model, grants=TEAM.grants("board"))


def told(model):
    return model.requests[-1].messages[-1].text


async def test_a_technical_blocker_goes_to_a_meeting_whose_action_items_become_tickets():
    model = playing(code=[blocked("technical"), minutes(), "done"], design="SQLite.")
    async with team(model) as runtime:
        run, board = await runtime.run(TEAM.goal("Store it")), Board(runtime)
        (meeting,) = await board.meetings()
        assert (meeting.status, meeting.ticket, meeting.actions) == (
            "completed",
            "T1",
            ["T2", "T3"],
        )
        assert [(post.author, post.text) for post in await board.thread("M1")] == [
            ("a.design", "SQLite."),
            ("a.ops", "ops did it"),
        ]
        assert [(t.title, t.assignee, t.status) for t in await board.tickets()] == [
            ("Store it", "a", "in_review"),
            ("Add an index", "a.ops", "backlog"),
            ("Tell all", None, "backlog"),
        ]
        assert await statuses(board, "M1") == ["completed"]
        assert (await runtime.replay(run.id)).runs == 4
    assert order(model) == ["code", "design", "ops", "code", "code"]
    assert "a.design: SQLite." in model.requests[2].messages[0].text and not model.requests[2].tools
    assert told(model).startswith("T1 is in progress again. Meeting M1: Use SQLite. No ORM.")


async def test_what_a_meeting_cannot_settle_goes_to_a_person_and_survives_a_restart(db):
    model = playing(code=[blocked("design"), minutes(settled=False), "done"])
    async with team(model, db) as runtime:
        run = await runtime.run(TEAM.goal("Store it"))
        ticket = await Board(runtime).get("T1")
    assert (run.status, ticket.status, ticket.thread) == ("waiting", "blocked", "waiting_for_human")
    assert "Use SQLite." in run.questions[0].surface.details
    async with team(model, db) as runtime:
        await runtime.answer(run.questions[0].id, {"answer": "Use files."})
        assert (await runtime.wait(run.id)).status == "completed"
        assert (len(await Board(runtime).meetings()), len(await Board(runtime).tickets())) == (1, 3)
        assert (None, "Use files.") in [
            (p.author, p.text) for p in await Board(runtime).thread("T1")
        ]
    assert told(model) == "T1 is in progress again. A person says: Use files."
    assert len(model.requests) == 5


@pytest.mark.parametrize(("answer", "status"), [(True, "in_review"), (False, "blocked")])
async def test_a_blocker_that_needs_approval_is_lifted_only_by_a_yes(answer, status):
    async with team(playing(code=[blocked("cost_approval"), "done"])) as runtime:
        run = await runtime.run(TEAM.goal("Store it"))
        await runtime.answer(run.questions[0].id, answer)
        await runtime.wait(run.id)
        ticket = await Board(runtime).get("T1")
        assert (ticket.status, ticket.thread, await Board(runtime).meetings()) == (
            status,
            "open",
            [],
        )


async def test_a_persons_no_stops_the_team_and_a_cancelled_wait_frees_the_thread():
    arc = Arc("a", [Role("code", plugins=["board"]), Role("ship")])
    model = playing(code=[blocked("authorization"), "done"])
    async with Runtime(
        ":memory:", agents=arc.agents, model=model, grants=arc.grants("board")
    ) as rt:
        run = await rt.run(arc.goal("Store it"))
        await rt.answer(run.questions[0].id, False)
        assert (await rt.wait(run.id)).output.success is False and "ship" not in order(model)
    async with team(playing(code=[blocked("authorization")])) as runtime:
        await runtime.cancel((await runtime.run(TEAM.goal("Store it"))).id)
        assert (await Board(runtime).get("T1")).thread == "open"


async def test_a_plan_goes_on_after_part_of_it_is_forgotten():
    planner = planning(lambda ctx: Board(ctx).plan("T1", ["fill"]), key=lambda self, e: "ada")
    async with Runtime(":memory:", agents=[planner]) as runtime:
        board = Board(runtime)
        await board.open("Boil", assignee="Planner")
        await runtime.run(Said(text="plan"))
        await board.plan("T1", ["heat"])
        await runtime.forget("ada")
        await board.move_task("T1", "2", "in_progress")
        assert await statuses(board, "T1") == ["in_progress"]


async def test_a_vendor_is_only_waited_for():
    async with team(playing(code=[blocked("vendor"), "done"])) as runtime:
        assert (await runtime.run(TEAM.goal("Store it"))).status == "completed"
        assert (await Board(runtime).get("T1")).status == "blocked"


@pytest.mark.parametrize(
    ("priority", "overdue", "title"),
    [("low", 1, ""), ("high", 0, " (urgent)"), ("low", 2, " (urgent)"), ("low", 5, " (critical)")],
)
async def test_a_waiting_thread_refuses_agents_and_its_question_says_how_urgent(
    priority, overdue, title
):
    clock, poster = ManualClock(), planning(lambda ctx: Board(ctx).post("T1", "Me too."))
    user = using(BoardTools(), model=ScriptedModel([blocked("technical"), "ok"]))
    async with Runtime(
        ":memory:", agents=[user, poster], grants={"User": MAY}, clock=clock
    ) as runtime:
        board = Board(runtime)
        await board.open("Store it", priority=priority, assignee="User")
        for status in WAYS_TO["in_progress"]:
            await board.move("T1", status)
        for _ in range(overdue):
            await board.open("Late", due=clock() - timedelta(days=1))
        run = await runtime.run(Said(text="go"), "User")
        assert run.questions[0].surface.title == f"T1 is blocked{title}: Store it"
        assert "waiting_for_human" in (await runtime.run(Said(text="go"), "Planner")).reason
        await board.post("T1", "Looking.")
        assert (await board.get("T1")).thread == "open"


class Wise(Agent[Turn, str]):
    async def plan(self, ctx, observation):
        if ctx.trigger.topic == "taboo":
            raise ToolError("I will not say")
        if ctx.trigger.topic == "eternity":
            await asyncio.Future()
        return Plan(f"On {ctx.trigger.topic}: yes.")


def chair(*agenda, **more):
    script = [
        ToolCall("hold_meeting", {"title": "Standup", "agenda": agenda, **more}),
        minutes(),
        "ok",
    ]
    user = using(BoardTools(["Wise"], max_turns=2), model=ScriptedModel(script))
    return Runtime(":memory:", agents=[user, Wise()], grants={"User": MAY})


@pytest.mark.parametrize(
    ("agenda", "more", "said", "held"),
    [
        (["tea", "cake"], {}, "'meeting': 'M1'", [("completed", ["completed"] * 2)]),
        (["tea", "cake", "jam"], {}, "takes 3 turns; BoardTools.max_turns is 2", []),
        ([], {}, "needs a topic", []),
        (["tea"], {"participants": ["Zed"]}, "Zed cannot attend; these can: Wise", []),
        (["taboo", "tea"], {}, "nobody spoke to topic 1", [("cancelled", ["deferred"] * 2)]),
    ],
)
async def test_a_meeting_follows_its_agenda_within_its_bounds(agenda, more, said, held):
    async with chair(*agenda, **more) as runtime:
        trace = await runtime.trace((await runtime.run(Said(text="meet"))).id)
        board = Board(runtime)
        assert [(m.status, await statuses(board, m.id)) for m in await board.meetings()] == held
    assert said in str(trace.tool_calls[0].result)


async def test_a_meeting_ends_with_its_chairs_run():
    async with chair("eternity") as runtime:
        with runtime.subscribe(Turn) as turns:
            await runtime.publish(Said(text="meet"))
            await runtime.cancel((await anext(turns)).run)
        assert (await Board(runtime).get("M1")).status == "cancelled"
        assert {run.status for run in await runtime.runs()} == {"cancelled"}
