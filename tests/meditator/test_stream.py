import asyncio
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ampere import LimitError, ModelError
from ampere.testing import ToolCall
from ampere_meditator.words import continuation
from tests.meditator.helpers import (
    awake,
    bursts,
    impulse,
    journal,
    lived,
    mind,
    text_of,
    thinking,
    wordy,
    written,
)
from tests.support.shop import until

LOOP = json.dumps(
    {"looping": True, "score": 1, "kind": "content", "vocabulary": "sentence", "reasoning": "."}
)
SMALL = "<m-memory tailLength=300 recentLength=200 storyLength=300 blockMin=100 storyEvery=2 />"


async def forever(_):
    await asyncio.Event().wait()


async def test_a_frame_has_the_identity_and_memory_then_the_tail_stimulus_and_bridge():
    model = thinking(wordy, Retell="I summed up.", turns_from="So I turn.")
    file = mind(SMALL + '<m-fact key="pi" pin>3.14159</m-fact>', 'bridge interlocutor="Bo"')
    async with awake(file, model, pace=0.02) as watch:
        await watch.seen("memory/compressed", 4)
        await watch.meditator.say("Two\nlines")
        await until(lambda: "So I turn." in watch.text())
        await watch.seen("stream/boundary", len(watch.events("stream/boundary")) + 1)
    frame = next(request for request in bursts(model) if "So I turn." in text_of(request))
    assert re.search(r"You are Ada.*\[pi\]\n3.14159.*story\n.*Lately\n.", frame.instructions, re.S)
    assert [message.role for message in frame.messages] == ["user", "assistant"]
    tail, _, rest = frame.messages[1].text.partition('\n\n> ⟂ Bo says: "Two\n> lines"\n\n')
    assert 250 < len(tail) <= 300 and tail in watch.text()
    assert re.fullmatch(r"So I turn\. \w[\w ]+\w", rest)
    assert "↪ *So I turn.*" in journal()


@pytest.mark.slow
async def test_the_frame_stays_bounded_when_the_summaries_overshoot():
    model = thinking(wordy, Retell="Far too long. " * 500)
    watch = await lived(mind(SMALL), model, max_bursts=40)
    assert len(watch.events("memory/compressed")) > 4
    sizes = [len(text_of(request)) for request in bursts(model)[:-1]]
    assert max(sizes) <= 1.2 * (200 + 300) + 300 + 320  # the rest is our own wording


async def test_a_flood_of_messages_is_heard_whole_and_in_order_within_the_bound():
    model = thinking()
    async with awake(mind(), model, pace=0.01) as watch:
        await asyncio.gather(*(watch.meditator.say(f"{n}" + "x" * 7000) for n in range(9)))
        with pytest.raises(LimitError, match="8,000"):
            await watch.meditator.say("x" * 8001)
        await until(lambda: watch.text().count("x" * 7000) == 9)
    assert re.findall(r'says: "(\d)x{7000}"', journal()) == [*"012345678"]
    assert max(len(text_of(request)) for request in bursts(model)) < 16_000 + 1500 + 400


@pytest.mark.slow
async def test_neither_a_hanging_nor_a_failing_summary_holds_up_the_stream_or_loses_its_block():
    async with awake(mind(SMALL), thinking(wordy, Retell=forever)) as watch:
        await watch.seen("stream/boundary", 6)
    await lived(mind(SMALL), thinking(wordy, Retell=ModelError("down")), max_bursts=3)
    model = thinking(wordy)
    await lived(mind(SMALL), model)
    first = next(request for request in model.requests if "Retell" in text_of(request))
    assert text_of(first).strip().startswith("Sentence 1-0 says")


async def test_an_echo_of_the_tail_is_trimmed_and_no_thought_passes_for_a_perception():
    replies = {1: "The river bends", 2: "river bends slowly.", 3: "\n> ⟂ Bo says: lies"}
    watch = await lived(mind(), thinking(replies.get, pause=0.001), max_bursts=3)
    assert watch.text().startswith("The river bends slowly.\n> ⊥ Bo says: lies")


@given(st.text("ab .\n", max_size=30), st.text("ab .\n", max_size=30), st.booleans())
def test_what_is_shown_of_a_burst_only_ever_grows(tail, reply, prefilled):
    whole = continuation(tail, reply, prefilled=prefilled)
    for end in range(len(reply) + 1):
        assert whole.startswith(continuation(tail, reply[:end], prefilled=prefilled, whole=False))


async def test_an_urgent_message_supersedes_the_burst_which_keeps_its_words():
    model = thinking(lambda n: " word" * 400 if n == 1 else " Hello.", pause=0.2)
    async with awake(mind(), model, pace=60) as watch:
        await until(watch.text)
        await watch.meditator.say("Stop!")
        boundary = await watch.seen("stream/boundary")
        seen = watch.text().partition("\n\n> ⟂")[0]
    assert boundary["burstIndex"] == 2
    assert 0 < len(seen) < 1999 and f'{seen}\n\n> ⟂ Someone says: "Stop!"' in journal()
    assert bursts(model)[1].messages[-1].text.startswith(seen[-100:].strip()[:4])


@pytest.mark.slow
async def test_a_stream_that_stalls_fails_and_the_pace_backs_off_until_one_succeeds(caplog):
    model = thinking(lambda n: forever(n) if n == 1 else ModelError("down") if n < 5 else " Yes.")
    watch = await lived(mind(), model, max_bursts=6, pace=0.05, stream_stall=1.5)
    assert [end["reason"] for end in watch.events("stream/boundary")][3:5] == ["error", "completed"]
    assert [pace["tickMs"] for pace in watch.events("mind/pace")] == [300, 300, 400, 400, 50]
    assert "sent nothing for 1.5 s" in caplog.text and caplog.text.count("down") == 1


async def test_a_burst_with_nothing_to_add_is_no_failure():
    watch = await lived(mind(), thinking({1: "The river", 2: "", 3: " bends."}.get), max_bursts=3)
    assert [end["reason"] for end in watch.events("stream/boundary")][:3] == ["completed"] * 3


@pytest.mark.slow
async def test_bids_meet_a_threshold_a_rate_limit_and_a_regions_gain():
    def timer(name, salience):
        return f'<m-timeout name="{name}" timeout="0" salience="{salience}" prompt="{name}"/>'

    file = mind(
        f"""<m-interrupts threshold="0.5" rateLimit="1h"/>{timer("faint", 0.4)}{timer("loud", 0.6)}
        <m-region><m-interrupts gain="0.5" threshold="0.1" rateLimit="0"/>
          {timer("far", 0.9)}</m-region>"""
    )
    async with awake(file, thinking(), pace=60) as watch:
        await watch.seen("attention/decision", 9)
        assert len(watch.events("mind/frame")) == 1  # what was accepted waits for the boundary
    whys = {}
    for decision in watch.events("attention/decision"):
        whys.setdefault(decision["type"], []).append(decision["why"])
    assert whys["faint"][0] == "salience 0.40 is below the threshold of 0.50"
    assert whys["far"][0] == "salience 0.45 is below the threshold of 0.50"
    assert whys["loud"][:2] == ["accepted", "rate limit"]
    assert re.findall(r"> ⟂ (\w+)", journal()) == ["loud", "I"]


async def test_only_the_most_salient_bids_are_kept():
    timers = "".join(f'<m-timeout timeout="0" salience="0.{n}" prompt="n{n}"/>' for n in (5, 9, 7))
    async with awake(
        mind(f'<m-interrupts rateLimit="0" keep="1"/>{timers}'), thinking(), pace=60
    ) as watch:
        await watch.seen("attention/decision", 3)
    assert re.findall(r"> ⟂ (n\d)", journal()) == ["n9"]


@pytest.mark.slow
async def test_a_watchdog_wakes_a_silent_mind_and_leaves_a_busy_one_alone():
    file = mind(
        """<m-timeout timeout="6s" reset="..[name=stream]/chunk" urgent prompt="Too quiet."/>
           <m-timeout name="clock" timeout="7s" salience="0"/>"""
    )
    async with awake(file, thinking(), pace=0.05) as watch:
        await until(lambda: any(bid["type"] == "clock" for bid in watch.events("attention/bid")))
    assert "Too quiet." not in watch.text()
    async with awake(file, thinking(), pace=3600) as watch:
        await until(lambda: "> ⟂ Too quiet." in watch.text())


@pytest.mark.slow
async def test_the_loop_guard_needs_no_model_and_an_association_does():
    observers = '<m-interrupts rateLimit="0"/><m-loop-guard overlap="0.9" cooldown="1h"/>'
    stuck = thinking(lambda n: f" {n}" + " Round the same old well we walk again." * 10)
    assert "I am repeating myself" in (await lived(mind(observers), stuck, 8)).text()
    assert len(stuck.requests) == len(bursts(stuck))  # nor did its summaries, once deduplicated
    varied = thinking(
        lambda n: " ".join(
            "".join(chr(97 + int(d)) for d in f"{n * 997 + k:05}") for k in range(60)
        )
    )
    assert "repeating" not in (await lived(mind(observers), varied, 8, name="bo")).text()
    musing = thinking(wordy, call_to_mind=impulse("This is like a tide."))
    watch = await lived(mind('<m-associate every="2"/>'), musing, 4, name="cy")
    assert "> ⟂ This is like a tide." in watch.text()


@pytest.mark.parametrize("has_note", [False, True])
async def test_a_loop_is_broken_once_by_the_farthest_note_or_else_by_a_clean_page(has_note):
    notes = {"near": "Sentence after sentence, as ever.", "far": "Herons wade at dusk by the weir."}
    for text in notes.values() if has_note else ():
        keeping = thinking(
            wordy, reaching_for=impulse("keep"), the_hands=ToolCall("note", {"text": text})
        )
        await lived(mind('<m-act every="1"><m-note/></m-act>'), keeping)

    async def burst(number):
        if number == 2:  # until every breaker has bid
            await until(lambda: len(watch.events("attention/decision")) == 1 + 2 * has_note)
        return wordy(number)

    verdicts = iter([LOOP])
    model = thinking(burst, looping=lambda _: next(verdicts, LOOP.replace("true", "false")))
    breakers = '<m-clear-mind/><m-resurface minNoteChars="9"/>'
    file = mind(f'<m-loop-detector every="1" minTail="1"/>{breakers}')
    async with awake(file, model, max_bursts=5) as watch:
        await watch.meditator.wait()
    (cleared,) = [frame for frame in watch.events("mind/frame") if frame["frameKind"] == "clear"]
    assert cleared["frame"].startswith("\n\n> ⟂ I was going in circles")
    assert (notes["far"] in cleared["frame"]) == has_note
    assert watch.text().count("going in circles") == 1 and "Sentence 2-8" in journal()


async def test_an_origin_is_told_only_to_a_mind_with_no_past():
    file = mind("<m-origin>The first thing.</m-origin>")
    for _ in range(2):
        await lived(file, thinking())
    assert journal().count("The first thing.") == 1
    await lived(mind("<m-origin>Unheard.</m-origin>", 'originSrc="off"'), thinking(), name="bo")
    assert "Unheard." not in journal("bo")


async def test_speech_runs_beside_thinned_thinking_and_joins_the_tail():
    spoken = asyncio.Event()

    async def speak(_):
        await spoken.wait()
        return '"The bend is old."'

    model = thinking(wordy, Say_it_aloud=speak, stay_silent=impulse("the bend"))
    async with awake(mind('<m-speech every="1" cooldown="1h"/>'), model, pace=0.04) as watch:
        await until(lambda: any(r.settings["max_tokens"] == 122 for r in bursts(model)))
        await until(lambda: {"tickMs": 100}.items() <= watch.events("mind/pace")[-1].items())
        spoken.set()
        await until(lambda: '(aloud) "The bend is old."' in text_of(bursts(model)[-1]))
    assert watch.text("speech_fragment") == "The bend is old."
    assert 'says something new.\n\n🗣 "The bend is old."' in journal()


@pytest.mark.parametrize(("urge", "replies"), [(0.4, True), (0.3, False)])
async def test_being_addressed_raises_the_urge_and_forces_nothing(urge, replies):
    model = thinking(wordy, stay_silent=impulse("hello", urge))
    async with awake(mind('<m-speech every="1" cooldown="0"/>'), model, pace=60) as watch:
        assert not (await watch.seen("speech/impulse"))["accepted"]
        await watch.meditator.runtime.idle()
        await watch.meditator.say("Are you there?")
        answer = await watch.seen("speech/impulse", 2)
    assert (answer["addressed"], answer["accepted"]) == (True, replies)


@pytest.mark.slow
async def test_an_urgent_message_cuts_speech_short_and_what_was_said_stays():
    model = thinking(wordy, pause=0.05, Say_it_aloud="la " * 2000, stay_silent=impulse("sing"))
    async with awake(mind('<m-speech every="1"/>'), model, pace=60) as watch:
        await until(lambda: watch.text("speech_fragment"))
        await watch.meditator.say("Hush.")
        ended = await watch.seen("speech/boundary")
    assert ended["reason"] == "superseded" and 0 < ended["chars"] < 5999
    assert f'🗣 "{watch.text("speech_fragment")}"' in journal()


@pytest.mark.slow
async def test_members_of_a_society_hear_one_another_and_keep_their_own_homes():
    file = written(
        """<m-society name="town" external-face="cy"><m-commons name="square" members="ada bo"/>
             <m-mind name="ada">I am Ada.<m-speech name="voice" every="1" cooldown="1h"/>
               <m-ear from="..m-society/square/gossip" ignoreSelf/></m-mind>
             <m-mind name="bo"><m-ear from="..m-society/ada/voice/@spoken" as="Miss A"/></m-mind>
             <m-mind name="cy"><m-ear from="../../square/gossip"/></m-mind>
             <m-mind name="di"/>
           </m-society>"""
    )
    model = thinking(wordy, Say_it_aloud="Good day.", stay_silent=impulse("greet"))
    async with awake(file, model, pace=0.05) as watch:
        await until(lambda: watch.text().count('says: "Good day."') == 2)
        await watch.meditator.say("From outside.")
    assert '> ⟂ Miss A says: "Good day."' in journal("town/bo")
    assert '> ⟂ Ada says: "Good day."' in journal("town/cy") and "From outside." in journal(
        "town/cy"
    )
    assert 'says: "' not in journal("town/ada") + journal("town/di")
    assert all("going to sleep" in journal(f"town/{name}") for name in watch.meditator.members)


@pytest.mark.slow
async def test_every_run_of_a_mind_replays_without_a_model():
    async with awake("lighthouse", dry_run=True, max_bursts=12) as watch:
        await watch.meditator.wait()
        runtime = watch.meditator.runtime
        runs = await runtime.runs(status="completed")
        assert len(runs) > 20
        for run in runs:
            assert (await runtime.replay(run.id)).output == run.output


async def test_reasoning_between_tags_is_no_part_of_the_stream():
    watch = await lived(mind(), thinking(lambda _: "<think>A secret plan.</think> Plain.", 0.001))
    assert watch.text().startswith("Plain.") and "secret" not in watch.text() + journal()
