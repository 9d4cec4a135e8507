"""Senses, hands, models and spending: all that a mind reaches outside itself."""

import base64
import json
from pathlib import Path

import pytest

from ampere import AmpereError, ModelError, Runtime
from ampere.config import Config, ModelInfo
from ampere.testing import ToolCall
from ampere_meditator import Meditator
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
from tests.support.loopback import QuietHandler, Server
from tests.support.provider import USAGE, Pieces, Status
from tests.support.shop import ampere, needs_sandbox, until
from tests.support.storage import stored_and_decompressed

FEED = """<?xml version="1.0" encoding="iso-8859-1"?><rss><channel><title>The site</title>
<item><title>Caf&#233; &amp; co. reopens</title></item><item><title>Größe</title></item>
</channel></rss>"""
WEATHER = {"current": {"temperature_2m": 6.7, "weather_code": 63}}
OPEN = '<m-interrupts rateLimit="0" threshold="0" keep="9"/>'
MODELS = """
defaultProfile: cloud
providers:
  openrouter: {baseURL: "${PROVIDER}", apiKey: "${ROUTER_KEY:sk-or-0123456789abcdef}"}
  local: {baseURL: "${PROVIDER}", apiKey: none, thinking: "${LOCAL_LLM_THINKING:0}"}
roles:
  voice: {provider: openrouter, model: maker/big}
  utility: {provider: openrouter, model: maker/small}
  judge: {provider: openrouter, model: maker/unused}
presets:
  gpu: {provider: local, model: 1.10}
profiles:
  cloud: {roles: {voice: voice, utility: utility}}
  home: {roles: {voice: gpu, utility: gpu}}
"""


class World(QuietHandler):
    def do_GET(self):
        self.server.paths.append(self.path)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(
            FEED.encode("latin-1") if "feed" in self.path else json.dumps(WEATHER).encode()
        )

    def do_POST(self):
        self.server.paths.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        picture = {"b64_json": base64.b64encode(b"a picture").decode()}
        self.wfile.write(json.dumps({"created": 1, "data": [picture]}).encode())


@pytest.fixture
def world():
    with Server(World) as server:
        server.paths = []
        yield server


@pytest.fixture
def models_yaml(provider, monkeypatch):
    monkeypatch.setenv("PROVIDER", provider.url)
    Path("config").mkdir()
    written(MODELS, "config/models.yaml")
    provider.replies += ["A thought.", "A last thought."]


def senses(world):
    place = f'latitude="1" longitude="2" weatherUrl="{world.url}/weather"'
    return mind(
        f"""{OPEN}<m-feed name="news" url="{world.url}/feed" timeout="0" sigma="0"/>
        <m-weather {place} timeout="0" sigma="0"/><m-daylight timeout="0" sigma="0"/>"""
    )


def using(*calls):
    queue = iter(calls)
    return thinking(wordy, reaching_for=impulse("reach"), the_hands=lambda _: next(queue, "No."))


@pytest.mark.slow
async def test_a_sense_without_a_grant_is_missed_aloud_and_begins_once_granted(world, caplog):
    async with awake(senses(world), thinking(), pace=0.05) as watch:
        await until(lambda: watch.text().count("⟂ Here it is") > 1)
        assert world.paths == []
        await watch.meditator.runtime.grant("ada", "network_domain:127.0.0.1")
        felt = ("Café & co. reopens", "by: Größe", "it is raining, and 7 °C")
        await until(lambda: all(text in watch.text() for text in felt) and len(world.paths) > 6)
    advice = "goes without news, weather: it needs `ampere grant ada network_domain:127.0.0.1`"
    assert advice in caplog.text and f"> ⌁ {advice}" in journal()
    assert watch.text().count("reopens") == 1
    first, *later = [b["salience"] for b in watch.events("attention/bid") if "weather" in b["type"]]
    assert first == 0.6 and all(0.32 <= salience <= 0.48 for salience in later)


@pytest.mark.slow
async def test_a_dry_run_has_no_network_whatever_is_granted_and_is_the_same_each_time(world):
    async with awake(
        senses(world), dry_run=True, pace=0.05, grants=["network_domain:127.0.0.1"]
    ) as watch:
        await until(lambda: watch.text().count("⟂ Here it is") > 1)
    assert world.paths == []
    texts = [(await lived(mind(), dry_run=True, max_bursts=3, name=name)).text() for name in "bc"]
    assert texts[0] == texts[1] and len(texts[0]) > 1000


async def test_a_look_returns_as_a_sensation_and_the_stream_sees_no_tool(world):
    model = using(ToolCall("look", {"subject": "news"}))
    file = mind(f'{OPEN}<m-act every="1"><m-look newsUrl="{world.url}/feed"/></m-act>')
    await lived(file, model, grants=["network_domain:127.0.0.1"])
    assert "> ⟂ In the news: Café & co. reopens; Größe" in journal()
    assert not any(request.tools for request in bursts(model))
    await lived(file, using(ToolCall("look", {"subject": "news"})), name="bo")
    assert "out of my reach" in journal("bo") and len(world.paths) == 1


async def test_reading_has_its_own_cooldown_and_an_intent_is_not_repeated():
    gists = iter(["keep the heron", "keep the heron", "find the weir"])
    model = thinking(
        wordy,
        reaching_for=lambda _: impulse(next(gists, "")),
        the_hands=lambda request: ToolCall(
            request.tools[0].name, {"text": "x"} if request.tools[1:] else {}
        ),
    )
    file = mind('<m-act every="1" cooldown="1h" readCooldown="0"><m-note/><m-recall/></m-act>')
    async with awake(file, model, pace=0.05) as watch:
        await watch.seen("act/acted", 2)
    assert [intent["accepted"] for intent in watch.events("act/intent")][:3] == [True, False, True]
    offered = [[tool.name for tool in r.tools] for r in model.requests if r.tools]
    assert offered == [["note", "recall"], ["recall"]]


async def test_a_fact_comes_back_word_for_word_and_a_pinned_one_stays_in_view():
    file = mind('<m-act every="1" cooldown="0"/><m-facts pinnedBudget="30"/>')
    for key, value in (("a/b:c", "1  2\n3"), ("long", "x" * 40)):
        await lived(file, using(ToolCall("remember", {"key": key, "value": value, "pin": True})))
    watch = await lived(file, model := using(ToolCall("recall-fact", {"key": "a/"})))
    assert watch.events("act/acted")[0]["experience"] == "The fact a/b:c is: 1  2\n3"
    assert "[a/b:c]\n1  2\n3" in bursts(model)[0].instructions
    assert "xxx" not in bursts(model)[0].instructions and "no room to pin it" in journal()


@needs_sandbox
async def test_the_terminal_needs_a_grant_and_sees_only_its_workspace():
    script = "import os; open('made', 'w'); print(6 * 7, os.listdir('..'))"
    file = mind('<m-act every="1"><m-terminal felt="You can compute."/></m-act>')
    call = ToolCall("terminal", {"language": "python", "script": script})
    await lived(file, model := using(call))
    assert "You can compute." not in text_of(bursts(model)[0]) and len(model.requests) == 2
    await lived(file, model := using(call), grants=["native_action:terminal"])
    assert "You can compute." in text_of(bursts(model)[0])
    assert "> ⟂ My program prints: 42 ['workspace']" in journal()
    assert Path("memory/ada/workspace/made").exists()


async def test_a_path_outside_the_home_needs_a_grant(caplog):
    file = mind(
        '<m-memory journal="diary"/><m-act every="1"><m-write-file root="../../out"/></m-act>'
    )
    call = ToolCall("write_file", {"path": "x.md", "content": "x"})
    await lived(file, using(call))
    assert not (Path("diary").exists() or Path("out").exists()) and "Sentence" in journal()
    assert f"ampere grant ada file_write:{Path('out').resolve()}" in caplog.text
    await lived(file, using(call), grants=["file_write:out", "file_read:diary", "file_write:diary"])
    assert Path("out/x.md").exists() and "I am waking" in next(Path("diary").iterdir()).read_text()


async def test_a_hand_can_be_held_for_approval():
    file = mind('<m-act every="1"><m-note approval/></m-act>')
    async with awake(file, using(ToolCall("note", {"text": "Held."})), pace=0.05) as watch:
        assert "ampere inbox" in (await watch.seen("mind/notice"))["message"]
        (question,) = await watch.meditator.runtime.inbox()
        await watch.meditator.runtime.answer(question.id, True)
        await until(lambda: "I have written it down: Held." in watch.text())


async def test_a_picture_is_drawn_through_the_relay(world, monkeypatch):
    monkeypatch.setenv("OPENAI_API_BASE", world.url)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-loopback-0123456789")
    file, model = (
        mind('<m-image every="1" style="In ink."/>'),
        thinking(wordy, picture=impulse("A weir.")),
    )
    async with awake(file, model, pace=60, grants=["native_action:image"]) as watch:
        drawn = await watch.seen("image/generated")
    assert drawn["dataUrl"] == "data:image/png;base64," + base64.b64encode(b"a picture").decode()
    assert (world.paths[0]["prompt"], world.paths[0]["size"]) == ("A weir. In ink.", "1024x1024")


@pytest.mark.slow
async def test_spending_slows_each_mind_by_itself_and_across_wakings():
    def member(name, budget):
        economy = f'<m-economy budget="{budget}" estInPrice="1" estOutPrice="2"/>'
        return f'<m-mind name="{name}">{economy}</m-mind>'

    file = written(f'<m-society name="s">{member("poor", 1)}{member("rich", 100)}</m-society>')
    model = thinking(tokens=(100_000, 50_000))  # an estimated 20 cents a burst
    await lived(file, model)
    watch = await lived(file, model, max_bursts=3, pace=0.01)
    poor = watch.events("economy/energy", "poor")
    assert [(round(e["energy"], 2), e["paceFactor"]) for e in poor[:3]] == [
        (0.6, 1),
        (0.4, 2),
        (0.2, 4),
    ]
    assert [pace["tickMs"] for pace in watch.events("mind/pace", "poor")] == [20, 40]
    assert {e["paceFactor"] for e in watch.events("economy/energy", "rich")} == {1}


@pytest.mark.parametrize("priced", [True, False])
async def test_a_mind_sleeps_at_its_hard_cap(priced, caplog):
    price = ModelInfo(input_price=0, output_price=1000)
    file = mind('<m-stream burstTokens="100"/><m-economy budget="0.2" estOutPrice="1000"/>')
    model = thinking(tokens=(0, 100))  # 10 cents a burst
    config = Config(models={"scripted": price}) if priced else None
    await lived(file, model, max_bursts=None, config=config)
    assert "hard cap" in caplog.text and "I have spent all that I was given" in journal()
    assert len(bursts(model)) == (4 if priced else 5)  # an estimate lets the last thought through
    async with Runtime() as runtime:
        assert sum(row.dollars for row in await runtime.spend()) <= 0.4 + 1e-9


@pytest.mark.parametrize(
    ("attributes", "options", "thinks", "name", "last"),
    [
        ("", {}, "0", "maker/big", "assistant"),
        ("", {"model_profile": "home"}, "0", "1.10", "assistant"),
        ('model="gpu"', {}, "1", "1.10", "user"),
        ('model="local/raw"', {}, "0", "raw", "assistant"),
        ('model="gpu"', {"voice_model": "other/one"}, "0", "other/one", "assistant"),
        ('model="gpu"', {"model": "openai/gpt-6-luna"}, "0", "gpt-6-luna", "user"),
    ],
)
async def test_models_yaml_names_the_voice_which_gets_the_tail_as_it_can_take_it(
    attributes, options, thinks, name, last, provider, models_yaml, monkeypatch
):
    monkeypatch.setenv("LOCAL_LLM_THINKING", thinks)
    watch = await lived(mind("", attributes), **options)
    closing = provider.requests[-1]
    assert (closing["model"], closing["messages"][-1]["role"]) == (name, last)
    assert "A thought." in closing["messages"][-1]["content"] and "A last thought." in watch.text()
    assert closing.get("continue_final_message", False) == ("/" not in name and last == "assistant")
    assert b"sk-or-0123" not in stored_and_decompressed(Path("ampere.db"))


async def test_a_model_that_refuses_a_prefill_gets_the_tail_in_the_users_turn(
    provider, models_yaml
):
    provider.replies[:0] = [Status(400, "The conversation must end with a user message.")]
    watch = await lived(mind("<m-origin>Begin.</m-origin>"), max_bursts=2)
    assert [request["messages"][-1]["role"] for request in provider.requests] == [
        "assistant",
        "user",
        "user",
    ]
    assert "Begin." in provider.requests[1]["messages"][-1]["content"]
    assert watch.meditator.members["ada"].failure is None


@pytest.mark.parametrize(
    ("text", "attributes", "message"),
    [
        (None, "", "pass --model, or --dry-run"),
        (None, 'model="maker/big"', "set OPENROUTER_API_KEY"),
        (MODELS, 'model="gpuu"', "did you mean gpu?"),
        (MODELS.replace("Profile: cloud", "Profile: clod"), "", "did you mean cloud?"),
        (MODELS.replace("\n  voice", "\n\tvoice"), "", "models.yaml, line 7"),
        ("roles:\n  voice: big\n", "", "roles.voice: write key: value lines"),
        ("- a list", "", "must have the sections"),
    ],
    ids=range(7),
)
def test_a_model_that_cannot_be_found_is_refused_before_waking(text, attributes, message):
    with pytest.raises(AmpereError, match=message):
        Meditator(mind("", attributes), models_config=text and written(text, "models.yaml"))


@pytest.mark.slow
def test_the_command_fails_if_no_burst_succeeds(provider, tmp_path):
    provider.replies += [Status(401, "bad key")] * 2
    done = ampere(
        "meditator", "-a", mind(), "--model", "openai/gpt-6-luna", "--max-bursts", 1, cwd=tmp_path
    )
    assert done.returncode == 1 and "bad key" in done.stderr


@pytest.mark.slow
async def test_a_mind_whose_every_burst_is_cut_still_keeps_house_and_meets_its_cap(caplog):
    file = mind(
        """<m-timeout timeout="0" urgent/><m-memory tailLength="50" blockMin="50"/>
           <m-economy budget="0.0002" estInPrice="0"/>"""
    )
    watch = await lived(
        file,
        thinking(lambda n: "Last." if "hard cap" in caplog.text else wordy(n) * 10, pause=0.4),
        None,
    )
    assert "hard cap" in caplog.text and watch.events("memory/compressed")
    assert len(watch.events("stream/boundary")) == 1  # the closing one


async def test_a_revocation_brings_the_journal_home_at_once():
    grants = ["file_read:diary", "file_write:diary"]
    async with awake(
        mind('<m-memory journal="diary"/>'), thinking(), pace=0.02, grants=grants
    ) as watch:
        await watch.seen("stream/boundary")
        await watch.meditator.runtime.revoke("ada", grants[1])
        await until(lambda: "Thought number" in journal())


async def test_once_a_prefill_has_worked_a_failure_does_not_end_it():
    model = thinking(lambda n: ModelError("a blip") if n == 3 else wordy(n))
    await lived(mind(), model, max_bursts=4)
    assert [request.messages[-1].role for request in bursts(model)[1:]] == ["assistant"] * 4


async def test_what_a_provider_says_it_billed_is_what_slows_the_mind(
    provider, models_yaml, monkeypatch
):
    monkeypatch.setitem(USAGE, "cost", 0.3)
    watch = await lived(mind("<m-economy/>"))
    assert watch.events("economy/energy")[-1]["spent"] == 0.3


async def test_a_stream_that_breaks_keeps_just_what_was_shown(provider, models_yaml):
    provider.replies[:] = [Pieces(["Half a", " thought"], "cut"), Pieces(["Another"]), "Last."]
    watch = await lived(mind())
    assert watch.text().startswith("Half a thought\n\n> ⟂") and "Half a thought\n" in journal()


@pytest.mark.slow
def test_the_command_reads_the_configuration_that_it_is_given(tmp_path):
    env = {"AMPERE_CONFIG": written("colour = 1", "mine.toml")}
    done = ampere("meditator", "-a", mind(), "--model", "openai/x", cwd=tmp_path, env=env)
    assert done.returncode == 2 and "mine.toml: colour: unknown key" in done.stderr
