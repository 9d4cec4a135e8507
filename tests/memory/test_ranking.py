"""Which entries a search finds, by their words and by their meaning, and when they are embedded."""

import asyncio
import threading

import pytest

from ampere import Lesson, Runtime
from ampere.config import Config
from tests.memory.test_knowledge import Helper, helper, opened, recalled, teach
from tests.support.provider import Status
from tests.support.shop import Said

pytestmark = pytest.mark.contract(slow_on_postgres=True)

HOSTED = Config(embeddings="openai/text-embedding-3-small")
LANGUAGES = {
    "주전자가 고장났어요": "주전자를 고치고 싶어요",
    "집에 불이 났다": "집은 어디",
    "電気ケトルが壊れました": "ケトルの修理",
    "我的茶壶坏了": "茶壶怎么办",
    "กาต้มน้ำของฉันเสีย": "ซ่อมกาต้มน้ำ",
    "Сломался чайник": "ремонт чайников",
    "किताबें खो गईं": "किताब",
    "الكتاب مفقود": "كتاب",
    "Zwei Rechnungen fehlen": "die Rechnung",
    "Las facturas llegaron": "una factura",
    "STRASSE gesperrt": "Straße",
    "Running late": "he runs",
    "ORDER A1234567": "ａ１２３４５６７",  # noqa: RUF001
}


async def test_unspaced_and_inflected_text_is_found():
    async with Runtime(":memory:") as runtime:
        await teach(runtime, *(Lesson(text, text) for text in [*LANGUAGES, "order A1234568"]))
        for stored, asked in LANGUAGES.items():
            assert [it.lesson for it in await runtime.memory.search(asked, limit=1)] == [stored]


async def test_an_answer_borrows_its_subject_from_the_question_before_it():
    said = ["Bo: Which instrument do you play?", "Ann: The clarinet."]
    said += [f"{name}: Nice weather, day {n}." for n in range(9) for name in ("Bo", "Ann")]
    async with opened(helper(max_memories=2)) as runtime:
        await teach(runtime, *(Lesson("", text) for text in said), Lesson("", "Ann: Bye."))
        assert sorted(await recalled(runtime, "What instrument does Ann play?")) == sorted(said[:2])
        assert await recalled(runtime, "clarinet") == [said[1]]


def meaning(text):
    return [1.0, 0.0] if "auto" in text or "car" in text else [0.0, 1.0]


async def embedded(runtime):
    return len([record async for record in runtime.events("ampere.KnowledgeEmbedded")])


async def test_entries_are_embedded_together_soon_after_they_are_written(provider):
    provider.replies += [meaning] * 2
    agent = helper(lessons=[Lesson("automobile", "near"), *(Lesson("soup", c) for c in "abc")])
    async with opened(agent, config=HOSTED) as runtime:
        await runtime.run(Said(text=""))
        while await embedded(runtime) < 4:
            await asyncio.sleep(0.05)
        assert await recalled(runtime, "car") == ["near"]
    assert [len(request["input"]) for request in provider.requests] == [4, 1]


async def test_a_backlog_is_left_to_a_process_that_runs_agents(db, provider):
    provider.replies += [meaning] * 9
    async with opened(
        helper(lessons=[Lesson(f"auto {n}", str(n)) for n in range(1100)]), db=db
    ) as it:
        await it.run(Said(text="x"))
    async with Runtime(db, config=HOSTED) as reader:
        await reader.idle()
        assert await reader.memory.search("car") == [] == provider.requests
    async with opened(Helper(), db=db, config=HOSTED) as runtime:
        await runtime.idle()
        assert len(await recalled(runtime, "car")) == 5
    assert [len(request["input"]) for request in provider.requests] == [256] * 4 + [76, 1]


async def test_a_batch_that_fails_is_reported_and_made_up_for(provider, caplog):
    provider.replies += [Status(401), meaning]
    async with opened(Helper(), config=HOSTED) as runtime:
        await teach(runtime, Lesson("automobile", "near"))
        await runtime.idle()
        assert "not embedded yet" in caplog.text and not await embedded(runtime)
        assert await recalled(runtime, "car") == ["near"]


async def test_a_text_that_is_rejected_holds_up_no_other(provider, caplog):
    provider.replies += [Status(400), meaning, Status(400), Status(400), meaning, meaning]
    async with opened(Helper(), config=HOSTED) as runtime:
        await teach(runtime, *(Lesson(text, text) for text in ("auto", "soup", "bad", "tea")))
        await runtime.idle()
        assert await recalled(runtime, "car") == ["auto"]
    assert [len(request["input"]) for request in provider.requests] == [4, 2, 2, 1, 1, 1]
    assert caplog.text.count("is not embedded") == 1


async def test_no_vector_is_logged_for_a_key_that_was_forgotten_meanwhile(provider, db):
    asked, forgotten = threading.Event(), threading.Event()
    provider.replies.append(lambda text: asked.set() or (forgotten.wait(60) and meaning(text)))
    async with Runtime(db, config=HOSTED) as runtime:
        await runtime.memory.add("Helper", Lesson("auto", "hers"), key="evelyn77")
        searching = asyncio.create_task(runtime.memory.search("car"))
        await asyncio.to_thread(asked.wait)
        await runtime.forget("evelyn77")
        forgotten.set()
        assert (await searching, await embedded(runtime)) == ([], 0)


async def test_a_whole_word_beats_those_that_begin_alike():
    names = "Christopher", "Christine", "Christian", "internet", "internal", "QWERTYAB", "QWERTYZZ"
    async with Runtime(":memory:") as runtime:
        await teach(runtime, *(Lesson("", name) for name in names))
        assert [(await runtime.memory.search(name))[0].lesson for name in names] == [*names]


async def test_vectors_follow_their_entries_through_erasure_and_retraction(provider):
    provider.replies += [meaning] * 9
    async with Runtime(":memory:", config=HOSTED) as runtime:
        memory = runtime.memory
        for key in "ann", "bob":
            await memory.add("Helper", Lesson("soup", "far"), key=key)
            await memory.add("Helper", Lesson("auto", key), key=key)
        assert len(await memory.search("car")) == 2
        await runtime.forget("ann")
        await memory.retract(await memory.add("Helper", Lesson("auto", "old"), key="bob"))
        await memory.add("Helper", Lesson("autobus", "new"), key="bob")
        assert sorted(it.lesson for it in await memory.search("car")) == ["bob", "new"]
