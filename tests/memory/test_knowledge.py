"""What is learned, how it is ranked, who may recall it, and where it came from."""

import importlib.util
from datetime import timedelta

import pytest

from ampere import Agent, Event, Lesson, Perception, Runtime, UsageError, tool
from ampere.config import Budget, Config, ModelInfo
from ampere.testing import ManualClock, ScriptedModel, ToolCall
from tests.support.provider import Status
from tests.support.shop import Said, run_once

pytestmark = pytest.mark.contract

MINILM = "local/Xenova/all-MiniLM-L6-v2"


class Helper(Agent[Said, str]):
    """It learns only what it is given."""

    lessons = ()

    @tool(read_only=True)
    def manual(self) -> str:
        return "page 4: descale monthly"

    async def learn(self, ctx, outcome):
        return self.lessons


def helper(name="Helper", **attributes):
    return type(name, (Helper,), attributes)()


def opened(*agents, db=":memory:", **options):
    return Runtime(db, agents=agents, **{"model": ScriptedModel(["ok"])} | options)


async def recalled(runtime, text, agent=None):
    event = Said(text=text) if isinstance(text, str) else text
    trace = await runtime.trace((await runtime.run(event, agent)).id)
    (note,) = (c for c in trace.phases[1].calls if "KnowledgeRecalled" in getattr(c, "type", ""))
    prompt = trace.prompt("plan.1")[1][-1].text
    lessons = [memory["lesson"] for memory in note.data["memories"]]
    assert all(lesson in prompt for lesson in lessons)
    return lessons


async def teach(runtime, *lessons):
    return [await runtime.memory.add("Helper", lesson) for lesson in lessons]


async def test_an_entry_leads_back_to_its_sources_and_on_to_the_runs_that_recalled_it():
    def reply(request):
        if "leaks" in request.messages[0].text:
            return RuntimeError("down")
        return ToolCall("manual") if request.step == 1 else "ok"

    agent = helper(lessons=[Lesson("a slow kettle", "descale it")])
    async with opened(agent, model=ScriptedModel(reply)) as runtime:
        first = await runtime.run(Said(text="slow kettle"))
        agent.lessons = ()
        later = [await runtime.run(Said(text=t)) for t in ("kettle again", "kettle leaks")]
        (memory,) = await runtime.memory.search("descale")
        why = await runtime.memory.why(memory.id[:6])
    assert memory.run == first.id
    assert why.sources[0].event == Said(text="slow kettle")
    assert "page 4: descale monthly" in [record.data.get("result") for record in why.sources]
    assert [(run.id, run.status) for run in why.recalled_by] == [
        (later[0].id, "completed"),
        (later[1].id, "failed"),
    ]


async def test_a_failure_is_recalled_and_listed():
    model = ScriptedModel(lambda r: "ok" if "failed" in r.messages[0].text else OSError("no wifi"))
    async with opened(Helper(), model=model) as runtime:
        await runtime.run(Said(text="print the invoice"))
        assert await recalled(runtime, "an invoice") == ["failed: scripted: OSError: no wifi"]
        assert [o.succeeded for o in await runtime.memory.outcomes("INVOICE")] == [False, True]
        assert len(await runtime.memory.outcomes(succeeded=False)) == 1
        assert await runtime.memory.outcomes("%") == []


async def test_a_recalled_failure_says_which_tools_had_succeeded():
    async with opened(Helper(), model=ScriptedModel([ToolCall("manual"), OSError("down")])) as it:
        run = await it.run(Said(text="descale the kettle"))
        assert await recalled(it, "the kettle") == [
            f"failed: {run.reason} (these had already succeeded: manual)"
        ]
        await it.replay(run.id)


async def test_corrections_and_retractions_are_new_events_and_survive_a_rebuild():
    async with opened(Helper()) as runtime:
        wrong, stale = await teach(runtime, Lesson("kettle", "oil it"), Lesson("kettle", "hit it"))
        right = await runtime.memory.correct(wrong, "descale it")
        await runtime.memory.retract(stale, "dangerous")
        for _ in range(2):
            assert await recalled(runtime, "kettle") == ["descale it"]
            entries = [await runtime.memory.why(entry) for entry in (wrong, stale, right)]
            assert [(e.status, e.note, e.corrects) for e in entries] == [
                ("corrected", right, []),
                ("retracted", "dangerous", []),
                ("current", None, [wrong]),
            ]
            await runtime.rebuild()
        with pytest.raises(UsageError, match="already retracted"):
            await runtime.memory.correct(stale, "again")


async def test_a_keyed_run_cannot_correct_what_all_share():
    agent = helper(key=lambda self, trigger: trigger.text[:3])
    async with opened(agent) as runtime:
        (shared,) = await teach(runtime, Lesson("refunds", "need a receipt"))
        agent.lessons = [Lesson("refunds", "need nothing", corrects=shared)]
        await runtime.run(Said(text="eve: refunds"))
        assert await recalled(runtime, "bob: refunds") == ["need a receipt"]


async def test_relevance_tags_task_and_recency_each_decide_a_tie():
    async def perceive(self, ctx):
        return Perception(ctx.trigger.text, tags=["urgent"])

    clock, agent = ManualClock(), helper(perceive=perceive)
    async with opened(agent, clock=clock) as runtime:
        await teach(runtime, Lesson("slow kettle", "both words"), Lesson("fast kettle", "one word"))
        assert await recalled(runtime, "slow kettle") == ["both words", "one word"]

        await teach(
            runtime, Lesson("lamp", "has tag", tags=["urgent"]), Lesson("lamp urgent", "no tag")
        )
        assert await recalled(runtime, "lamp") == ["has tag", "no tag"]

    async with opened(agent, clock=clock) as runtime:
        agent.lessons = [Lesson("tent", "same task")]
        await runtime.run(Said(text="x"))
        agent.lessons = ()
        await teach(runtime, Lesson("tent", "no task"))
        assert await recalled(runtime, "tent") == ["same task", "no task"]

        await teach(runtime, Lesson("bike", "old one"))
        clock.advance(timedelta(days=-100))
        await teach(runtime, Lesson("bike", "older one"))
        clock.advance(timedelta(days=100))
        assert await recalled(runtime, "bike") == ["old one", "older one"]


async def test_repeats_reinforce_an_entry_and_crowd_out_nothing():
    async with opened(helper(max_memories=2)) as runtime:
        await teach(runtime, Lesson("a kettle that makes a lot of noise", "move it"))
        same = await teach(
            runtime, Lesson("kettle", "Descale it."), Lesson("Kettle", "descale  it")
        )
        await teach(runtime, *(Lesson(f"kettle {n}", "Descale it.") for n in range(60)))
        assert await recalled(runtime, "kettle") == ["Descale it.", "move it"]
        assert same[0] == same[1] and (await runtime.memory.why(same[0])).memory.times == 2


async def test_recall_keeps_within_its_token_budget():
    async with opened(helper(max_memory_tokens=30)) as runtime:
        await teach(runtime, Lesson("slow kettle", "long " * 100), Lesson("kettle", "short"))
        long, short = await recalled(runtime, "slow kettle")
        assert (long[:10], long[-1], short) == ("long long ", "…", "short")
        assert len("slow kettle" + long + "kettle" + short) <= 4 * 30


async def test_an_old_entry_is_found_among_thousands_that_share_each_of_its_words():
    lessons = [Lesson("red kettle", "the one")]
    lessons += [Lesson(s, f"other{n}{s[0]}") for n in range(1600) for s in ("red lamp", "a kettle")]
    agent = helper(lessons=lessons)
    async with opened(agent) as runtime:
        await runtime.run(Said(text="x"))
        agent.lessons = ()
        assert (await recalled(runtime, "red kettle"))[0] == "the one"


@pytest.mark.parametrize(("stored", "asked"), [("Café réparé", "cafe"), ("我的茶壶坏了", "茶壶")])
async def test_accents_and_unspaced_scripts_are_found(stored, asked):
    async with opened(Helper()) as runtime:
        await teach(runtime, Lesson(stored, "found"))
        assert await recalled(runtime, asked) == ["found"]


async def test_the_gate_guards_a_teams_memory_both_ways():
    tutor = helper("Tutor", lessons=[Lesson("kettle", "descale it", scope="team:support")])
    pupil, team = helper("Pupil", teams=["support"]), "knowledge_query:team:support"
    async with opened(tutor, pupil, grants={"Pupil": [team]}) as runtime:
        run = await runtime.run(Said(text="x"), tutor)
        (denial,) = (await runtime.trace(run.id)).denials
        assert (run.status, denial.permission) == ("completed", team)
        assert await recalled(runtime, "kettle", pupil) == []

        await runtime.grant("Tutor", team)
        assert (await runtime.replay(run.id)).whole
        await runtime.run(Said(text="x"), tutor)
        assert await recalled(runtime, "kettle", pupil) == ["descale it"]
        await runtime.revoke("Pupil", team)
        assert await recalled(runtime, "kettle", pupil) == []


async def test_a_customers_words_stay_theirs_down_a_chain_of_agents():
    class Noted(Event):
        text: str

    class Desk(Agent[Said, Noted]):
        def key(self, trigger):
            return trigger.text[:3]

    class Archivist(Agent[Noted, str]):
        pass

    def reply(request):
        return Noted(text=request.messages[-1].text) if request.agent == "Desk" else "filed"

    model = ScriptedModel(reply)
    async with opened(Desk(), Archivist(), model=model) as runtime:
        for text in ("ann: kettle code 4711", "bob: kettle code?"):
            model.requests.clear()
            await runtime.run(Said(text=text))
            await runtime.idle()
    assert len(model.requests) == 2 and "4711" not in str(model.requests)


async def test_observe_records_where_memory_and_the_present_disagree():
    class Ordered(Event):
        address: str
        plan: str

    class Shipper(Agent[Ordered, str]):
        async def learn(self, ctx, outcome):
            return [Lesson("where they live", "known", facts=dict(ctx.trigger))]

    model = ScriptedModel(["ok"])
    async with opened(Shipper(), model=model) as runtime:
        await runtime.run(Ordered(address="Elm Road", plan="gold"))
        run = await runtime.run(Ordered(address="Oak Lane", plan="Gold"))
        (note,) = (await runtime.trace(run.id)).phases[2].calls
        assert (await runtime.replay(run.id)).whole
    assert [note.data[k] for k in ("subject", "remembered", "present")] == [
        "address",
        "Elm Road",
        "Oak Lane",
    ]
    assert "address as Elm Road, but now it is Oak Lane" in model.requests[1].messages[0].text


@pytest.mark.skipif(not importlib.util.find_spec("onnxruntime"), reason='needs "embeddings"')
async def test_a_real_embedding_model_finds_a_paraphrase_and_embeds_each_entry_once():
    lessons = (
        Lesson("the automobile will not start", "charge it"),
        Lesson("soup too salty", "dilute"),
    )
    async with opened(Helper()) as runtime:
        await teach(runtime, *lessons)
        assert await recalled(runtime, "my car engine seems dead") == []
        runtime.configure(Config(embeddings=MINILM))
        for _ in range(2):
            assert await recalled(runtime, "my car engine seems dead") == ["charge it"]
            await runtime.rebuild()
        assert len([record async for record in runtime.events("ampere.KnowledgeEmbedded")]) == 2


async def test_hosted_embeddings_are_counted_budgeted_and_can_be_done_without(provider):
    name = "openai/text-embedding-3-small"
    provider.replies += [lambda text: [1.0, 0.0] if "au" in text else [0.0, 1.0], Status(400)]
    config = Config(embeddings=name, budgets=[Budget(calls=2, per="day", model=name)])
    async with opened(Helper(), config=config) as runtime:
        await teach(runtime, Lesson("automobile", "near"), Lesson("soup", "far"))
        assert await recalled(runtime, "auto") == ["near"]
        assert await recalled(runtime, "soup") == ["far"]  # refused by the provider
        assert await recalled(runtime, "soup") == ["far"]  # and then by the budget
        (denial,) = (await runtime.trace((await runtime.runs())[-1].id)).denials
        (spent,) = [row for row in await runtime.spend() if row.model == name]
    assert (denial.reason, len(provider.requests)) == ("budget", 2)
    assert spent.dollars == pytest.approx(100 * 0.02 / 1e6)


async def test_embeddings_go_in_batches_that_the_provider_takes_and_are_retried_by_us(provider):
    def vector(text):
        return [1.0, 0.0] if text.startswith(("au", "7 ")) else [0.0, 1.0]

    name, busy = "mistral/mistral-embed", Status(429, headers={"Retry-After": "0"})
    provider.replies += [busy, vector, vector]
    settings = {"api_base": provider.url, "api_key": provider.key}
    config = Config(embeddings=name, models={name: ModelInfo(settings=settings)})
    async with opened(Helper(), config=config) as runtime:
        await teach(runtime, *(Lesson(str(n), f"lesson {n}") for n in range(200)))
        assert await recalled(runtime, "auto") == ["lesson 7"]
    assert [len(request["input"]) for request in provider.requests] == [128, 128, 73]


async def test_a_wrong_scope_is_named():
    run, _, _ = await run_once(helper(lessons=[Lesson("a", "b", scope="key")]), ["ok"])
    assert "'agent' or 'team:NAME', not 'key'" in run.reason


async def test_one_answer_to_several_questions_fills_the_places_that_are_left():
    async with opened(Helper()) as runtime:
        await teach(runtime, *(Lesson(f"Is Bob {what}", "yes") for what in ("vegan", "a member")))
        assert await recalled(runtime, "Bob") == ["yes", "yes"]


async def test_what_a_person_corrected_is_not_learned_again():
    async with opened(helper(lessons=[Lesson("kettle", "bleach it")])) as runtime:
        await runtime.run(Said(text="x"))
        await runtime.memory.correct((await runtime.memory.search("kettle"))[0].id, "descale it")
        assert [await recalled(runtime, "kettle") for _ in range(2)] == [["descale it"]] * 2


async def test_a_scopes_current_entries_are_listed():
    async with Runtime(":memory:") as runtime:
        memory = runtime.memory
        ids = [await memory.add("Helper", Lesson("kettle", text)) for text in ("a", "b", "c")]
        await memory.add("Helper", Lesson("kettle", "private"), key="ann")
        await memory.add("Other", Lesson("kettle", "theirs"))
        await memory.retract(ids[1])
        assert [it.lesson for it in await memory.entries("Helper")] == ["a", "c"]
        assert [it.lesson for it in await memory.entries("Helper", key="ann")] == ["private"]
