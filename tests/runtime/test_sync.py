"""Callers with no event loop: `run_sync`, and `SyncRuntime`."""

import contextvars
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from ampere import Agent, AmpereError, Event, Run, SyncRuntime, Text, UsageError, run_sync, tool
from ampere.events import RunCompleted
from ampere.testing import ScriptedModel, ToolCall
from tests.support.shop import Echo, Said, planning

pytestmark = pytest.mark.contract(slow_on_postgres=True)


class Asked(Event):
    user: str


class Desk(Agent[Asked, str]):
    def __init__(self, meanwhile=lambda ctx: None):
        self.meanwhile = meanwhile

    def key(self, trigger):
        return trigger.user

    @tool(read_only=True)
    def account(self, ctx) -> str:
        self.meanwhile(ctx)
        return ctx.deps

    @tool(approval=True)
    def close_account(self, ctx) -> str:
        return ctx.deps


def model_of(owner, name="account"):
    return ScriptedModel(
        lambda r: ToolCall(name) if r.step == 1 else f"{owner}: {r.messages[-1].text}"
    )


def view(db, user, desk, name="account"):
    return run_sync(desk, Asked(user=user), db=db, model=model_of(user, name), deps=f"{user}'s")


@pytest.fixture
def db(db):
    with SyncRuntime(db):  # so that the threads of a test share one database
        return db


def test_calls_at_the_same_time_each_use_their_own_agent_model_and_deps(db):
    users, together = ["ada", "bob", "cy"], threading.Barrier(3, timeout=60)
    with ThreadPoolExecutor(3) as threads:
        runs = threads.map(lambda user: view(db, user, Desk(lambda ctx: together.wait())), users)
        assert [run.output for run in runs] == [f"{user}: {user}'s" for user in users]


def test_calls_with_one_key_go_in_order(db):
    inside = []

    def meanwhile(ctx):
        inside.append("in")
        time.sleep(0.2)
        inside.append("out")

    def call(number):
        return run_sync(
            Desk(meanwhile), Asked(user="ada"), db=db, model=model_of("ada"), deps=str(number)
        )

    with ThreadPoolExecutor(3) as threads:
        assert [run.output for run in threads.map(call, range(3))] == ["ada: 0", "ada: 1", "ada: 2"]
    assert inside == ["in", "out"] * 3


def test_a_worker_leaves_a_call_its_run_and_takes_it_over_afterwards(db):
    with SyncRuntime(db, agents=[Desk()], model=model_of("worker"), deps="worker's") as worker:
        assert view(db, "ada", Desk(lambda ctx: time.sleep(0.4))).output == "ada: ada's"
        waiting = view(db, "bob", Desk(), "close_account")
        worker.answer(waiting.questions[0].id, True)
        assert worker.wait(waiting.id).output == "worker: worker's"


def test_a_call_lends_its_deps_only_to_an_earlier_run_of_its_key(db):
    waiting = view(db, "ada", Desk(), "close_account")
    with SyncRuntime(db) as reader:
        reader.answer(waiting.questions[0].id, True)
        assert view(db, "bob", Desk(lambda ctx: time.sleep(0.4))).output == "bob: bob's"
        run_sync(Desk(lambda ctx: time.sleep(0.4)), Asked(user="cy"), db=db, model=model_of("cy"))
        assert reader.get(waiting.id).status == "running"
        assert view(db, "ada", Desk()).output == "ada: ada's"
        assert reader.get(waiting.id).output == "ada: ada's"


def test_calls_share_the_agents_slots_and_leave_no_lock_of_their_own(db):
    inside = []

    def call(user):
        desk = Desk(lambda ctx: (inside.append("in"), time.sleep(0.1), inside.append("out")))
        desk.max_concurrent = 1
        return view(db, user, desk)

    call("ada")
    locks = set(db.parent.glob("*-locks/*"))
    with ThreadPoolExecutor(3) as threads:
        assert {run.status for run in threads.map(call, ["bob", "cy", "di"])} == {"completed"}
    assert inside == ["in", "out"] * 4
    assert set(db.parent.glob("*-locks/*")) <= locks


async def test_a_sync_runtime_serves_any_thread_and_a_running_loop(db):
    with SyncRuntime(db, agents=[Echo()]) as runtime, ThreadPoolExecutor(4) as threads:
        assert runtime.run(Said(text="here")).output == "here"
        runs = threads.map(runtime.run, [Said(text=str(n)) for n in range(8)])
        assert [run.output for run in runs] == [*"01234567"]
    with pytest.raises(UsageError, match="not open"):
        runtime.runs()


def test_it_has_the_runtimes_streams_memory_and_errors(db):
    agent = planning(lambda ctx: ctx.ask("Well?"))
    runtime = SyncRuntime(db, agents=[agent], model=ScriptedModel(["Very well."])).open()
    with runtime.subscribe(RunCompleted) as ends, runtime.lock("mine") as is_held:
        first, *pieces, last = runtime.stream(Said(text="kettles"))
        assert next(iter(ends)).run == last.id and is_held
    assert isinstance(first, Run) and last.output == "Very well."
    assert "".join(piece.text for piece in pieces if isinstance(piece, Text)) == "Very well."
    assert [record.event.text for record in runtime.events(Said)] == ["kettles"]
    assert runtime.memory.search("kettles")[0].run == last.id
    with pytest.raises(UsageError, match="wakes no agent"):
        runtime.run(Asked(user="ada"))
    runtime.close()


def test_closing_releases_a_caller_and_a_failure_to_open_is_raised(db, tmp_path):
    began, may_end = threading.Event(), threading.Event()
    desk = Desk(lambda ctx: (began.set(), may_end.wait()))
    with ThreadPoolExecutor(1) as threads:
        with SyncRuntime(db, agents=[desk], model=model_of("ada")) as runtime:
            calling = threads.submit(runtime.run, Asked(user="ada"))
            began.wait()
        may_end.set()
        assert "closed" in str(calling.exception())
    with pytest.raises(AmpereError, match="cannot connect"):
        SyncRuntime("postgresql://127.0.0.1:1/nothing").open()


def test_a_run_sees_no_context_variable_and_cannot_block_its_own_loop(db):
    request = contextvars.ContextVar("request", default="none")

    async def plan(ctx):
        return request.get() if ctx.trigger.text == "variable" else runtime.runs()

    with SyncRuntime(db, agents=[planning(plan)]) as runtime:
        request.set("the caller's")
        assert runtime.run(Said(text="variable")).output == "none"
        assert "would block" in runtime.run(Said(text="block")).reason
