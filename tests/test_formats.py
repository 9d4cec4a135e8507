"""A log in each released format opens whole. Never rewrite one of them: add another."""

import json
import shutil
import sqlite3
from base64 import b64decode
from contextlib import closing
from hashlib import sha256

import pytest

from ampere import Event, Runtime, UserMessage
from ampere.arcs import Board
from ampere.bus.storage.log import FORMAT
from ampere.testing import ManualClock
from ampere_amplifier import Amplifier
from ampere_gamebrain import GameBrain
from tests.amplifier.helpers import GOOD, saying, thoughts
from tests.formats import desk, edition_3, pruned, recovery, restored, sparse
from tests.formats.program import AGENTS, MODEL, Settled
from tests.formats.signatures import signatures
from tests.meditator.helpers import awake, lived, mind
from tests.serving.support import ag_ui_input, served, text_in
from tests.support.shop import ROOT, ampere

LOGS = ROOT / "tests/formats"
PACKAGES = ("ampere", "ampere_amplifier", "ampere_gamebrain", "ampere_meditator")
NEVER_STORED = {"ampere.TextStreamed", "UnknownEvent"}


def our_events(parent=Event):
    for kind in parent.__subclasses__():
        is_the_demos = kind.__module__.startswith("ampere.cli")
        if kind.__module__.partition(".")[0] in PACKAGES and not is_the_demos:
            yield kind
            yield from our_events(kind)


def stored_types(file):
    with closing(sqlite3.connect(f"file:{file}?immutable=1", uri=True)) as db:
        return {name for (name,) in db.execute("SELECT topic FROM ampere_events")}


@pytest.fixture(params=range(1, FORMAT + 1))
def statuses(request, db, monkeypatch):
    """Puts the log at `db`, and gives how each of its runs stood."""
    monkeypatch.chdir(db.parent)
    shutil.copy(LOGS / f"{request.param}.db", db)
    return json.loads((LOGS / f"{request.param}.json").read_text())


def test_every_released_argument_field_and_flag_is_still_there():
    today = signatures()
    for line in (LOGS / "signatures.txt").read_text().splitlines():
        name, _, words = line.partition(" =")
        assert {*words.split()} <= {*today[name]}, name


def test_the_logs_have_every_type_of_event():
    leaves = {kind.__wire_name__ for kind in our_events() if not [*our_events(kind)]}
    stored = {name for file in LOGS.glob("*.db") for name in stored_types(file)}
    assert leaves - stored == NEVER_STORED


@pytest.mark.slow
@pytest.mark.parametrize("store_in", ["sqlite", "postgres"])
async def test_every_event_reads_with_all_its_fields_and_every_run_traces(
    statuses, db, store_in, request
):
    if store_in == "postgres":
        file, db = db, request.getfixturevalue("url")
        assert ampere("copy", file, db, cwd=".").returncode == 0
    assert "all sound" in ampere("verify", "--db", db, cwd=".").stdout
    async with Runtime(db, agents=AGENTS, execute=False) as runtime:
        async for record in runtime.events(Event, *our_events()):
            if record.data is not None and record.version == record.event.__schema_version__:
                assert holds(json.loads(record.event.model_dump_json()), record.data), record
        assert {run.id: run.status for run in await runtime.runs(limit=None)} == statuses
        for run, status in statuses.items():
            assert (await runtime.trace(run)).status == status


def holds(read, stored):
    """Whether all that was stored is there. A later field, with its default, may be too."""
    if isinstance(stored, dict) and "sha256" in stored:  # an attachment, read with its bytes
        return sha256(b64decode(read["base64"])).hexdigest() == stored["sha256"]
    if isinstance(stored, dict):
        return all(name in read and holds(read[name], value) for name, value in stored.items())
    if isinstance(stored, list):
        return len(read) == len(stored) and all(map(holds, read, stored))
    return read == stored


async def test_the_programs_runs_replay_and_its_waiting_run_goes_on(statuses, db):
    async with Runtime(db, agents=AGENTS, model=MODEL) as runtime:
        for agent, count in ("Manager", 1), ("Ponderer", 5), ("team", 1):
            runs = await runtime.runs(agent=agent, status="completed")
            runs += await runtime.runs(agent=agent, status="failed")
            assert [(await runtime.replay(run.id)).whole for run in runs] == [True] * count
        assert [it.status for it in await Board(runtime).tickets()] == ["done", "backlog"]
        assert (await runtime.history("Clerk", "ada"))[0].text == "Hello."
        assert await runtime.history("Clerk", "bob") == []
        (waiting,) = [run for run in await runtime.runs(status="waiting") if run.key == "cy"]
        await runtime.answer(waiting.questions[0].id, True)
        assert (await runtime.wait(waiting.id)).output == Settled(refunded=True, confidence=0.9)


async def test_runs_that_were_stopped_patched_and_retried_go_on_and_replay(db):
    shutil.copy(LOGS / "recovery.db", db)
    clock = ManualClock()
    clock.advance(3600)
    async with recovery.opened(db, lambda: "A receipt.", clock) as runtime:
        await runtime.answer((await runtime.inbox())[0].id, False)
        await runtime.retry((await runtime.runs(status="failed"))[0].id)
        await runtime.idle()
        outputs = [(await runtime.replay(run.id)).output for run in await runtime.runs()]
    assert (outputs, recovery.PAID) == (["A receipt."] * 3, [])


async def test_a_compacted_conversation_replays_and_goes_on_from_the_same_prefix(db):
    shutil.copy(LOGS / "edition_3.db", db)
    async with edition_3.opened(db) as runtime:
        *_, last = runs = await runtime.runs()
        assert all([(await runtime.replay(run.id)).whole for run in runs])
        trace = await runtime.trace(last.id)
        _, before = trace.prompt(trace.model_calls[-1].call)
        after = await runtime.trace((await runtime.run(edition_3.Asked(text="Thanks."))).id)
    assert after.prompt("plan.1")[1][: len(before)] == before and "A summary." in str(before)
    assert sha256(repr(before).encode()).hexdigest()[:12] == "27ff4d0fbd49"  # its wording


async def test_a_tenants_hooked_and_joined_runs_replay_and_go_on(db):
    shutil.copy(LOGS / "desk.db", db)
    async with desk.opened(db) as runtime:
        await runtime.answer((await runtime.inbox(tenant="acme"))[0].id, True, by="host")
        await runtime.idle()
        runs = await runtime.runs()
        assert all([(await runtime.replay(run.id)).whole for run in runs])
        assert [run.output[:8] for run in runs] == ["4 seats!", "4 seats!", "5 seats!"]
        assert len(await runtime.history("bookings", "ada", tenant="acme")) == 11


async def test_a_token_a_cron_timer_and_a_served_chat_go_on(db):
    shutil.copy(LOGS / "serving.db", db)
    token, clock = "amp_exyVvKFucgJIYX73WiRkR7eANlXonDJWYeeL40CYOIc", ManualClock()
    async with served(db=db, app={"authenticate": None}, clock=clock) as it:
        call = (await it.ag_ui("locate", token))[1]["toolCallId"]
        result = {"id": "m2", "role": "tool", "toolCallId": call, "content": "Oslo"}
        messages = [*ag_ui_input("locate")["messages"], result]
        assert text_in(await it.ag_ui("", token, messages=messages)) == "Done: Oslo"
        assert [(await it.runtime.replay(run.id)).whole for run in await it.runtime.runs()] == [
            True
        ] * 2
        assert [run.feedback for run in await it.runtime.runs()] == [1, None]
        clock.advance(8 * 3600)
        await it.runtime.idle()
        assert [record.data async for record in it.runtime.events("Said")] == [{"text": "tick"}]


async def test_a_run_that_was_held_after_a_restore_goes_on(db):
    shutil.copy(LOGS / "restored.db", db)
    async with Runtime(db, agents=[payer := restored.Payer()], model=restored.paying()) as runtime:
        run = await runtime.wait(await runtime.answer((await runtime.inbox())[0].id, "retry"))
        assert (payer.done, (await runtime.replay(run.id)).whole) == (["rent"], True)


@pytest.mark.slow
async def test_a_pruned_and_salvaged_log_has_its_digest_and_its_conversation(db):
    shutil.copy(LOGS / "pruned.db", db)
    digest = "76:voepw1uKRDtlSWY7QNXB_2W4X6P_aT_w6UVJGIUg5wGd31tg"
    async with pruned.opened(db) as runtime:
        assert sum(row.calls for row in await runtime.spend()) == 3
        await runtime.run(UserMessage(thread="ada", text="Again."))
        assert len(await runtime.history("Chat", "ada")) == 4
    assert ampere("verify", "--digest", digest, cwd=db.parent).returncode == 0


async def replay_each(runtime, *agents):
    for agent in agents:
        runs = await runtime.runs(agent=agent, status="completed")
        assert runs, agent
        for run in runs:
            assert (await runtime.replay(run.id)).whole


@pytest.mark.parametrize(("log", "due"), [("sparse.db", "04:05"), ("compressed.db", "10:18")])
async def test_a_minds_sparse_runs_replay_and_its_timer_outlasts_its_sleep(
    log, due, db, monkeypatch
):
    monkeypatch.chdir(db.parent)
    shutil.copy(LOGS / log, db)
    async with awake(sparse.architecture(), dry_run=True, pace=60) as watch:
        await replay_each(watch.meditator.runtime, "dry-ada")
        timers = await watch.meditator.runtime.timers()
    assert f"{max(timers.values()):%Y-%m-%d %H:%M}" == f"2049-10-25 {due}"


async def test_the_apps_go_on_from_where_they_were(statuses, db):
    async with Amplifier(db, model=saying([GOOD])) as amplifier:
        await replay_each(amplifier.runtime, "amplifier.Thinker", "amplifier.Supervisor")
        assert (await thoughts(amplifier, 1, "tides"))[0].metadata["thought_number"] == 4
    async with GameBrain(db) as brain:
        await replay_each(brain.runtime, "gamebrain.Decider", "gamebrain.Archivist")
        assert (await brain.coverage())["decisions"] == 2
    watch = await lived(mind(), dry_run=True)
    assert watch.events("stream/boundary")[0]["burstIndex"] > 6
